"""What PHP code expects of a web server, in a script and in a handler."""

import contextlib
import hashlib
import json
import random
import re
from pathlib import Path

import httpx
import pytest

from fissile.environments.conformance.server import Client
from tests.support.environments import serving
from tests.support.waiting import wait_for

pytestmark = pytest.mark.full

WEB = """
    <?php
    function web() {
        switch ($_GET['do']) {
        case 'headers':
            header('X-A: 1'); header('x-a: 2', false); header('X-B: 1'); header('X-B: 2');
            header('X-Gone: 1'); header_remove('x-gone'); @header("X-Split: 1\\r\\nX-Evil: 1");
            header('Content-Type: text/csv'); header('Content-Length: 1'); header('Fissile-Agent: forged');
            header_register_callback(fn () => header('X-Last: 1'));
            setcookie('a', 'b c', ['path' => '/', 'httponly' => true, 'samesite' => 'Lax']);
            setcookie('old', null);
            http_response_code(201);
            return [headers_list()[0], headers_sent(), http_response_code()];
        case 'redirect': header('Location: /there'); return null;
        case 'line': header('HTTP/1.1 404 Not Found'); return null;
        case 'request':
            $twice = file_get_contents('php://input') === stream_get_contents(fopen('php://input', 'r'));
            return [md5(file_get_contents('php://input')), $twice, getallheaders()['X-Who'] ?? null, $_FILES,
                $_SERVER['PHP_AUTH_PW'] ?? null, filter_input(INPUT_GET, 'n', FILTER_VALIDATE_INT), $_COOKIE];
        case 'upload':
            [$first, $second] = $_FILES['photos']['tmp_name'];
            $to = sys_get_temp_dir() . '/moved';
            $moved = [is_uploaded_file($first), move_uploaded_file($first, $to), move_uploaded_file(__FILE__, $to)];
            return [$_FILES['photos'], $_POST, $moved, md5_file($to)];
        case 'session':
            session_start();
            isset($_GET['renew']) && session_regenerate_id(true);
            return $_SESSION['count'] = ($_SESSION['count'] ?? 0) + 1;
        }
    }
"""
STYLES = {
    "script": "echo json_encode(web());",
    "handler": "function handler($c) { echo 'to the log'; $c['response']->getBody()->write(json_encode(web())); }",
}


@pytest.fixture(scope="module", params=STYLES)
def server(request):
    with serving("php", f"{WEB}    {STYLES[request.param]}") as server:
        yield server


def test_headers_reach_their_own_caller_alone(server):
    with contextlib.closing(Client(server.calls)) as client:
        answer, redirect, line, plain = (
            client.ask("GET", f"/?do={do}", None, {}) for do in ("headers", "redirect", "line", "request")
        )
    assert (answer.status, answer.json()) == (201, ["x-a: 1", False, 201])
    assert [(name.lower(), value) for name, value in answer.headers.items() if name != "Content-Length"] == [
        ("x-a", "1"),
        ("x-a", "2"),
        ("x-b", "2"),
        ("content-type", "text/csv; charset=UTF-8"),
        ("set-cookie", "a=b%20c; path=/; HttpOnly; SameSite=Lax"),
        ("set-cookie", "old=deleted; expires=Thu, 01 Jan 1970 00:00:01 GMT; Max-Age=0"),
        ("x-last", "1"),
    ]
    assert (redirect.status, redirect.headers["Location"], line.status, plain.status) == (302, "/there", 404, 200)
    assert set(plain.headers) <= {"Content-Type", "Content-Length"}


def test_the_request_is_this_calls_alone(server):
    body = random.Random(1).randbytes(3_000_000)
    headers = {"X-Who": "me", "Authorization": "Basic dTpwOnc=", "Cookie": "a=near; a=far"}
    with contextlib.closing(Client(server.calls)) as client:
        seen = client.ask("PUT", "/?do=request&n=7", body, headers).json()
        assert seen == [hashlib.md5(body).hexdigest(), True, "me", [], "p:w", 7, {"a": "near"}]
        for later in (b"short", b""):
            seen = client.ask("POST", "/?do=request", later, {}).json()
            assert seen == [hashlib.md5(later).hexdigest(), True, None, [], None, None, []]


def post(server, **parts):
    form = httpx.Request("POST", "http://f", **parts)
    return server.call("POST", "/?do=upload", form.read(), {"Content-Type": form.headers["Content-Type"]})


def test_uploads_are_files_until_the_call_ends(server):
    large = random.Random(1).randbytes(17 << 20)
    files = [("photos[]", ("up/a.png", large)), ("photos[]", ("b.txt", b"\r\n--"))]
    photos, fields, moved, digest = post(server, data={"user[name]": "x"}, files=files).json()
    left = Path(photos.pop("tmp_name")[1])
    assert photos == {
        "name": ["a.png", "b.txt"],
        "full_path": ["up/a.png", "b.txt"],
        "type": ["image/png", "text/plain"],
        "error": [0, 0],
        "size": [len(large), 4],
    }
    assert (fields, moved, digest) == ({"user": {"name": "x"}}, [True, True, False], hashlib.md5(large).hexdigest())
    wait_for(lambda: not left.exists())


def test_a_form_that_cannot_be_given_whole_is_refused(server):
    assert post(server, files=[("a[]", (None, b""))] * 1000 + [("b", (None, b""))]).text.endswith("1000 parts\n")
    assert post(server, files={"a": (None, bytes(16 << 20))}).status == 413
    large, kind = b"a=" + bytes(16 << 20), {"Content-Type": "application/x-www-form-urlencoded"}
    assert server.call("POST", "/?do=request", large, kind).json()[0] == hashlib.md5(large).hexdigest()
    assert "so $_POST is empty" in server.log
    cut = server.call("POST", "/", b"--b\r\n\r\nhalf", {"Content-Type": "multipart/form-data; boundary=b"})
    assert (cut.status, cut.text) == (400, "the form ends before its last boundary\n")


def test_a_session_follows_its_cookie(server):
    with contextlib.ExitStack() as opened:
        client = None

        def visit(cookie="", query=""):
            nonlocal client
            if not (client and client.sock):
                client = opened.enter_context(contextlib.closing(Client(server.calls)))
            answer = client.ask("GET", f"/?do=session{query}", None, {"Cookie": cookie})
            assert "no-store" in answer.headers["Cache-Control"]
            return answer.json(), (answer.headers["Set-Cookie"] or "").partition(";")[0]

        count, first = visit()
        assert (count, bool(re.fullmatch(r"PHPSESSID=\w+", first)), visit(first)) == (1, True, (2, ""))
        count, stranger = visit()
        assert (count, stranger != first) == (1, True)
        count, renewed = visit(first, "&renew")
        assert (count, visit(renewed), visit(first)[0]) == (3, (4, ""), 1)


def test_a_script_ends_and_buffers_as_under_a_web_server():
    cases = {
        "header('Location: /a', true, 303); die('bye');": (303, "bye"),
        "while (ob_get_level()) ob_end_clean(); echo 'file';": (200, "file"),
        "echo 'junk'; ob_end_clean(); echo 'file';": (200, "file"),
        "echo 'junk'; ob_clean(); ob_start(); echo 'open';": (200, "open"),
        "register_shutdown_function(fn () => print(http_response_code(202)));": (202, "200"),
        "$kept = new class { function __destruct() { echo 'last'; } };": (200, "last"),
        "set_exception_handler(fn () => http_response_code(418)); throw new Exception();": (418, ""),
        "fclose(STDOUT); echo 'still';": (200, "still"),
        "echo 'part'; ini_set('memory_limit', '4M'); str_repeat('x', 9 << 20);": (500, "Internal Server Error\n"),
        "http_response_code(100);": (500, "Internal Server Error\n"),
    }
    with serving("php", "<?php eval(file_get_contents('php://input'));") as server:
        answers = [server.call("POST", body=code.encode()) for code in cases]
    assert [(answer.status, answer.text) for answer in answers] == list(cases.values())


def test_content_that_a_handler_returns_is_not_dropped_in_silence():
    code = "<?php function handler($c) { return json_decode(file_get_contents('php://input'), true); }"
    with serving("php", code) as server:
        statuses = [server.call("POST", body=json.dumps(value).encode()).status for value in (None, True, "a", [1])]
        assert statuses == [200, 200, 500, 500]
        assert "the handler returned array, which is not sent" in server.log
