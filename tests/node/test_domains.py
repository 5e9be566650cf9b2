"""Guarded and open routes on their own domains, on a single server with TLS."""

from urllib.parse import urlsplit

import httpx
import pytest

from tests.support.certificates import trusting, write_pair
from tests.support.domains import HOSTS, PROJECT, check_as_callers
from tests.support.issuer import AUDIENCE, issuer  # noqa: F401


@pytest.mark.full
def test_a_key_a_token_and_an_open_route(start_node, issuer, fissile, tmp_path, monkeypatch):  # noqa: F811
    certificates = {}
    for host in HOSTS.values():
        (folder := tmp_path / "tls" / host).mkdir(parents=True)
        certificates[host] = write_pair(folder, host)
    node = start_node(arguments=["--tls-cert", str(tmp_path / "tls")])
    monkeypatch.setenv("FISSILE_HOME", str(node.home.root))

    url = urlsplit(fissile(f"deploy {PROJECT}/who.py --host {HOSTS['open']}").out.strip())
    assert (url.scheme, url.hostname) == ("https", HOSTS["open"])
    guards = {
        "keyed": "--auth apikey --rate-limit 3/h",
        "jwt": f"--auth jwt --jwt-issuer {issuer.url} --jwt-audience {AUDIENCE}",
    }
    for name, flags in guards.items():
        fissile(f"route create --name {name} --function who --prefix / --host {HOSTS[name]} {flags}")
    key = fissile("apikey create --name partner --route keyed").out.strip()

    def get(host, path, headers):
        with httpx.Client(verify=trusting(certificates[host]), trust_env=False, timeout=60) as client:
            named = {"headers": headers | {"Host": f"{host}:{url.port}"}, "extensions": {"sni_hostname": host}}
            return client.get(f"https://127.0.0.1:{url.port}{path}", **named)

    check_as_callers(get, key, issuer)
    assert '"caller"' in fissile("fn test --name who").out, "the CLI needs neither the names nor the CA"
