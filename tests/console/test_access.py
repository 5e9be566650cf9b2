"""Who may use the console's server, and what it does with bad requests."""

import socket
import time
from urllib.parse import parse_qs, urlsplit

import httpx
import psutil
import pytest

from fissile.console import access, server
from fissile.console.operations import READS, WRITES
from fissile.model.kinds import SECRET
from tests.console.scenarios import ECHO, PASSWORD, spec_of
from tests.support.console import Console
from tests.support.waiting import wait_for


@pytest.fixture
def stranger(console):
    with httpx.Client(base_url=console.url, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def user(console):
    with httpx.Client(base_url=console.url, trust_env=False, timeout=60, headers={"Origin": console.url}) as client:
        fragment = urlsplit(client.get(console.link).headers["Location"]).fragment
        client.headers[access.KEY_HEADER] = parse_qs(fragment)["key"][0]
        yield client


def test_it_listens_on_loopback_alone(console):
    listening = (one.laddr for one in psutil.Process(console.process.pid).net_connections() if one.status == "LISTEN")
    assert [tuple(one) for one in listening] == [("127.0.0.1", console.port)]


def test_the_link_buys_a_cookie_that_scripts_cannot_read(console, stranger):
    assert stranger.get("/").status_code == stranger.get("/?token=wrongé").status_code == 401
    assert not stranger.cookies
    reply = stranger.get(console.link)
    assert (reply.status_code, reply.headers["Location"].partition("#")[0]) == (303, "/n/default")
    assert "HttpOnly" in reply.headers["Set-Cookie"]
    page = stranger.get("/n/default/functions/any")
    assert page.status_code == 200
    assert "default-src 'none'" in (policy := page.headers["Content-Security-Policy"])
    assert "unsafe" not in policy


def test_every_operation_needs_both_the_cookie_and_the_key(user, stranger):
    cookie = "; ".join(f"{name}={value}" for name, value in user.cookies.items())
    for one in ({}, {"Cookie": cookie}, {access.KEY_HEADER: user.headers[access.KEY_HEADER]}):
        for method, name in [*(("GET", name) for name in READS), *(("POST", name) for name in WRITES)]:
            headers = one | {"Origin": user.headers["Origin"]}
            assert stranger.request(method, f"/api/default/{name}", headers=headers).status_code == 401
    assert user.get("/api/default/session").json()["rights"]["edit"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "rebound.test", "Origin": "http://rebound.test"}, 403),
        ({"Host": "127.0.0.1.rebound.test:80", "Origin": "http://127.0.0.1.rebound.test:80"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin(user, headers, status):
    assert user.get("/api/default/session", headers=headers).status_code == status
    assert user.post("/api/default/revoke-key", json={"name": "none"}, headers=headers).status_code == status


def test_a_write_needs_an_origin_and_a_post(user):
    assert user.get("/api/default/revoke-key?name=none").status_code == 404
    del user.headers["Origin"]
    assert user.post("/api/default/revoke-key", json={"name": "none"}).status_code == 403


def test_the_browsers_token_works_once():
    allowed = access.Access()
    token = allowed.single_use_token()
    assert [allowed.redeem(one) for one in (token, token, allowed.token, allowed.token, "")] == [
        True,
        False,
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("default/function?name=none", None, 404, "There is no Function 'none'"),
        ("default/function?name=../../secrets/x", None, 404, "There is no Function"),
        ("default/function", None, 400, "missing required field `name`"),
        ("Not_one/overview", None, 404, "cannot be a namespace"),
        ("default/series?name=a&period=year", None, 400, "year"),
        ("default/invocation?id=<b>", None, 400, "is not an invocation's id"),
        ("default/invocations?cursor=nonsense", None, 400, "cursor"),
        ("default/invocations?function=É", None, 400, "not a name"),
        ("default/logs?since=nan", None, 400, "since"),
        ("default/edit", b"\xff{", 400, "not valid"),
        ("default/edit", b'{"name": "a", "values": {"scale.max": "-1"}}', 400, "max"),
        ("default/edit", b'{"name": "a", "variables": {"1 x": ""}}', 400, "cannot be a variable's name"),
        ("default/create-key", b'{"name": "a", "routes": []}', 400, "the key opens nothing"),
        ("default/create-key", b'{"name": "A/b", "routes": ["a"]}', 400, "metadata.name"),
        ("default/send", b'{"name": "a", "path": "/../b"}', 400, "`..`"),
    ],
)
def test_bad_input_names_its_cause(user, path, body, status, words):
    reply = user.request("POST" if body else "GET", f"/api/{path}", content=body)
    assert (reply.status_code, words in reply.json()["message"]) == (status, True), reply.text


def test_requests_and_replies_are_limited(node, user):
    node.function("large", "from flask import request\ndef main(): return request.get_data() * 2")
    reply = user.post("/api/default/send", json={"name": "large", "method": "POST", "body": "x" * 3 * 2**20}).json()
    assert (len(reply["reply"]["body"]["text"]), reply["reply"]["body"]["isCut"]) == (256 * 1024, True)
    with socket.create_connection(("127.0.0.1", user.base_url.port)) as raw:
        head = user.build_request("POST", "/api/default/send", headers={"Content-Length": str(4 * 2**20 + 1)}).headers
        raw.sendall(b"POST /api/default/send HTTP/1.1\r\n%b\r\n" % b"".join(b"%b: %b\r\n" % pair for pair in head.raw))
        assert b" 413 " in raw.recv(100)


def test_a_log_gives_its_latest_lines_and_a_search_earlier_ones(node, user):
    node.call(node.function("chatty", "def main():\n    print(*range(10_000), sep='\\n', flush=True)\n    return ''"))

    def read(**query):
        log = user.get("/api/default/logs", params={"function": "chatty", **query}).json()
        return [line["text"] for line in log["lines"]], log["isCut"]

    wait_for(lambda: read() == ([str(number) for number in range(9500, 10_000)], True))
    assert read(search="1000") == (["1000"], False)
    assert read(since=time.time() + 60) == ([], False)


def test_no_operation_gives_a_secrets_value(node, user):
    node.apply(SECRET.manifest("default", "login", stringData={"password": PASSWORD}))
    node.function("leaky", f"# {PASSWORD}\n{ECHO}", spec=spec_of("leaky", "login"))
    sent = [
        user.post("/api/default/send", json={"name": "leaky", "method": "POST", "body": body, "isAsync": is_async})
        for body, is_async in ((f"bad {PASSWORD}", False), (PASSWORD, False), (PASSWORD, True))
    ]
    node.cli("invocation", "result", sent[-1].json()["invocation"])
    failed = user.get("/api/default/invocations?function=leaky&state=failed").json()["rows"][0]["id"]
    paths = [f"{name}?name=leaky" for name in ("function", "code", "versions")]
    paths += ["overview", "invocations", "logs", "triggers", "platform", f"invocation?id={failed}"]
    paths += [
        f"invocation?id={sent[-1].json()['invocation']}",
        f"call-logs?function=leaky&call={sent[1].json()['requestId']}",
    ]
    replies = {
        reply.url.raw_path: reply.raise_for_status().text
        for reply in map(user.get, (f"/api/default/{one}" for one in paths))
    }
    assert PASSWORD in node.logs("leaky")
    assert [path for path, text in replies.items() if PASSWORD in text] == []
    assert sum("***" in text for text in replies.values()) == 7
    assert "***" in sent[1].text and PASSWORD not in sent[1].text
    user.post("/api/default/edit", json={"name": "leaky", "variables": {"PASSWORD": None}}).raise_for_status()
    assert PASSWORD not in user.get("/api/default/logs?function=leaky").raise_for_status().text


def test_a_port_that_is_taken_is_refused_unless_it_is_the_usual_one(node, console, fissile, monkeypatch):
    monkeypatch.setenv("FISSILE_HOME", str(node.home.root))
    assert f"Cannot listen on port {console.port}" in fissile.refuses(f"console --port {console.port}")
    monkeypatch.setattr(server, "PORT", console.port)
    with server.listen(None, access.Access(), None) as listening:
        assert listening.port not in (0, console.port)


def test_it_names_a_missing_target_and_never_prints_the_token_twice(node, fissile):
    assert "No node is running" in fissile.refuses("console")
    with Console(node.variables, "--namespace", "team") as console:
        assert httpx.get(console.link, trust_env=False).headers["Location"].startswith("/n/team#")
        assert console.link.partition("=")[2] not in console.stop()


def test_start_says_how_to_open_it(node):
    assert "run `fissile console`" in node.output()
