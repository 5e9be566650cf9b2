"""The other languages as a user of `fissile start` meets them."""

import contextlib
from pathlib import Path

import httpx
import pytest

from fissile.http.blocking import Unreachable
from tests.harness import network
from tests.support.environments import server_command
from tests.support.marks import long_but
from tests.support.node import Node

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

EXAMPLES = Path(__file__).parents[2] / "examples"
FAULTY = Path(__file__).with_name("faulty")
SUFFIXES = {"node": "js", "bash": "sh", "ruby": "rb", "php": "php"}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    for language in SUFFIXES:
        server_command(language)
    with network.outside(), Node(tmp_path_factory.mktemp("home")) as running:  # It installs Express at its first use.
        yield running
    print(running.output())


@pytest.mark.parametrize("language", SUFFIXES)
def test_the_single_file_answers(node, language):
    source = EXAMPLES / language / f"hello.{SUFFIXES[language]}"
    node.cli("fn", "create", "--name", language, "--env", language, "--code", source, "--url", f"/hello-{language}")
    assert node.call(f"/hello-{language}").text == "Hello, world!\n"


def faulty_function(node, language, name):
    return node.function(f"{name}-{language}", (FAULTY / f"faulty.{SUFFIXES[language]}").read_bytes(), env=language)


@pytest.mark.parametrize("language", long_but(["node", "ruby", "php"], "node"))
def test_a_long_stream_a_closed_output_and_a_leak_fail_no_later_call(node, language):
    path = faulty_function(node, language, "alone")
    for action in ("long", "close", "leak"):
        with contextlib.suppress(Unreachable):
            assert (node.call(f"{path}?do={action}").status == 200) == (action == "close"), action
        assert [node.call(f"{path}?do=ok").text for _ in range(2)] == ["ok", "ok"], action


@pytest.mark.parametrize(
    ("language", "action", "text"),
    [
        ("ruby", "fork", "child: 3"),
        pytest.param("php", "fork", "child: 3", marks=pytest.mark.long),
        pytest.param("bash", "fork", "child: 143", marks=pytest.mark.long),
        pytest.param("node", "cluster", "child with 0 handlers: 3", marks=pytest.mark.long),
    ],
)
def test_a_child_never_answers(node, language, action, text):
    path = faulty_function(node, language, "forks")
    assert [node.call(f"{path}?do={do}").text for do in (action, "ok", "ok")] == [text, "ok", "ok"]


def test_a_php_script_has_headers_uploads_and_its_body(node):
    code = """<?php
        header('X-Made: yes', true, 201);
        setcookie('a', 'b');
        echo $_FILES ? file_get_contents($_FILES['photo']['tmp_name']) : file_get_contents('php://input');
    """
    path = node.function("web", code, env="php")
    answer = node.call(path, body=b"raw")
    assert (answer.status, answer.headers.get("X-Made"), answer.text) == (201, "yes", "raw")
    assert answer.headers["Set-Cookie"] == "a=b"
    form = httpx.Request("POST", "http://f", files={"photo": b"pixels"})
    assert node.call(path, body=form.read(), headers={"Content-Type": form.headers["Content-Type"]}).text == "pixels"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8"])
def test_a_bash_file_in_utf16_or_with_mixed_line_ends(node, encoding):
    path = node.function(encoding, "#!/bin/bash\nword=grüß\r\necho $word\r\n".encode(encoding), env="bash")
    assert node.call(path).text == "grüß\n"


def test_a_plain_object_from_node_fails_at_once(node):
    path = node.function("plain", "module.exports = async (context) => ({ hello: 1 })", env="node")
    assert node.call(path).status == 500
