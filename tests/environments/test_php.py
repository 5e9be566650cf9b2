import contextlib

import httpx
import pytest

from fissile.environments.conformance.server import Client
from tests.support.environments import load_error, serving

pytestmark = pytest.mark.full


def test_a_script_runs_afresh_for_each_call():
    code = """
        <?php
        $word = $_GET['do'] . $_POST['f'] . $_COOKIE['c'];
        function word() { global $word; return $word; }
        echo word();
        match ($_GET['do']) {
            'exit' => exit('!'),
            'status' => http_response_code(201),
            'throw' => throw new Exception('thrown'),
            'fatal' => eval('function word() {}'),
        };
    """
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Cookie": "a=b; c=2"}
    with serving("php", {"a.php": code, "b.php": ""}, "a.php") as server:
        with contextlib.closing(Client(server.calls)) as client:
            answers = [client.ask("POST", f"/?do={do}", b"f=1", headers) for do in ("throw", "exit", "fatal", "status")]
        assert [answer.status for answer in answers] == [500, 200, 500, 201]
        assert [answers[1].text, answers[3].text] == ["exit12!", "status12"]
        assert "Exception: thrown" in server.log
        assert "Cannot redeclare" in server.log


def test_a_handler_gets_psr7_forms_and_may_return_a_response():
    code = """
        \ufeff<?php
        function hi($context) {
            ['request' => $request, 'response' => $response] = $context;
            if ($request->getMethod() === 'DELETE') exit;
            $file = $request->getUploadedFiles()['photos'][0];
            $seen = [$request->getQueryParams(), $request->getParsedBody(), $file->getClientFilename()];
            $response->getBody()->write(json_encode([...$seen, (string) $file->getStream()]));
            return $response->withStatus(201)->withHeader('X-A', 'b');
        }
    """
    form = httpx.Request("POST", "http://f", data={"user[name]": "x"}, files={"photos[]": ("a.png", b"1\r\n\r\n2")})
    with serving("php", {"lib/a.php": code}, "lib/a.php::hi") as server:
        ended = server.call("DELETE")
        assert (ended.status, ended.headers["Connection"]) == (500, "close")
        answer = server.call("POST", "/?q=1", form.read(), {"Content-Type": form.headers["Content-Type"]})
    assert (answer.status, answer.headers["X-A"]) == (201, "b")
    assert answer.json() == [{"q": "1"}, {"user": {"name": "x"}}, "a.png", "1\r\n\r\n2"]


def test_code_that_fails_as_a_connection_loads_it_is_loaded_again():
    code = """
        <?php
        if (file_exists('down')) throw new Exception('no database');
        $database = 'connected';
        function handler($context) { global $database; $context['response']->getBody()->write("$database"); }
    """
    with serving("php", code) as server:
        (server.folder / "down").touch()
        failed = server.call()
        assert (failed.status, failed.headers["Connection"]) == (500, "close")
        (server.folder / "down").unlink()
        assert server.call().text == "connected"


@pytest.mark.parametrize(
    ("code", "entry_point", "kind", "message", "place"),
    [
        ("<?php\necho (;", "", "ParseError", "syntax error", ("deployarchive", 2)),
        ({"a.php": "<?php\n\nabsent();"}, "a.php::hi", "Error", "absent()", ("a.php", 3)),
        ({"a.php": "<?php\nfunction strlen() {}"}, "a.php::hi", "ErrorException", "redeclare", ("a.php", 2)),
        ({"a.php": "<?php"}, "a.php::hi", "LoadError", "no function hi", (None, None)),
        ({"a.php": "<?php"}, "b.php", "LoadError", "no file b.php (it has a.php)", (None, None)),
    ],
)
def test_a_load_error_points_at_the_users_code(code, entry_point, kind, message, place):
    error = load_error("php", code, entry_point)
    assert (error["type"], (error.get("file"), error.get("line"))) == (kind, place)
    assert message in error["message"]
