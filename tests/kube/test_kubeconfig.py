"""Our kubeconfig reader against the official `kubernetes` package. Where they differ, we follow kubectl."""

import base64
import json
import os
import ssl
from contextlib import suppress
from typing import NamedTuple

import pytest
import yaml
from kubernetes import client, config

from fissile.base.errors import UserError
from fissile.kube import kubeconfig
from tests.support.certificates import write_pair

URL = "https://127.0.0.1:6443"
CA_DATA = {"certificate-authority-data": "$CA"}
TOKEN = {"token": "one"}
REFUSED = "refused"


class Settings(NamedTuple):
    """What a reader makes of a kubeconfig. The last two are seen in a TLS handshake."""

    url: str = URL
    namespace: str = "default"
    authorization: str | None = "Bearer one"
    server_name: str | None = None
    proxy: str | None = None
    trusts_server: bool = True
    has_certificate: bool = False


def file(cluster=CA_DATA, user=TOKEN, *, name="a", current="a", without=(), **context):
    whole = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": current,
        "clusters": [{"name": name, "cluster": {"server": URL, **cluster}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
    }
    return {key: value for key, value in whole.items() if key not in without}


def plugin(command="echo", version="v1", **status):
    version = f"client.authentication.k8s.io/{version}"
    printed = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    return {"exec": {"apiVersion": version, "command": command, "args": [printed], "interactiveMode": "Never"}}


def row(name, *files, context=None, official=None, **expected):
    """`official` has what that package makes of it instead, where it differs from kubectl."""
    ours = REFUSED if expected.pop(REFUSED, False) else Settings(**expected)
    theirs = official if official == REFUSED else ours._replace(**official) if official else ours
    return pytest.param(files, context, ours, theirs, id=name)


CERTIFICATE_DATA = {"client-certificate-data": "$CERT", "client-key-data": "$KEY"}
CERTIFICATE_FILES = {"client-certificate": "user/tls.crt", "client-key": "user/tls.key"}
BY_CERTIFICATE = {"authorization": None, "has_certificate": True}
ISSUED_PAIR = {"clientCertificateData": "$PEM_CERT", "clientKeyData": "$PEM_KEY"}
SECOND = file(user={"token": "two"}, name="b", without=["current-context"])

# The first file is in a folder that also has server/, user/, `token`, `token-line` and `bin/plugin`. Later ones are in
# folders of their own below it.
ROWS = [
    row("kind: certificates as data", file(user=CERTIFICATE_DATA), **BY_CERTIFICATE),
    row(
        "minikube: absolute paths",
        file(
            {"certificate-authority": "$HERE/server/tls.crt"}, {k: f"$HERE/{v}" for k, v in CERTIFICATE_FILES.items()}
        ),
        **BY_CERTIFICATE,
    ),
    row("relative paths", file({"certificate-authority": "server/tls.crt"}, CERTIFICATE_FILES), **BY_CERTIFICATE),
    row("a token and a namespace", file(namespace="team"), namespace="team"),
    row("a token and a certificate", file(user=TOKEN | CERTIFICATE_DATA), has_certificate=True),
    row("a token file", file(user={"tokenFile": "token"}), authorization="Bearer filed"),
    row("a password", file(user={"username": "a", "password": "b"}), authorization="Basic YTpi"),
    row("no credentials", file(user={}), authorization=None),
    row("Rancher: a path and a slash", file(CA_DATA | {"server": f"{URL}/k8s/c-1/"}), url=f"{URL}/k8s/c-1"),
    row("no CA certificate", file({}), trusts_server=False),
    row("another CA certificate", file({"certificate-authority": "user/tls.crt"}), trusts_server=False),
    row("insecure-skip-tls-verify", file({"insecure-skip-tls-verify": True})),
    row("Teleport: tls-server-name", file(CA_DATA | {"tls-server-name": "kube.test"}), server_name="kube.test"),
    row("proxy-url", file(CA_DATA | {"proxy-url": "http://127.0.0.1:3128"}), proxy="http://127.0.0.1:3128"),
    row("EKS: an exec plugin", file(user=plugin(version="v1beta1", token="new")), authorization="Bearer new"),
    row(
        "a plugin beside the file, whose token expires",
        file(user=plugin("./bin/plugin", token="new", expirationTimestamp="2999-01-01T00:00:00Z")),
        authorization="Bearer new",
    ),
    row("a plugin that gives a certificate", file(user=plugin(**ISSUED_PAIR)), **BY_CERTIFICATE),
    row("a token before a plugin", file(user=TOKEN | plugin(token="new"))),
    row("a named context in the second file", file(), SECOND, context="b", authorization="Bearer two"),
    row("the first file to define a name decides", file(), file({}, {"token": "two"}, namespace="other")),
    row("a missing file is skipped", file(), None),
    row("entries from two files", file(without=["users"]), file(without=["clusters", "contexts"])),
    row(
        "a path starts from the file that has it",
        file(without=["clusters"]),
        file({"certificate-authority": "../server/tls.crt"}),
    ),
    row("an unknown context", file(), context="b", refused=True),
    row("no current context", file(without=["current-context"]), refused=True),
    row("a missing CA file", file({"certificate-authority": "missing"}), refused=True),
    row(
        "two current contexts: kubectl takes the first, the package the last",
        file(),
        SECOND | {"current-context": "b"},
        official={"authorization": "Bearer two"},
    ),
    row("an empty file: kubectl skips it, the package fails", file(), "", official=REFUSED),
    row(
        "a token and a token file: kubectl prefers the file, the package the token",
        file(user=TOKEN | {"tokenFile": "token"}),
        authorization="Bearer filed",
        official={"authorization": "Bearer one"},
    ),
    row(
        "a token file's line break: kubectl trims it, the package does not",
        file(user={"tokenFile": "token-line"}),
        authorization="Bearer filed",
        official={"authorization": "Bearer filed\n"},
    ),
    row(
        "a client certificate's path: kubectl starts from the user's file, the package from the cluster's",
        file(user=CERTIFICATE_FILES, without=["clusters"]),
        file(),
        **BY_CERTIFICATE,
        official=REFUSED,
    ),
    row(
        "a plugin's token and certificate: kubectl uses both, the package only the token",
        file(user=plugin(token="one", **ISSUED_PAIR)),
        has_certificate=True,
        official={"has_certificate": False},
    ),
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name in ("server", "user", "bin"):
        (tmp_path / name).mkdir()
    write_pair(tmp_path / "server")
    write_pair(tmp_path / "user")
    for name, text in {"token": "filed", "token-line": "filed\n", "bin/plugin": '#!/bin/sh\nprintf %s "$1"\n'}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "bin/plugin").chmod(0o755)
    return tmp_path


def write(folder, files):
    """Gives the value of KUBECONFIG. A file of None is not written."""
    values = {"$HERE": str(folder)}
    for name, path in {"CA": "server/tls.crt", "CERT": "user/tls.crt", "KEY": "user/tls.key"}.items():
        values[f"${name}"] = base64.b64encode((folder / path).read_bytes()).decode()
        # These are within JSON that `echo` prints, which would expand a backslash and an n.
        values[f"$PEM_{name}"] = (folder / path).read_text().replace("\n", r"\\u000a")
    paths = [folder / (f"{index}/config" if index else "config") for index in range(len(files))]
    for path, content in zip(paths, files, strict=True):
        path.parent.mkdir(exist_ok=True)
        text = json.dumps(content)
        for name, value in values.items():
            text = text.replace(name, value)
        if content is not None:
            path.write_text(content and yaml.safe_dump(json.loads(text)))
    return os.pathsep.join(map(str, paths))


def handshake(folder, tls):
    """Whether `tls` trusts the server, and whether it shows the user's certificate. It is done in memory."""
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "user/tls.crt")
    serving.load_cert_chain(folder / "server/tls.crt", folder / "server/tls.key")
    serving.verify_mode = ssl.CERT_OPTIONAL
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = tls.wrap_bio(down, up, server_hostname="127.0.0.1"), serving.wrap_bio(up, down, server_side=True)
    try:
        for end in ends * 2:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLCertVerificationError:
        return False, False
    return True, bool(ends[1].getpeercert())


def read_by_us(folder, paths, context):
    try:
        found = kubeconfig.from_files(paths, context)
    except UserError:
        return REFUSED
    tls = handshake(folder, found.tls)
    return Settings(found.url, found.namespace, found.authorization(), found.server_name, found.proxy, *tls)


def read_officially(folder, paths, context):
    found = client.Configuration()
    try:
        config.load_kube_config(paths, context, found, persist_config=False, temp_file_path=str(folder))
        contexts, current = config.list_kube_config_contexts(paths)
    except config.ConfigException:
        return REFUSED
    tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not found.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if found.cert_file:
        tls.load_cert_chain(found.cert_file, found.key_file)
    chosen = next((one for one in contexts if one["name"] == context), current)["context"]
    header = next((one["value"] for one in found.auth_settings().values()), None)
    namespace = chosen.get("namespace", "default")
    return Settings(found.host, namespace, header, found.tls_server_name, found.proxy, *handshake(folder, tls))


@pytest.mark.parametrize(("files", "context", "ours", "official"), ROWS)
def test_both_readers(folder, files, context, ours, official):
    paths = write(folder, files)
    assert read_by_us(folder, paths, context) == ours
    assert read_officially(folder, paths, context) == official
