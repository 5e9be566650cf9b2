"""Steady calls, with a record of each. Nothing that was sent is sent again, so no failure is hidden."""

import http.client
import itertools
import json
import select
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import urlsplit

from tests.support.site import PATIENCE
from tests.support.waiting import wait_for

# Says who answered. `?sleep=` makes it take that long, and `?gate=` waits at a `Site.gate`.
ECHO = """
import os, socket, time, uuid
from flask import request

WORKER = uuid.uuid4().hex

def main():
    time.sleep(float(request.args.get("sleep", 0)))
    if "gate" in request.args:
        host, port = request.args["gate"].split(":")
        with socket.create_connection((host, int(port))) as gate:
            gate.sendall(WORKER.encode())
            gate.recv(1)
    values = {{name: os.environ.get(name) for name in ("TOKEN", "STAGE")}}
    return {{"worker": WORKER, "pod": socket.gethostname(), "version": {version!r}, **values}}
"""
NOT_CONNECTED = "not connected"


def echo(version="one"):
    return ECHO.format(version=version)


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    began: float  # by the wall clock, as the cluster's own times are
    seconds: float
    status: int  # 0 with no response
    answer: dict | str  # a 200's JSON, or what went wrong


class Traffic:
    """Half of the callers keep their connection, and the others open one for each call.

    Each calls the functions in turn. A call lasts 10 ms, so that a fault is likely to meet an open one.
    """

    def __init__(self, url, names, *, callers=4, pause=0.05, timeout=PATIENCE):
        self.calls = []
        self._address, self._names, self._pause, self._timeout = urlsplit(url).netloc, names, pause, timeout
        self._done = threading.Event()
        self._threads = [threading.Thread(target=self._keep_calling, args=(n,), daemon=True) for n in range(callers)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        try:
            self.flows()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()

    @property
    def failures(self):
        return [call for call in self.calls if call.status != 200]

    def answered(self, name, since=0):
        return [call for call in self.calls if call.name == name and call.status == 200 and call.began >= since]

    def flows(self):
        """Waits until each function has answered a few more calls."""
        now = time.time()
        wait_for(lambda: all(len(self.answered(name, now)) >= 4 for name in self._names), "answers", PATIENCE)

    def shows(self, name, field, holds, timeout=PATIENCE):
        """Waits until the function's last few answers all have a value of which this holds."""

        def have_it():
            values = [call.answer[field] for call in self.answered(name)[-8:]]
            assert all(map(holds, values)), (values, self.failures[-3:])
            return values

        wait_for(have_it, f"{name} to answer with another {field}", timeout)

    def summary(self):
        slowest = max(call.seconds for call in self.calls)
        return f"{len(self.calls):,} calls, {len(self.failures)} failed, the slowest took {slowest:.1f} s"

    def _keep_calling(self, number):
        with closing(http.client.HTTPConnection(self._address, timeout=self._timeout)) as connection:
            for name in itertools.islice(itertools.cycle(self._names), number, None):
                if self._done.wait(self._pause):
                    return
                began = time.time()
                status, answer = _call(connection, f"/{name}?sleep=0.01")
                self.calls.append(Call(name, began, time.time() - began, status, answer))
                if number % 2 or not status:
                    connection.close()


def _call(connection, target):
    # As every client's pool does, it gives up an idle connection that the server has visibly closed.
    if connection.sock and select.select([connection.sock], [], [], 0)[0]:
        connection.close()
    try:
        if not connection.sock:
            connection.connect()
    except OSError:
        return 0, NOT_CONNECTED
    try:
        connection.request("GET", target)
        with connection.getresponse() as reply:
            body = reply.read()
    except (OSError, http.client.HTTPException) as error:
        return 0, repr(error)
    return reply.status, json.loads(body) if reply.status == 200 else body.decode()
