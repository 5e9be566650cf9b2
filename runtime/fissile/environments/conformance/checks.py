"""The conformance checks. Each drives the probe: one function, in the environment's language, that obeys `X-Probe`.

| `X-Probe` | The function |
|---|---|
| `request` | answers `METHOD TARGET VALUE`, where VALUE is the header `X-Value` |
| `echo` | answers the request's body |
| `variable` | answers what the variable `PROBE_VARIABLE` held when its code was loaded |
| `log` | logs VALUE as one line, and answers anything |
| `fail` | raises an error whose message is VALUE |
| `shell` | runs `sh VALUE` as a child, waits for it, and answers anything |
"""

import contextlib
import http.client
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from .server import Client, Server, connect, wait_until

SLOTS = 3


@dataclass(frozen=True)
class Subject:
    """The server under test, and its probe function."""

    command: Sequence[str]
    probe: Path
    entry_point: str = ""
    variables: dict[str, str] = field(default_factory=dict)

    def server(self, on_port: bool = False) -> Server:
        return Server(self.command, self.variables, on_port)

    @contextlib.contextmanager
    def serving(self) -> Iterator[Server]:
        with self.server() as server:
            server.load(self.probe, self.entry_point, variables={"PROBE_VARIABLE": "grüß $HOME"}, slots=SLOTS)
            yield server


def probe(action: str, value: object = "v") -> dict[str, str]:
    return {"X-Probe": action, "X-Value": str(value), "Content-Type": "application/octet-stream"}


def expect(seen: object, wanted: object, what: str) -> None:
    if seen != wanted:
        raise AssertionError(f"{what}: expected {wanted!r:.300}, got {seen!r:.300}")


# These share one server that holds the probe.


def info_names_the_protocol(server: Server) -> None:
    info = server.control_request("GET", "/info").json()
    expect(info["protocol"], 1, "the protocol")
    expect("variables" in info["features"], True, "the feature `variables`")


def every_method_and_path_is_a_call(server: Server) -> None:
    for method in ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"):
        for target in ("/", "/a/b%20c?d=e&f=%26", "/healthz", "/v2/specialize", "/specialize", "/exit"):
            response = server.call(method, target, None, probe("request", "a; $b"))
            expect((response.status, response.text), (200, f"{method} {target} a; $b"), "the request")


def bodies_pass_unchanged(server: Server) -> None:
    body = random.Random(1).randbytes(900_000)
    for sent in (b"", b"\0\r\n\xff", body):
        expect(server.call("POST", "/", sent, probe("echo")).body, sent, "the body")
    expect(server.call("POST", "/", [body[:7], body[7:]], probe("echo")).body, body, "a chunked body")


def variables_are_set_before_the_code_loads(server: Server) -> None:
    expect(server.call(headers=probe("variable")).text, "grüß $HOME", "the variable")


def logs_appear_at_once(server: Server) -> None:
    server.call(headers=probe("log", "one-logged-line"))
    server.wait_for_log("one-logged-line")


def an_error_goes_to_the_log_and_not_to_the_caller(server: Server) -> None:
    response = server.call(headers=probe("fail", "private-detail"))
    is_shown = "private-detail" in response.text
    expect((response.status, is_shown), (500, False), "the status, and whether the error shows")
    server.wait_for_log("private-detail")


def one_connection_outlasts_errors_heads_and_unread_bodies(server: Server) -> None:
    with contextlib.closing(Client(server.calls)) as client:
        expect(client.ask("GET", "/", None, probe("fail")).status, 500, "a failure")
        expect(client.ask("HEAD", "/", None, probe("request")).status, 200, "a HEAD")
        expect(client.ask("POST", "/", b"x" * 100_000, probe("request")).text, "POST / v", "an unread body")
        expect(client.ask("GET", "/last", None, probe("request")).text, "GET /last v", "the last call")


def broken_callers_harm_no_other(server: Server) -> None:
    with connect(server.calls) as garbage:
        garbage.sendall(b"not http at all\r\n\r\n")
        expect(garbage.recv(12), b"HTTP/1.1 400", "the answer to garbage")
    with connect(server.calls) as quitter:
        quitter.sendall(b"POST / HTTP/1.1\r\nHost: f\r\nX-Probe: echo\r\nContent-Length: 9\r\n\r\nhalf")
    with connect(server.calls):
        expect(server.call(headers=probe("request")).status, 200, "a call beside an idle connection")


def slots_run_at_once(server: Server) -> None:
    script = server.folder / "meet.sh"
    script.write_text(f'cd "{server.folder}"; : > here.$$; until [ -e release ]; do sleep 0.05; done')
    with ThreadPoolExecutor(SLOTS) as callers:
        calls = [callers.submit(server.call, headers=probe("shell", script)) for _ in range(SLOTS)]
        try:
            wait_until(lambda: len(list(server.folder.glob("here.*"))) == SLOTS, f"{SLOTS} calls to run at once")
        finally:
            (server.folder / "release").touch()
        expect([call.result().status for call in calls], [200] * SLOTS, "the calls")


def the_agents_token_is_echoed_and_runs_with_its_call(server: Server) -> None:
    """For a server that lists the features `echo` and `running`."""
    features = server.control_request("GET", "/info").json()["features"]
    with contextlib.closing(Client(server.calls)) as client:
        for token, method, action in [("a1", "GET", "request"), ("b2", "GET", "fail"), ("c3", "HEAD", "request")]:
            if "echo" in features:
                response = client.ask(method, "/", None, {**probe(action), "Fissile-Agent": token})
                expect(response.headers.get_all("Fissile-Agent"), [token], f"the token after {method} {action}")
        response = client.ask("GET", "/", None, probe("request"))
        expect(response.headers["Fissile-Agent"], None, "the token of a call that had none")
    if "running" in features:
        wait_until(lambda: server.control_request("GET", "/running").json()["calls"] == [], "no call to be running")


def proc_is_passed_to_the_agent(server: Server) -> None:
    """For a server that lists the feature `proc`, on Linux."""
    if "proc" not in server.control_request("GET", "/info").json()["features"] or not Path("/proc/self").exists():
        return
    with socket.create_server(str(server.folder / "proc.sock"), family=socket.AF_UNIX) as listener:
        listener.setblocking(False)
        expect(server.control_request("POST", "/proc").status, 200, "POST /proc")
        with listener.accept()[0] as connection, contextlib.ExitStack() as passed:
            descriptors = socket.recv_fds(connection, 1, 1)[1]
            for descriptor in descriptors:
                passed.callback(os.close, descriptor)
            expect([os.path.samestat(os.fstat(each), Path("/proc").stat()) for each in descriptors], [True], "/proc")


def idle_connections_stay_open(server: Server, seconds: float) -> None:
    """Apart from the lists below, as it has to outwait the idle timeouts that HTTP libraries come with."""
    with contextlib.closing(Client(server.calls)) as used, contextlib.closing(Client(server.control)) as unused:
        used.ask("GET", "/", None, probe("request"))
        time.sleep(seconds)
        expect(used.ask("GET", "/", None, probe("request")).status, 200, "a call")
        expect(unused.ask("GET", "/info", None, {}).status, 200, "a control request")


# These start servers of their own.


def exit_ends_running_code_and_children(subject: Subject) -> None:
    with subject.serving() as server, contextlib.closing(Client(server.calls)) as client:
        script, alive = server.folder / "hang.sh", server.folder / "alive"
        os.mkfifo(alive)
        script.write_text(f'exec > "{alive}"; echo up; exec sleep 600')
        with os.fdopen(os.open(alive, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
            client.request("GET", "/", headers=probe("shell", script))
            wait_until(pipe.read, "the child to start")
            with contextlib.suppress(OSError, http.client.HTTPException):
                server.control_request("POST", "/exit")
            wait_until(lambda: server.process.poll() is not None, "the server to end")
            wait_until(lambda: pipe.read() == b"", "the child to end")


def stale_sockets_are_replaced_and_sigterm_is_obeyed(subject: Subject) -> None:
    with subject.server() as server:
        server.kill()
        server.start()
        server.load(subject.probe, subject.entry_point)
        expect(server.call(headers=probe("request")).status, 200, "a call after a restart")
        server.process.send_signal(signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.process.wait(60)
        expect(server.process.poll(), 0, "the exit status after SIGTERM")


def a_failed_load_says_why(subject: Subject) -> None:
    with subject.server() as server:
        expect(server.call().status, 500, "a call before any function is loaded")
        response = server.specialize(server.folder / "absent", subject.entry_point)
        expect(response.status, 500, "the status")
        report = response.json()
        expect((bool(report["type"]), "absent" in report["message"]), (True, True), f"a type and the path in {report}")


def without_a_socket_folder_it_speaks_fissions_protocol(subject: Subject) -> None:
    with subject.server(on_port=True) as server:
        code = server.folder / "deployarchive"  # As Fission's fetcher leaves it: no extension.
        (shutil.copytree if subject.probe.is_dir() else shutil.copy)(subject.probe, code)
        expect(server.control_request("GET", "/healthz").status, 200, "the health check")
        server.load(code, subject.entry_point)
        expect(server.call("POST", "/exit", None, probe("request")).text, "POST /exit v", "a call")


CALL_CHECKS: list[Callable[[Server], None]] = [
    info_names_the_protocol,
    every_method_and_path_is_a_call,
    bodies_pass_unchanged,
    variables_are_set_before_the_code_loads,
    logs_appear_at_once,
    an_error_goes_to_the_log_and_not_to_the_caller,
    one_connection_outlasts_errors_heads_and_unread_bodies,
    broken_callers_harm_no_other,
    slots_run_at_once,
    the_agents_token_is_echoed_and_runs_with_its_call,
    proc_is_passed_to_the_agent,
]
LIFE_CHECKS: list[Callable[[Subject], None]] = [
    exit_ends_running_code_and_children,
    stale_sockets_are_replaced_and_sigterm_is_obeyed,
    a_failed_load_says_why,
    without_a_socket_folder_it_speaks_fissions_protocol,
]
