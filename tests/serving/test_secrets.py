"""No secret comes out of the embedded node, also where code repeats one."""

import json
import zipfile

from fissile.model.kinds import EMBEDDED_KINDS, SECRET
from fissile.settings import CommonSettings
from tests.support.secrecy import leaked, provoke
from tests.support.settings import as_variable
from tests.support.site import Site


def test_no_log_error_status_or_dump_holds_a_secret(start_node, tmp_path):
    node = start_node(variables=dict([as_variable(CommonSettings(log_level="debug"))]))
    with Site(node.api, [node.url]) as site:
        planted, replies = provoke(site, site.environment())
        with zipfile.ZipFile(tmp_path / node.cli("support", "dump", cwd=tmp_path).stdout.strip()) as dump:
            dumped = "".join(dump.read(name).decode() for name in dump.namelist())
        stored = json.dumps([node.api.list(kind, "default") for kind in EMBEDDED_KINDS if kind is not SECRET])
    places = {"replies": replies, "dump": dumped, "objects": stored, "log": node.output()}
    assert all("ConnectionError" in places[place] for place in ("dump", "objects", "log"))
    ours = [node.home.token.read_bytes().strip(), node.home.secret.read_bytes().strip()]
    assert leaked([*planted, *ours], places) == []


ESCAPING = """
import base64, json, os, urllib.parse
word, pin = os.environ["WORD"], os.environ["PIN"]
forms = [repr(word), json.dumps(word), urllib.parse.quote_plus(word), base64.b64encode(b"u:" + word.encode()).decode()]
raise ValueError(" | ".join([*forms, pin]))
"""


def test_a_short_or_escaped_secret_is_masked_too(node):
    with Site(node.api, [node.url]) as site:
        site.secret("odd", word="Zq7 \\'\"é/Xw9!", pin="k4711")
        variables = [
            {"name": key.upper(), "valueFrom": {"secretKeyRef": {"name": "odd", "key": key}}} for key in ("word", "pin")
        ]
        name = site.deploy(site.environment(), ESCAPING, env=variables, wait=False)
        site.reports(name, "Loaded", "False", "LoadFailed")
        status = site.status(name)
    assert status.load_error.message == "'***' | \"***\" | *** | dTp***== | ***"
    assert [text for text in ("Zq7", "Xw9", "k4711") if text in f"{status}{node.output()}"] == []
