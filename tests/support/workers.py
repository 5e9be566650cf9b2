"""Drives a Workers implementation as the executor and a router would."""

import base64
import itertools
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

from fissile.base.tasks import running
from fissile.http.client import fetch
from fissile.http.server.listener import Server
from fissile.protocol.agent import AgentUnreachable
from fissile.store.sqlite import SqliteStore
from fissile.workers.base import Group, Template
from fissile.workers.local.workers import LocalWorkers
from tests.support.waiting import eventually

PYTHON = Template(container_name="python", image="builtin:python")
OWNER = {"apiVersion": "fission.io/v1", "kind": "Environment", "name": "python", "uid": "0000-1111"}

# Answers with the value of the expression in the request's body, so that a test can look around inside a worker.
EVALUATOR = """
import json, os, subprocess, sys, time
from pathlib import Path
from flask import request

def main():
    try:
        return json.dumps(eval(request.get_data()))
    except OSError as error:
        return json.dumps(type(error).__name__)
"""


def order(revision="hello-1", code=EVALUATOR, **changes):
    return {
        "revision": revision,
        "function": {"name": "hello", "namespace": "default", "uid": f"uid-{revision}", "resourceVersion": "1"},
        "code": {"literal": base64.b64encode(code.encode()).decode()},
        "entry_point": "",
        "interface_version": 2,
        "keep_archive": False,
        "shared": False,
        "secrets": {},
        "configmaps": {},
        "variables": {},
        "inputs_digest": "",
        "slots": 0,
        "once_only": False,
        "call_timeout": 100,
        "load_timeout": 100,
    } | changes


@dataclass
class Site:
    """`link(worker)` gives a router's WorkerLink."""

    workers: object
    namespace: str
    owner: dict
    link: object
    patience: float = 60
    _numbers: object = field(default_factory=itertools.count)

    def group(self, size=1, template=PYTHON, **changes):
        name = f"group-{next(self._numbers)}"
        group = Group(namespace=self.namespace, name=name, owner=self.owner, template=template, version="v1", size=size)
        return replace(group, **changes)

    async def until(self, probe, what="the condition"):
        return await eventually(probe, what, self.patience)

    def members(self, group):
        return [one for one in self.workers.all() if one.group == group.name and not (one.claimed or one.stopping)]

    def latest(self, worker):
        return next((one for one in self.workers.all() if one.key == worker.key), None)

    def state(self, group):
        return next((state for state in self.workers.groups() if state.name == group.name), None)

    async def filled(self, group, count=1, having=lambda worker: worker.ready):
        """Waits for the group to have exactly that many workers, all of its present version."""

        def probe():
            members = self.members(group)
            assert len(members) == count, (members, self.state(group))
            assert all(having(worker) and worker.version == group.version for worker in members), members
            return [members]

        return (await self.until(probe, f"{count} workers"))[0]

    async def specialize(self, worker, order):
        async def attempt():
            try:
                await self.workers.agent(worker).specialize(order)
            except AgentUnreachable as error:
                raise AssertionError(error) from None
            return True

        await self.until(attempt, "the agent to take its order")

    async def serving(self, group, labels=None, **changes):
        """A worker claimed from the group, which runs EVALUATOR."""
        await self.workers.ensure(group)
        worker = await self.until(lambda: next((one for one in self.members(group) if one.ready), None), "a worker")
        await self.specialize(worker, order(**changes))
        await self.workers.assign(worker, ["hello-1"], claim=True, labels=labels)
        return await self.until(lambda: (now := self.latest(worker)).claimed and now, "the claim")

    async def call(self, worker, body="", revision="hello-1", target=b"/"):
        """The status and the body. 502 stands for a worker that died, and 503 for a refusal."""
        link = self.link(worker)

        def handle(request):
            call = SimpleNamespace(request=request, revision=revision, target=target, fields=b"", timeout=100)
            call.streaming = None
            call.on_refused = lambda refusal: request.respond(503, refusal.encode())
            call.on_response = lambda _response: None
            call.on_end = lambda outcome: outcome in ("timeout", "died") and request.respond(502, outcome.encode())
            if refusal := link.send(call):
                call.on_refused(refusal)

        server = Server(handle)
        try:
            address = "127.0.0.1", await server.listen("127.0.0.1", 0)
            return await fetch(address, b"POST" if body else b"GET", b"/", body.encode())
        finally:
            server.close()
            link.disconnect()

    async def evaluate(self, worker, expression):
        status, body = await self.call(worker, expression)
        assert status == 200, body
        return json.loads(body)


@asynccontextmanager
async def local_site(home, kind=LocalWorkers, **options):
    home.mkdir(parents=True, exist_ok=True)
    async with SqliteStore(home / "store.db") as store:
        workers = kind(home, store, **options)
        async with running({"workers": workers.run()}):
            await workers.synced()
            site = Site(workers, "default", OWNER, lambda worker: workers.agents[worker.address])
            site.store = store
            yield site
