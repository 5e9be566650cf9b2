"""`fn log` on the embedded node. tests/cluster/test_logs.py has it read pods and InfluxDB."""

import json
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from fissile.model.kinds import ENVIRONMENT, FUNCTION
from fissile.workers.local import logfiles
from tests.harness import install
from tests.support.waiting import wait_for

FAILS = "    print('about', 'to')\n    raise ValueError('the end')\n"
STYLES = {
    "plain": "def main():\n" + FAILS,
    "awaited": "async def main():\n" + FAILS,
    "wsgi": "def main(environ, start_response):\n" + FAILS,
    "asgi": "async def main(scope, receive, send):\n" + FAILS,
}


@pytest.fixture(scope="module", autouse=True)
def small_pool(node):
    node.cli("env", "create", "--name", "python", "--image", "builtin:python", "--poolsize", "1")


@pytest.mark.parametrize("name", STYLES)
def test_a_request_id_finds_what_that_call_printed_alone(node, name):
    path = node.function(name, STYLES[name])
    _, wanted, _ = (node.call(path).headers["X-Fission-Request-Id"] for _ in range(3))
    wait_for(lambda: node.logs(name).count("ValueError: the end") == 3, "all three in the log")
    found = node.cli("fn", "log", "--name", name, "--request-id", wanted).stdout
    assert found.startswith(f"about to\nRequest {wanted} failed:\nTraceback")
    assert found.endswith("ValueError: the end\n")
    assert found.count("Traceback") == 1


SAYS = {
    "python": "from flask import request\ndef main():\n    print(request.args['word'], flush=True)\n    return ''",
    "node": "module.exports = async ({ request }) => (console.log(request.query.word), { status: 200, body: '' });",
}


@pytest.mark.parametrize("env", ["python", pytest.param("node", marks=[pytest.mark.full, pytest.mark.long])])
def test_an_id_that_a_caller_chose_finds_its_calls_and_reaches_into_no_others(node, fissile, monkeypatch, env):
    if env == "node":
        install.require("node")
    monkeypatch.setenv("FISSILE_HOME", str(node.home.root))
    path = node.function(name := f"chosen-{env}", SAYS[env], env=env)

    def say(word, request_id=None):
        headers = {"X-Fission-Request-Id": request_id} if request_id else {}
        return node.call(f"{path}?word={word}", headers=headers).headers["X-Fission-Request-Id"]

    def found(request_id):
        return fissile(f"fn log --name {name} --request-id", request_id)

    made, odd = say("victim"), 'a/"b"@%41\\'
    for word, request_id in (("taker", made), ("one", "7"), ("two", "7"), ("longer", "77"), ("7", odd)):
        say(word, request_id)
    wait_for(lambda: "\n7\n" in node.logs(name), "all in the log")
    assert [found(one).out for one in (made, "7", odd)] == ["victim\n", "one\ntwo\n", "7\n"]
    first, second = re.findall("7@[0-9a-f]{16}", found("7").err)
    say("third", first)
    assert [found(one).out for one in (first, second)] == ["one\n", "two\n"]


PYTHON_TALKER = """
import json, sys, threading
from flask import request

both = threading.Barrier(2)

def main():
    word = request.args["word"]
    print(word, "begins")
    if word in "ab":
        both.wait(60)
    print(json.dumps({"word": word}))
    sys.stdout.buffer.write(f"{word} ends\\n  indented\\n".encode())
    return ""
"""
NODE_TALKER = """
let release;
const both = new Promise((resolve) => { let count = 0; release = () => ++count === 2 && resolve(); });
module.exports = async ({ request }) => {
  const word = request.query.word;
  console.log(word, "begins");
  release();
  await both;
  console.log(`{"word": "${word}"}`);
  process.stdout.write(Buffer.from(`${word} ends\\n  indented\\n`));
  return { status: 200 };
};
"""


def said(word):
    return f'{word} begins\n{{"word": "{word}"}}\n{word} ends\n  indented\n'


def deploy(node, tmp_path, name, source, environment="python"):
    (code := tmp_path / f"{name}.{'js' if environment == 'node' else 'py'}").write_text(source)
    one_worker = ("--requestsperpod", "10", "--concurrency", "1")
    node.cli("fn", "create", "--name", name, "--env", environment, "--code", code, "--url", f"/{name}", *one_worker)
    return lambda word: node.call(f"/{name}?word={word}").headers["X-Fission-Request-Id"]


@pytest.mark.parametrize("language", ["python", pytest.param("node", marks=[pytest.mark.full, pytest.mark.long])])
def test_calls_that_run_at_once_keep_their_lines_apart_and_json_stays_json(node, tmp_path, language):
    if language == "node":
        install.require("node")
    name = f"talk-{language}"
    call = deploy(node, tmp_path, name, NODE_TALKER if language == "node" else PYTHON_TALKER, language)
    with ThreadPoolExecutor(2) as threads:
        ids = dict(zip("ab", threads.map(call, "ab"), strict=True))
    wait_for(lambda: node.logs(name).count("indented") == 2, "both in the log")
    for word, request_id in ids.items():
        assert node.cli("fn", "log", "--name", name, "--request-id", request_id).stdout == said(word)
    (file,) = logfiles.function_logs(node.home.root, "default", name)
    objects = [json.loads(line) for line in file.read_text().splitlines() if line.startswith("{")]
    assert {one["word"]: one["fissile_request"] for one in objects} == ids


def test_the_marks_can_be_turned_off(node):
    source = "import os\nos.environ['LOG_REQUEST_IDS'] = 'off'\ndef main():\n    print('bare')\n    return ''\n"
    node.call(node.function("bare", source))
    (file,) = wait_for(lambda: logfiles.function_logs(node.home.root, "default", "bare"), "its log")
    assert file.read_text() == "bare\n"


def test_follow_takes_both_filters_and_finds_a_shared_worker(node, tmp_path):
    node.cli("env", "create", "--name", "many", "--image", "builtin:python", "--poolsize", "1")
    node.api.patch(ENVIRONMENT, "default", "many", {"spec": {"allowedFunctionsPerContainer": "infinite"}})
    call = deploy(node, tmp_path, "sharing", PYTHON_TALKER, "many")
    call("old")
    wanted = call("wanted")
    call("other")
    wait_for(lambda: node.logs("sharing").count("indented") == 3, "all in the log")
    (file,) = logfiles.function_logs(node.home.root, "default", "sharing")
    marks = logfiles._times(file)

    with following(node, "--request-id", wanted) as by_id:
        wait_for(lambda: by_id() == said("wanted"), "the call's lines")
        marks.write_bytes(b"".join(logfiles._MARK.pack(offset, at - 7200) for offset, at in logfiles._marks(file)))
        with following(node, "--since", "1h") as recent:
            call("new")
            wait_for(lambda: recent() == said("new"), "the new lines alone")
        assert by_id() == said("wanted")


@contextmanager
def following(node, *flags):
    command = [sys.executable, "-m", "fissile.cli", "fn", "log", "--name", "sharing", "-f", *flags]
    with tempfile.NamedTemporaryFile() as file:
        process = subprocess.Popen(command, stdout=file, env=node.variables)
        try:
            yield Path(file.name).read_text
        finally:
            process.kill()
            process.wait()


def test_a_followed_line_has_the_time_at_which_it_began(tmp_path, monkeypatch):
    file, offsets, followed = logfiles.LogFile(tmp_path, "default", "worker"), {}, b""
    for second, piece in enumerate([b"one\ntw", b"o\nthree\n", b"four\n"], 1):
        monkeypatch.setattr(logfiles, "time", SimpleNamespace(time=lambda second=second: second))
        file.write(piece)
        gained, offsets = file.read_from(offsets, timestamps=True)
        followed += gained
    assert followed.decode().splitlines() == [
        f"1970-01-01T00:00:0{second}+00:00 {text}"
        for second, text in [(1, "one"), (1, "two"), (2, "three"), (3, "four")]
    ]


def test_workers_are_merged_in_time_order_across_a_rotation(node, monkeypatch):
    node.function("merged", "def main():\n    return ''\n")
    uid = node.read(FUNCTION, "merged").metadata.uid
    monkeypatch.setattr(logfiles, "PART_BYTES", 20)
    files, now = [logfiles.LogFile(node.home.root, "default", name) for name in ("b", "a")], time.time()
    for hours in range(6, 0, -1):
        monkeypatch.setattr(logfiles, "time", SimpleNamespace(time=lambda hours=hours: now - hours * 3600))
        files[hours % 2].write(b"%d hours\n" % hours)
        files[hours % 2].link_to("merged", uid)

    def shown(*flags):
        return node.cli("fn", "log", "--name", "merged", *flags).stdout.splitlines()

    assert shown() == [f"{hours} hours" for hours in range(6, 0, -1)]
    assert shown("--since", "150m", "-d") == ["b 2 hours", "a 1 hours"]
    assert shown("--since", "270m", "--until", "150m") == ["4 hours", "3 hours"]

    timed = [line.split(" ", 1) for line in node.cli("logs", "merged").stdout.splitlines()]
    assert [(round((now - datetime.fromisoformat(at).timestamp()) / 3600, 3), text) for at, text in timed] == [
        (hours, f"{hours} hours") for hours in range(6, 0, -1)
    ]
    until = datetime.fromtimestamp(now - 4.5 * 3600, UTC).isoformat()
    assert node.cli("logs", "merged", "--until", until).stdout.splitlines() == [" ".join(one) for one in timed[:2]]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--dbtype influxdb", "no log database"),
        ("--request-id é", "X-Fission-Request-Id"),
        ("-f -r", "either --follow or --reverse"),
        ("-f --until 1h", "either --follow or --until"),
        ("--since 1h --until 2h", "--since is later than --until"),
        ("--since 9:30 --until 8:00", "--since is later than --until"),
        ("--until 9999-01-01", "a time such as 14:30"),
    ],
)
def test_an_impossible_query_is_refused(node, flags, cause):
    node.function("quiet", "def main():\n    return ''\n")
    done = node.cli("fn", "log", "--name", "quiet", *flags.split(), check=False)
    assert done.returncode and cause in done.stderr and "Traceback" not in done.stderr


@pytest.mark.full
def test_node_js_names_the_request_too(node, tmp_path):
    install.require("node")
    (code := tmp_path / "fails.js").write_text("module.exports = async () => { throw new Error('the end'); };\n")
    node.cli("fn", "create", "--name", "js", "--env", "node", "--code", code, "--url", "/js")
    wanted = node.call("/js").headers["X-Fission-Request-Id"]
    found = wait_for(lambda: node.cli("fn", "log", "--name", "js", "--request-id", wanted).stdout, "its stack")
    assert found.startswith(f"Request {wanted} failed: Error: the end\n    at ")
