"""No secret comes out of the embedded node, also where code repeats one."""

import json
import zipfile

from fissile.model.kinds import EMBEDDED_KINDS, SECRET
from fissile.model.settings.common import CommonSettings
from tests.support.secrecy import leaked, provoke
from tests.support.site import Site


def test_no_log_error_status_or_dump_holds_a_secret(start_node, tmp_path):
    node = start_node(variables=dict([CommonSettings(log_level="debug").as_variable()]))
    with Site(node.api, [node.url]) as site:
        planted, replies = provoke(site, site.environment())
        with zipfile.ZipFile(tmp_path / node.cli("support", "dump", cwd=tmp_path).stdout.strip()) as dump:
            dumped = "".join(dump.read(name).decode() for name in dump.namelist())
        stored = json.dumps([node.api.list(kind, "default") for kind in EMBEDDED_KINDS if kind is not SECRET])
    places = {"replies": replies, "dump": dumped, "objects": stored, "log": node.output()}
    assert all("ConnectionError" in places[place] for place in ("dump", "objects", "log"))
    ours = [node.home.token.read_bytes().strip(), node.home.secret.read_bytes().strip()]
    assert leaked([*planted, *ours], places) == []
