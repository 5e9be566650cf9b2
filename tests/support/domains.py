"""Three routes on domains of their own over TLS, as callers see them on a node and through a Gateway."""

from tests.harness.shell import ROOT

HOSTS = {name: f"{name}.shop.test" for name in ("keyed", "jwt", "open")}
PROJECT = ROOT / "tests/cluster/projects/domains"


def check_as_callers(get, key, issuer):
    """`get(host, path, headers)` calls over TLS, and checks the certificate. `keyed` allows three calls an hour."""
    keyed, jwt, open_ = HOSTS.values()
    token, with_key = {"Authorization": f"Bearer {issuer.token()}"}, {"X-API-Key": key}
    for_another = {"Authorization": f"Bearer {issuer.token(audience='https://other.example.com')}"}

    for path in ("/", "/_version", "/readyz"):
        assert get(open_, path, {"X-Fissile-Caller": "apikey:forged"}).json() == {"caller": None, "scheme": "https"}
    for host, headers in ((keyed, {}), (keyed, token), (jwt, {}), (jwt, with_key), (jwt, for_another)):
        assert get(host, "/", headers).status_code == 401, (host, headers)
    assert get(jwt, "/", token).json() == {"caller": "jwt:alice", "scheme": "https"}
    *allowed, limited = (get(keyed, "/", with_key) for _ in range(4))
    assert [reply.json() for reply in allowed] == [{"caller": "apikey:partner", "scheme": "https"}] * 3
    assert (limited.status_code, int(limited.headers["Retry-After"]) > 1000) == (429, True)
