"""Which tokens an issuer's keys verify, and where those keys may come from."""

import asyncio
import base64
import json
import os
import random
import socket
import ssl
import sys
import time
from ipaddress import ip_address

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from fissile.auth import issuers, jwks
from fissile.auth.issuers import InvalidToken, Issuer
from fissile.auth.jwks import DISCOVERY_PATH, FetchPolicy, IssuerUnavailable, fetch_keys
from tests.support.certificates import write_pair

URL = "https://issuer.test"
RSA = rsa.generate_private_key(65537, 2048)
KEYS = {"RS256": RSA, "PS384": RSA, "ES256": ec.generate_private_key(ec.SECP256R1())}
KEYS["EdDSA"] = ed25519.Ed25519PrivateKey.generate()
ON_A_NODE = FetchPolicy(allows_private=True)


def published(algorithm="RS256", key=None, **more):
    public = (key or KEYS[algorithm]).public_key()
    return jwt.get_algorithm_by_name(algorithm).to_jwk(public, as_dict=True) | {"kid": "one"} | more


def token(algorithm="RS256", key=None, header=None, **claims):
    claims = {"iss": URL, "aud": "shop", "exp": time.time() + 600} | claims
    payload = json.dumps({name: value for name, value in claims.items() if value is not None}).encode()
    return jwt.PyJWS().encode(payload, key or KEYS[algorithm], algorithm, {"kid": "one"} if header is None else header)


def issuer_with(*keys, clock=time.monotonic):
    async def fetch():
        if issuer.keys is None:
            raise IssuerUnavailable("down")
        return issuer.keys

    issuer = Issuer(URL, fetch, clock)
    issuer.keys = list(keys)
    return issuer


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(issuers, "PAUSE_SECONDS", 0)


@pytest.mark.parametrize("algorithm", KEYS)
async def test_each_kind_of_key_verifies_among_keys_that_are_of_no_use(algorithm):
    useless = [7, {}, {"kty": "oct", "k": "YQ"}, {"kty": "RSA", "n": 1}, {"kty": "EC", "crv": []}, published(use="enc")]
    issuer = issuer_with(*useless, published(algorithm))
    for good in ({}, {"header": {}}, {"iss": URL + "/"}, {"aud": ["a", "shop"]}, {"nbf": time.time() + 30}):
        assert (await issuer.verify(token(algorithm, **good), ["other", "shop"]))["exp"]


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"exp": time.time() - 1}, "expired"),
        ({"exp": None}, "lacks"),
        ({"aud": None}, "lacks"),
        ({"aud": "sho"}, "another audience"),
        ({"iss": URL[:-1]}, "another issuer"),
        ({"nbf": time.time() + 86400}, "not valid yet"),
        *(({"exp": value}, "not a JWT") for value in ("soon", [], float("nan"), float("inf"), 10**400)),
        ({"big": "x" * issuers.MAX_TOKEN_BYTES}, "exceeds"),
        ({"key": rsa.generate_private_key(65537, 2048)}, "signature"),
        ({"header": {"kid": "two"}}, "no such key"),
        ({"algorithm": "HS256", "key": json.dumps(published())[1:]}, "not a JWT"),
        ({"algorithm": "ES256", "header": {"kid": "one", "jwk": published("ES256")}}, "no such key"),
        ({"algorithm": "PS384"}, "no such key"),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(value),
)
async def test_a_bad_token_is_refused_with_its_cause(claims, cause):
    with pytest.raises(InvalidToken, match=cause):
        await issuer_with(published(alg="RS256")).verify(token(**claims), ["shop"])


async def test_no_unsigned_or_mangled_token_verifies():
    def part(value):
        return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")

    issuer, draw, good = issuer_with(published()), random.Random(1), token()
    head, body, _ = good.split(".")
    headers = [{"alg": "none"}, {"alg": []}, {"alg": "RS256", "kid": {}}, {"alg": "RS256", "crit": 1}, [], "x"]
    bad = ["", "..", "é.é.é", f"{head}.{body}.", *(f"{part(one)}.{body}." for one in headers)]
    places = [draw.randrange(len(good) - 2) for _ in range(300)]
    bad += [good[:at] + draw.choice(".A_é ").replace(good[at], "B") + good[at + 1 :] for at in places]
    for text in bad:
        with pytest.raises(InvalidToken):
            await issuer.verify(text, ["shop"])


@pytest.mark.filterwarnings("ignore:.*RSA key is")
async def test_a_short_rsa_key_is_not_used():
    short = rsa.generate_private_key(65537, 1024)
    with pytest.raises(IssuerUnavailable, match="2048 bits"):
        await issuer_with(published(key=short)).verify(token(key=short), ["shop"])


async def test_only_the_first_hundred_keys_count():
    others = [published("ES256", kid="other")] * 99
    assert await issuer_with(*others, published()).verify(token(), ["shop"])
    with pytest.raises(InvalidToken, match="no such key"):
        await issuer_with(*others, others[0], published()).verify(token(), ["shop"])


async def test_keys_outlast_an_outage_by_an_hour_and_a_withdrawn_one_goes_in_two_minutes():
    now = 0
    issuer = issuer_with(published(), clock=lambda: now)
    assert await issuer.verify(token(), ["shop"])
    issuer.keys, now = None, issuers.STALE_SECONDS - 1
    assert await issuer.verify(token(), ["shop"])
    now += 2
    with pytest.raises(IssuerUnavailable):
        await issuer.verify(token(), ["shop"])
    issuer.keys, now = [published()], now + 1
    assert await issuer.verify(token(), ["shop"])
    issuer.keys, now = [published("ES256")], now + 121
    with pytest.raises(InvalidToken):
        await issuer.verify(token(), ["shop"])


@pytest.mark.parametrize(
    ("addresses", "on_a_cluster", "on_a_node"),
    [
        ("8.8.8.8 2606:4700::1 64:ff9b::808:808", ["https"], ["https"]),
        ("10.0.0.1 100.64.0.1 fd00::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::", [], ["https"]),
        ("127.0.0.1 ::1 ::ffff:127.0.0.1", [], ["http", "https"]),
        ("169.254.169.254 ::ffff:169.254.169.254 fe80::1 0.0.0.0 :: 224.0.0.1", [], []),
    ],
)
def test_the_addresses_that_keys_may_come_from(addresses, on_a_cluster, on_a_node):
    for address in map(ip_address, addresses.split()):
        for policy, schemes in ((FetchPolicy(), on_a_cluster), (ON_A_NODE, on_a_node)):
            assert [scheme for scheme in ("http", "https") if policy.allows(scheme, address)] == schemes, address


async def test_an_address_is_judged_after_its_name_is_resolved_and_again_for_the_jwks(scripted_issuer):
    by_name = scripted_issuer.url.replace("127.0.0.1", "localhost")
    for url in (by_name, by_name.replace("http", "https")):
        with pytest.raises(IssuerUnavailable, match="not HTTPS at a public address"):
            await fetch_keys(url, "", FetchPolicy())
    scripted_issuer.pages[DISCOVERY_PATH]["jwks_uri"] = f"{by_name}/keys"
    with pytest.raises(IssuerUnavailable, match="not HTTPS at a public address"):
        await fetch_keys(scripted_issuer.url, "", FetchPolicy([scripted_issuer.url]))
    assert scripted_issuer.asked == [DISCOVERY_PATH]
    assert await fetch_keys("any name", f"{by_name}/keys", FetchPolicy([by_name]))


async def test_a_proxy_is_asked_only_for_what_the_policy_allows(scripted_issuer, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", scripted_issuer.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(IssuerUnavailable, match="not HTTPS at a public address"):
        await fetch_keys("any", "http://issuer.test/keys", ON_A_NODE)
    assert await fetch_keys("any", "http://issuer.test/keys", FetchPolicy(["http://issuer.test:80"]))
    assert scripted_issuer.asked == ["/keys"]


async def test_what_an_issuer_may_not_answer(scripted_issuer, monkeypatch):
    async def redirect(request):
        raise web.HTTPFound("/elsewhere")

    async def text(request):
        return web.Response(text="private")

    url, about = scripted_issuer.url, scripted_issuer.pages[DISCOVERY_PATH]
    for page, cause in [
        (redirect, "answered 302"),
        (text, "did not give a JSON object"),
        (about | {"more": "x" * jwks.MAX_DOCUMENT_BYTES}, "exceeds"),
        (about | {"issuer": "private"}, "names another issuer"),
        (about | {"jwks_uri": "file:///private"}, "no jwks_uri"),
        (about | {"jwks_uri": url + DISCOVERY_PATH}, "not a JWKS"),
    ]:
        scripted_issuer.pages[DISCOVERY_PATH] = page
        with pytest.raises(IssuerUnavailable, match=cause) as raised:
            await fetch_keys(url, "", ON_A_NODE)
        assert "private" not in str(raised.value)
    assert set(scripted_issuer.asked) == {DISCOVERY_PATH}

    monkeypatch.setattr(jwks, "FETCH_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(IssuerUnavailable, match="did not answer"):
        await fetch_keys(f"http://127.0.0.1:{silent.getsockname()[1]}", "", ON_A_NODE)


async def test_https_needs_a_certificate_that_the_router_trusts(scripted_issuer, tmp_path):
    write_pair(tmp_path, "localhost")
    (tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(
        tmp_path / "tls.crt", tmp_path / "tls.key"
    )
    handler = web.Server(scripted_issuer.handle)
    async with await asyncio.get_running_loop().create_server(handler, "127.0.0.1", 0, ssl=tls) as server:
        url = f"https://localhost:{server.sockets[0].getsockname()[1]}/keys"
        with pytest.raises(IssuerUnavailable, match="no certificate that the router trusts"):
            await fetch_keys("any", url, ON_A_NODE)
        fetch = f"assert asyncio.run(fetch_keys('any', {url!r}, FetchPolicy(allows_private=True)))"
        program = f"import asyncio; from fissile.auth.jwks import *; {fetch}"
        trusting = os.environ | {"SSL_CERT_FILE": str(tmp_path / "tls.crt")}
        assert await (await asyncio.create_subprocess_exec(sys.executable, "-c", program, env=trusting)).wait() == 0
