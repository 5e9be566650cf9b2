"""A running platform, embedded or on a cluster, as its users see it: an API and a router."""

import base64
import itertools
import secrets
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pytest

from fissile.model import names
from fissile.model.kinds import ENVIRONMENT, FUNCTION, HTTP_TRIGGER, PACKAGE, POD, SECRET
from fissile.model.resources.revision import revision_of
from tests.support.waiting import wait_for

PATIENCE = 90

# Says which worker ran it. With `?gate=` it first waits there until the test lets it go.
PROBE = """
import os, pathlib, socket, threading, uuid
from flask import request

WORKER = uuid.uuid4().hex
VERSION = {version!r}

def main():
    if "gate" in request.args:
        host, port = request.args["gate"].split(":")
        with socket.create_connection((host, int(port))) as gate:
            gate.sendall(WORKER.encode())
            gate.recv(1)
    if "crash" in request.args:
        os._exit(3)
    if "hoard" in request.args:
        hoard = []
        for _ in range(60):
            hoard.append(b"x" * 10_000_000)
        threading.Event().wait(20)
    files = {{}}
    for root in (os.environ.get("FISSILE_SECRETS_DIR", "/secrets"), os.environ.get("FISSILE_CONFIGS_DIR", "/configs")):
        files |= {{str(path.relative_to(root)): path.read_text() for path in pathlib.Path(root).glob("*/*/*")}}
    return {{"worker": WORKER, "version": VERSION, "files": files, "variables": AT_IMPORT}}

AT_IMPORT = dict(os.environ)
"""


def probe(version="one"):
    return PROBE.format(version=version)


def encoded(text):
    return base64.b64encode(text.encode() if isinstance(text, str) else text).decode()


class Site:
    """`api` is a `fissile.client.api.Api`. `host` is where workers reach a server of the test's."""

    def __init__(self, api, routers, host="127.0.0.1", namespace="default"):
        self.api, self.routers, self.host, self.namespace = api, routers, host, namespace
        self.http = httpx.Client(timeout=PATIENCE, trust_env=False, limits=httpx.Limits(max_connections=None))
        self.made = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        for kind, name in reversed(self.made):
            self.api.delete(kind, self.namespace, name)

    def create(self, kind, name, metadata=None, **body):
        self.made.append((kind, name))
        return self.api.create(kind, kind.manifest(self.namespace, name, metadata, **body))

    def patch(self, kind, name, **change):
        return self.api.patch(kind, self.namespace, name, change)

    def read(self, kind, name):
        return self.api.read(kind, self.namespace, name)

    def environment(self, metadata=None, **spec):
        name = f"env-{secrets.token_hex(3)}"
        defaults = {"version": 3, "runtime": {"image": "builtin:python"}, "poolsize": 1}
        self.create(ENVIRONMENT, name, metadata, spec=defaults | spec)
        return name

    def secret(self, name, **values):
        self.create(SECRET, name, data={key: encoded(value) for key, value in values.items()})
        return {"namespace": self.namespace, "name": name}

    def deploy(self, environment, code=None, *, strategy=None, wait=True, name=None, path=None, archive=None, **spec):
        """A Package, a Function and the route `/<name>`. A container function has no `environment`."""
        name = name or f"fn-{secrets.token_hex(3)}"
        reference = {"namespace": "", "name": environment or ""}
        if environment:
            archive = archive or {"type": "literal", "literal": encoded(code or probe())}
            self.create(PACKAGE, name, spec={"environment": reference, "deployment": archive})
        defaults = {
            "environment": reference,
            "package": {"packageref": {"name": name if environment else ""}},
            "InvokeStrategy": {"ExecutionStrategy": strategy or {}},
        }
        self.create(FUNCTION, name, spec=defaults | spec)
        route = {"relativeurl": f"/{path or name}", "methods": ["GET"], "functionref": {"type": "name", "name": name}}
        self.create(HTTP_TRIGGER, name, spec=route)
        self.until(lambda: self.holds(name, "Ready", kind=HTTP_TRIGGER), f"the route of {name}")
        if wait:
            self.loaded(name)
        return name

    def set_code(self, name, code):
        self.patch(PACKAGE, name, spec={"deployment": {"literal": encoded(code)}})

    def status(self, name):
        return self.read(FUNCTION, name).status

    def latest(self, name):
        function = self.read(FUNCTION, name)
        parts = self.read(ENVIRONMENT, function.spec.environment.name), self.read(PACKAGE, name)
        return revision_of(function, *parts).name

    def loaded(self, name):
        latest = self.latest(name)

        def has_loaded():
            status = self.status(name)
            assert status.loaded_revision == latest, status.conditions
            return latest

        return self.until(has_loaded, f"{name} to load")

    def holds(self, name, condition, status="True", reason=None, kind=FUNCTION):
        found = self.read(kind, name).status.condition(condition)
        assert found, f"no condition {condition}"
        assert (found.status, found.reason) == (status, reason or found.reason), found
        return found

    def reports(self, name, condition, status, reason=None, kind=FUNCTION):
        return self.until(lambda: self.holds(name, condition, status, reason, kind), f"{condition}={status} on {name}")

    def workers(self, name=None, labels=None):
        pods = self.api.list(POD, self.namespace, labels or {names.FUNCTION_NAME: name})
        live = (pod["metadata"] for pod in pods if "deletionTimestamp" not in pod["metadata"])
        return {one["name"] for one in live if "fissile.dev/crashed" not in one.get("labels", {})}

    def idle_out(self, name):
        """Waits until a warm function is cold. A worker is listed a moment after it loads, so one is awaited first."""
        self.until(lambda: self.get(name).is_success and self.workers(name), "its worker to be listed")
        self.until(lambda: not self.workers(name), "its workers to stop")

    def spares(self, environment):
        return self.workers(labels={names.ENVIRONMENT_NAME: environment, names.MANAGED: "true"})

    def until(self, condition, what="the condition", timeout=PATIENCE):
        return wait_for(condition, what, timeout)

    def get(self, name, router=0, **query):
        return self.http.get(f"{self.routers[router % len(self.routers)]}/{name}", params=query)

    def call(self, name, router=0, **query):
        reply = self.get(name, router, **query)
        assert reply.status_code == 200, (reply.status_code, reply.text)
        return reply.json()

    @contextmanager
    def gate(self):
        with socket.create_server((self.host, 0)) as listener, ThreadPoolExecutor(64) as threads:
            gate = Gate(self, listener, threads)
            try:
                yield gate
            finally:
                gate.open()

    @contextmanager
    def steady_calls(self, name):
        """Calls without a pause, through each router in turn. Yields the answers so far; none may fail."""
        answers, done = [], threading.Event()

        def keep_calling():
            for router in itertools.count():
                if done.is_set():
                    return
                answers.append(self.call(name, router))
                done.wait(0.01)

        with ThreadPoolExecutor(1) as thread:
            calling = thread.submit(keep_calling)
            try:
                self.until(lambda: answers or calling.done(), "a first answer")
                yield answers
            finally:
                done.set()
                calling.result()


class Gate:
    """Holds calls inside the function, and sees when the code that waits there has been ended."""

    def __init__(self, site, listener, threads):
        self._site, self._listener, self._threads = site, listener, threads
        self._held = []
        self.address = listener.getsockname()
        listener.setblocking(False)

    def send(self, name, count=1, router=None):
        """Futures of the replies. With no `router` the calls are spread over all."""
        address = "{}:{}".format(*self._listener.getsockname())
        routers = range(count) if router is None else [router] * count
        return [self._threads.submit(self._site.get, name, each, gate=address) for each in routers]

    def holding(self):
        """The worker of each call that waits here now."""
        with suppress(BlockingIOError):
            while True:
                connection, _ = self._listener.accept()
                connection.settimeout(PATIENCE)
                self._held.append((connection, connection.recv(32, socket.MSG_WAITALL).decode()))
                connection.setblocking(False)
        return [worker for connection, worker in self._held if _is_open(connection)]

    def wait_for(self, count):
        self._site.until(lambda: len(self.holding()) == count, f"{count} calls at the gate")
        return self.holding()

    def release(self, index=None):
        """Lets go of one call by its place in order of arrival, or of all that are here now."""
        for connection, _ in self._held if index is None else [self._held[index]]:
            connection.close()

    def let_through(self):
        """Lets go of all that have come, and gives their workers."""
        held = self.holding()
        self.release()
        return held

    def drain(self, replies):
        """Lets each call through as it comes. Returns the replies, and the most calls that were here at once."""
        most = 0

        def all_answered():
            nonlocal most
            most = max(most, len(self.let_through()))
            return all(reply.done() for reply in replies)

        self._site.until(all_answered, "the calls to end")
        return [reply.result() for reply in replies], most

    def open(self):
        self.holding()
        self.release()
        self._listener.close()


def _is_open(connection):
    try:
        return connection.recv(1, socket.MSG_PEEK) != b""
    except BlockingIOError:
        return True
    except OSError:
        return False


@pytest.fixture
def site(node):
    with Site(node.api, [node.url]) as site:
        yield site
