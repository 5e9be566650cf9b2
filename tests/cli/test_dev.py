"""`fissile dev` in a terminal: its .env, its tracebacks, and `--debug` with pdb and with an editor."""

import itertools
import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from fissile.cli.common.transcript import Transcript
from fissile.protocol.logs import LogEntry
from fissile.testing.node import PROGRAM
from tests.support.terminal import in_a_terminal
from tests.support.waiting import wait_for

APP = """from flask import Flask

app = Flask(__name__)


@app.get("/")
def home():
    word = {word!r}
    {statement}
    return word
"""


def get(url):
    return httpx.get(url, trust_env=False, timeout=90).text


@contextmanager
def dev(node, code, *flags):
    """Gives the process, the way to wait for its output, the URL, and a way to save a file and wait for its deploy."""
    log = code.parent / "terminal"

    def save(file, text):
        before = log.read_text().count("is up to date")
        file.write_text(text)
        wait_for(lambda: log.read_text().count("is up to date") > before, "the deploy", 90)

    options = {"env": node.variables, "stdin": subprocess.PIPE}
    with in_a_terminal([*PROGRAM, "dev", code, *flags], log, **options) as (process, printed), process.stdin:
        yield process, printed, printed(r"(http\S+) is up to date")[1], save


@pytest.fixture
def threads():
    with ThreadPoolExecutor(1) as pool:
        yield pool


@pytest.mark.parametrize("log_comes_first", [True, False])
def test_a_traceback_is_shown_once_whichever_copy_comes_first(capsys, log_comes_first):
    lines, transcript = ["Traceback (most recent call last):", '  File "app.py", line 1', "KeyError: 1"], Transcript()
    steps = [
        lambda: [transcript.log(LogEntry(0, "worker", line)) for line in lines],
        lambda: transcript.fail("\n".join(["It does not load.", *lines])),
    ]
    transcript.begin_deploy()
    for step in steps if log_comes_first else reversed(steps):
        step()
    printed = "".join(capsys.readouterr())
    assert [printed.count(line) for line in [*lines, "It does not load."]] == [1, 1, 1, 1]

    transcript.log(LogEntry(0, "worker", f"{lines[0]} fissile_request=1"))
    assert capsys.readouterr().out == f"{lines[0]}\n", "a call's own traceback"


@pytest.mark.long
def test_it_uses_the_env_file_and_prints_a_traceback_once(node, tmp_path):
    (project := tmp_path / "dotenv").mkdir()
    (project / "main.py").write_text(good := "import os\ndef main():\n    return os.environ['WORD']\n")
    (project / ".env").write_text("WORD=first\n")
    with dev(node, project) as (_, printed, url, save):
        assert get(url) == "first"
        save(project / ".env", "export WORD='second'\n")
        assert get(url) == "second"
        (project / "main.py").write_text("raise KeyError('gone')\n")
        printed("does not load")
        save(project / "main.py", f"print('mended')\n{good}")
        assert printed(r"(?s).*^mended$")[0].count('File "main.py", line 1') == 1


def test_breakpoint_stops_in_the_terminal_before_and_after_a_save(node, tmp_path, threads):
    (code := tmp_path / "stops.py").write_text(APP.format(word="first", statement="breakpoint()"))
    with dev(node, code, "--debug", "--debug-port=0") as (process, printed, url, save):
        for word in ("first", "second"):
            if word == "second":
                save(code, APP.format(word=word, statement="breakpoint()"))
            reply = threads.submit(get, url)
            process.stdin.write(b"p word.upper()\n")
            process.stdin.flush()
            printed(rf"stops\.py\(\d+\)home\(\)\n-> .*\n\(Pdb\) '{word.upper()}'")
            assert not reply.done()
            process.stdin.write(b"continue\n")
            process.stdin.flush()
            assert reply.result() == word


class Editor:
    """A Debug Adapter Protocol client, which attaches as VS Code does."""

    def __init__(self, connection):
        self._file, self._numbers, self._unread = connection.makefile("rwb"), itertools.count(1), []

    def send(self, command, **arguments):
        body = json.dumps({"seq": next(self._numbers), "type": "request", "command": command, "arguments": arguments})
        self._file.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
        self._file.flush()

    def receive(self, name):
        while not (found := [one for one in self._unread if name in (one.get("event"), one.get("command"))]):
            length = int(self._file.readline().split()[1])
            self._file.readline()
            self._unread.append(json.loads(self._file.read(length)))
            assert self._unread[-1].get("event") != "terminated"
        self._unread.remove(found[0])
        assert found[0].get("success", True), found[0]
        return found[0].get("body")

    def ask(self, command, **arguments):
        self.send(command, **arguments)
        return self.receive(command)

    def attach(self, file, *lines):
        self.ask("initialize", adapterID="debugpy", pathFormat="path", linesStartAt1=True)
        self.send("attach", type="debugpy", request="attach", justMyCode=True)
        self.receive("initialized")
        self.ask("setBreakpoints", source={"path": str(file)}, breakpoints=[{"line": line} for line in lines])
        self.ask("configurationDone")
        self.receive("attach")

    def look_and_continue(self, expression):
        thread = self.receive("stopped")["threadId"]
        frame = self.ask("stackTrace", threadId=thread)["stackFrames"][0]
        value = self.ask("evaluate", expression=expression, frameId=frame["id"])["result"]
        self.ask("continue", threadId=thread)
        return frame["source"]["path"], frame["line"], value


@pytest.mark.long
@pytest.mark.parametrize("layout", ["file", "folder"])
def test_an_editor_stays_attached_through_saves(node, tmp_path, threads, layout):
    file = tmp_path / ("edited.py" if layout == "file" else "shop/app.py")
    file.parent.mkdir(exist_ok=True)
    file.write_text(APP.format(word="first", statement="word += '!'"))
    with (
        dev(node, file if layout == "file" else file.parent, "--debug", "--debug-port=0") as (_, printed, url, save),
        socket.create_connection(("127.0.0.1", int(printed(r"attached to \S+:(\d+)")[1])), 90) as connection,
    ):
        (editor := Editor(connection)).attach(file, 9)

        def stops_with(word):
            reply = threads.submit(get, url)
            assert editor.look_and_continue("word") == (str(file), 9, repr(word))
            assert reply.result() == f"{word}!"

        stops_with("first")
        save(file, "import debugpy; debugpy.listen(5678); " + APP.format(word="second", statement="word += '!'"))
        stops_with("second")

        editor.ask("setBreakpoints", source={"path": str(file)}, breakpoints=[])
        save(file, APP.format(word="third", statement="breakpoint()"))
        reply = threads.submit(get, url)
        assert editor.look_and_continue("word")[::2] == (str(file), "'third'")
        assert reply.result() == "third"


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("a.sh", "", "--debug is for Python"),
        ("a.py", "--kube-context prod", "needs a node on this machine"),
        ("a.py", "--command serve", "Name the app with --entry"),
    ],
)
def test_debug_is_refused_where_it_could_not_stop(fissile, tmp_path, name, flags, cause):
    (tmp_path / name).write_text("def main(): ...\n")
    assert cause in fissile.refuses(f"dev {tmp_path / name} --debug {flags}")
