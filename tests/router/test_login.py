import time

import jwt
import pytest

from fissile.base.errors import UserError
from fissile.services.router.auth import login
from fissile.settings.router import Login

KEY = "k" * 64
GOOD = {"username": "admin", "password": "s\u00e9same"}


@pytest.fixture
def secret(tmp_path):
    folder = tmp_path / "login"
    folder.mkdir()
    (folder / "username").write_bytes(b"\xef\xbb\xbfadmin\r\n")
    (folder / "password").write_bytes(GOOD["password"].encode() + b"\n")
    (folder / "jwtSigningKey").write_text(KEY)
    return folder


@pytest.fixture
async def router(site, secret):
    await site.deploy()
    await site.route("/hello", corsConfig={"allowOrigins": ["*"]})
    return await site.start_router(login=Login(secret_dir=str(secret)), unsigned_function_urls=True)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def log_in(router, **options):
    return await router.ask("/auth/login", "POST", **(options or {"json": GOOD}))


async def test_a_token_opens_every_public_route(router):
    reply = await log_in(router)
    assert (reply.status, reply.json["tokentype"]) == (201, "Bearer")
    token = reply.json["accesstoken"]
    claims = jwt.decode(token, KEY, ["HS256"], issuer="fission")
    assert claims["exp"] - claims["nbf"] == 120
    for path in ("/hello", "/", "/_version", "/fission-function/hello"):
        assert [(await router.ask(path, headers=headers)).status for headers in ({}, bearer(token), {})] == [
            401,
            200,
            401,
        ]


async def test_the_internal_port_has_the_login_and_no_route(router):
    token = (await log_in(router, json=GOOD, internal=True)).json["accesstoken"]
    assert [(await router.ask("/hello", internal=one, headers=bearer(token))).status for one in (False, True)] == [
        200,
        401,
    ]


async def test_probes_and_preflights_need_no_token(router):
    assert [(await router.ask(path)).status for path in ("/readyz", "/router-healthz")] == [200, 200]
    headers = {"Origin": "https://app.example", "Access-Control-Request-Method": "GET"}
    assert (await router.ask("/hello", "OPTIONS", headers=headers)).status == 204
    assert (await router.ask("/hello", "OPTIONS")).status == 401


async def test_bad_tokens(router):
    now = int(time.time())
    for token in [
        jwt.encode({"exp": now - 1}, KEY),
        jwt.encode({"nbf": now + 600}, KEY),
        jwt.encode({"exp": "never"}, KEY),
        jwt.encode({}, "x" * 64),
        jwt.encode({}, KEY, "HS512"),
        jwt.encode({}, None, "none"),
        "a.b.c",
        "",
    ]:
        assert (await router.ask("/hello", headers=bearer(token))).status == 401, token


async def test_a_token_that_was_accepted_still_expires(router):
    headers = bearer(jwt.encode({"exp": int(time.time()) + 2}, KEY))
    await router.ask("/hello", headers=headers)
    await router.wait_for_status("/hello", 401, headers=headers)


async def test_bad_logins(router):
    for body in (b"", b"{", b"[]", b'{"username": 1}', b"[" * 4000, b"\xff", b'{"username": "\\ud800"}'):
        assert (await log_in(router, data=body)).status == 400, body
    assert (await log_in(router, data=b" " * 5000)).status == 413
    assert (await router.ask("/auth/login")).status == 405
    assert (await log_in(router, json={"Username": "admin", "PASSWORD": GOOD["password"]})).status == 201
    guesses = [(await log_in(router, json=GOOD | {"password": str(n)})).status for n in range(21)]
    assert guesses == [401] * 20 + [429]
    assert (await log_in(router)).status == 429


async def test_behind_a_trusted_proxy_each_client_has_its_own_count(site, secret):
    router = await site.start_router(login=Login(secret_dir=str(secret)), trusted_proxies=["127.0.0.1"])
    first, second = ({"X-Forwarded-For": f"192.0.2.{number}"} for number in (1, 2))
    for _ in range(20):
        await log_in(router, json=GOOD | {"password": "wrong"}, headers=first)
    assert [(await log_in(router, json=GOOD, headers=one)).status for one in (first, second)] == [429, 201]


async def test_a_new_signing_key_ends_the_old_tokens_with_no_restart(router, secret, monkeypatch):
    monkeypatch.setattr(login, "REREAD_SECONDS", 0)
    headers = bearer((await log_in(router)).json["accesstoken"])
    assert (await router.ask("/hello", headers=headers)).status == 200
    (secret / "jwtSigningKey").write_text("n" * 64)
    assert (await router.ask("/hello", headers=headers)).status == 401


async def test_an_empty_or_missing_secret_is_refused_at_start(site, secret):
    (secret / "password").write_text("\n")
    with pytest.raises(UserError, match="password is empty"):
        await site.start_router(login=Login(secret_dir=str(secret)))
    (secret / "username").unlink()
    with pytest.raises(UserError, match="username"):
        await site.start_router(login=Login(secret_dir=str(secret)))
