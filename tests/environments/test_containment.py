"""What one call does wrong stays with that call. The functions are in faulty/; test_go.py has Go's."""

import contextlib
from pathlib import Path

import pytest

from fissile.environments.conformance.server import Client
from tests.support.environments import outcome, serving
from tests.support.waiting import wait_for

pytestmark = pytest.mark.full

FAULTY = Path(__file__).with_name("faulty")
FILES = {"node": "faulty.js", "ruby": "faulty.rb", "php": "faulty.php", "bash": "faulty.sh"}
FAILED = (500, "Internal Server Error\n")
STREAMS = {"exact": (200, "abcd"), "long": "cut", "longer": "cut", "short": "cut", "raise": "cut"}
FORKS = {"fork": (200, "child: 3"), "fork-return": (200, "child: 0"), "fork-term": (200, "child: TERM")}
OUTCOMES = {
    "node": {
        **STREAMS,
        "long": FAILED,
        "end": FAILED,
        "unended": (200, "abcd"),
        "keep": (200, "kept"),
        "late": (200, "ok"),
        **dict.fromkeys(["fork", "cluster"], (200, "child with 0 handlers: 3")),
    },
    "ruby": {
        **STREAMS,
        **FORKS,
        "end": FAILED,
        "fork-raise": (200, "child: 1"),
        "fork-hook": (200, "child: 4"),
        "fork-stream": (200, "child: 0"),
        "hijack": (200, "raw"),
    },
    "php": {**STREAMS, **FORKS, "fork-raise": (200, "child: 255")},
    "bash": {"reopen": (200, "abcd"), "fork": (200, "child: 143")},
}


@pytest.fixture(scope="module", params=FILES)
def language(request):
    return request.param


@pytest.fixture(scope="module")
def server(language):
    with serving(language, FAULTY / FILES[language]) as server:
        yield server


def test_the_next_call_gets_its_own_reply_and_log(language, server):
    for action, expected in {**OUTCOMES[language], "close": (200, "closed")}.items():
        with contextlib.closing(Client(server.calls)) as client, contextlib.closing(Client(server.calls)) as other:
            assert outcome(client, f"/?do={action}") == expected, action
            following = client if expected != "cut" and client.sock else other
            assert outcome(following, f"/?do=ok&word={action}.", token="t2") == (200, "ok"), action
        server.wait_for_log(f"logged {action}.")


@pytest.mark.parametrize("language", ["node", "ruby", "php"])
def test_a_stream_is_running_until_its_code_ends_and_descriptors_may_run_out(language):
    with serving(language, FAULTY / FILES[language]) as server:
        with contextlib.closing(Client(server.calls)) as client:
            client.request("GET", f"/?do=block&until={server.folder}/go", headers={"Fissile-Agent": "t1"})
            with client.getresponse() as response:
                # The whole chunk: Puma writes its end apart, and would stop there if the caller had gone.
                size = int(response.fp.readline(), 16)
                assert response.fp.read(size + 2).startswith(b"a")
        assert server.call(target="/?do=ok", headers={"Fissile-Agent": "t2"}).text == "ok"
        wait_for(lambda: server.control_request("GET", "/running").json()["calls"] == ["t1"])
        (server.folder / "go").touch()
        wait_for(lambda: server.control_request("GET", "/running").json()["calls"] == [])

        answer = server.call(target="/?do=leak", headers={"Fissile-Agent": "t3"})
        replaced = {"Connection": "close"} if language == "php" else {"Fissile-Agent": "t3 retire"}
        assert (answer.status, {name: answer.headers[name] for name in replaced}) == (500, replaced)
        assert server.call(target="/?do=ok").text == "ok"


def test_a_background_job_prints_to_the_log_and_ends_with_a_server_that_is_killed():
    with serving("bash", FAULTY / "faulty.sh") as server:
        assert server.call(target=f"/?do=fork-late&until={server.folder}/go").text == "parent"
        (server.folder / "go").touch()
        server.wait_for_log("from the child")
        command = Path("/proc", server.call(target="/?do=fork-stay").text, "cmdline")
        wait_for(lambda: command.read_bytes() == b"sleep\x00600\x00")

    def has_ended():
        with contextlib.suppress(OSError):
            return not command.read_bytes()  # Nobody may be there to reap it.
        return True

    wait_for(has_ended)


def test_the_child_of_a_php_script_prints_to_the_log():
    code = """
        <?php
        echo 'before ';
        if (!($child = pcntl_fork())) { header('X-Child: 1'); echo 'from the child'; exit(3); }
        pcntl_waitpid($child, $status);
        echo pcntl_wexitstatus($status);
    """
    with serving("php", code) as server, contextlib.closing(Client(server.calls)) as client:
        assert [outcome(client, "/", token=token) for token in ("t1", "t2")] == [(200, "before 3")] * 2
        assert "from the child" in server.log
