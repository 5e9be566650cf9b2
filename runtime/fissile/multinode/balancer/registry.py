"""Runner discovery by DNS: the runners behind a list of names, and their workers as a router's WorkerDirectory."""

import asyncio
import logging
import socket
from collections.abc import Callable, Sequence
from typing import NoReturn

from fissile.base.metrics import Metric, render
from fissile.base.tasks import Background, run_together
from fissile.http.proxy.calls import WorkerLink
from fissile.model.schema.fields import Key
from fissile.multinode.balancer.client import RunnerClient, RunnerClientConfig
from fissile.multinode.protocol import RunnerStatus
from fissile.workers.base import Worker, WorkerFeed

log = logging.getLogger(__name__)

RESOLVE_SECONDS = 2.0
MAX_ADDRESSES = 256  # of one name

RUNNER_UP = Metric("fissile_runner_up", "gauge", "1 if this load balancer sends calls to the runner.", ("runner",))


class RunnerRegistry(WorkerFeed):
    def __init__(self, names: Sequence[tuple[str, int]], config: RunnerClientConfig) -> None:
        super().__init__()
        self.links: dict[str, WorkerLink] = {}  # by address
        self.runners: dict[str, tuple[RunnerClient, RunnerStatus]] = {}  # those that are up, by their id
        self.on_status: Callable[[RunnerStatus | None, RunnerStatus | None], None] = lambda old, new: None
        self._names, self._config = names, config
        self._clients: dict[RunnerClient, asyncio.Task[object]] = {}
        self._workers_of: dict[str, dict[Key, Worker]] = {}
        self._background = Background()
        self._joined = asyncio.Event()

    async def run(self) -> NoReturn:
        followers = {f"resolve {host}:{port}": self._follow(host, port) for host, port in self._names}
        await run_together({"runners": self._background.run(), **followers})

    async def synced(self) -> None:
        """A balancer is of no use before its first runner."""
        await self._joined.wait()

    def statuses(self) -> dict[str, RunnerStatus]:
        return {runner: status for runner, (_, status) in self.runners.items()}

    async def ask(self, query: bytes) -> list[bytes]:
        """The results of the runners that are up, and that reply in time."""
        return list(filter(None, await asyncio.gather(*(client.ask(query) for client, _ in self.runners.values()))))

    def metrics(self) -> str:
        return render({RUNNER_UP: {(each.address,): each.status is not None for each in self._clients}})

    async def _follow(self, name: str, port: int) -> NoReturn:
        """A name that cannot be looked up keeps its addresses, whose runners are health-checked as ever."""
        clients: dict[str, RunnerClient] = {}
        failing = was_cut = False
        while True:
            try:
                found = await asyncio.to_thread(socket.getaddrinfo, name, port, type=socket.SOCK_STREAM)
            except OSError as error:
                if not failing:
                    log.warning("cannot look a runner's name up", extra={"runner": name, "error": str(error)})
                failing = True
            else:
                addresses = sorted({str(entry[4][0]) for entry in found})
                hosts, is_cut = addresses[:MAX_ADDRESSES], len(addresses) > MAX_ADDRESSES
                if is_cut and not was_cut:
                    log.warning("a runner's name has too many addresses", extra={"runner": name, "used": len(hosts)})
                failing, was_cut = False, is_cut
                for host in clients.keys() - hosts:
                    self._clients.pop(clients.pop(host)).cancel()
                for host in hosts - clients.keys():
                    clients[host] = client = RunnerClient(name, host, port, self._config, self._reconcile)
                    self._clients[client] = self._background.spawn(f"runner {client.address}", client.run())
            await asyncio.sleep(RESOLVE_SECONDS)

    def _reconcile(self) -> None:
        """One runner may listen at several addresses, and counts once."""
        present: dict[str, tuple[RunnerClient, RunnerStatus]] = {}
        in_use = {runner: client for runner, (client, _) in self.runners.items()}
        for client in self._clients:
            if (status := client.status) and (status.runner not in present or in_use.get(status.runner) is client):
                present[status.runner] = client, status
        for runner, client in in_use.items():
            if runner not in present or present[runner][0] is not client:
                self._set(runner, None)
        for runner, entry in present.items():
            if runner not in self.runners or self.runners[runner][1].version != entry[1].version:
                self._set(runner, entry)
                self._joined.set()

    def _set(self, runner: str, entry: tuple[RunnerClient, RunnerStatus] | None) -> None:
        old, before = self.runners.pop(runner, None), self._workers_of.pop(runner, {})
        after = _workers_in(*entry) if entry else {}
        for key in before.keys() - after.keys():
            self._publish(key, None)
            del self.links[before[key].address]
        if entry:
            self.runners[runner], self._workers_of[runner] = entry, after
            for key, worker in after.items():
                if key not in before:
                    self.links[worker.address] = entry[0].link(worker.name)
                self._publish(key, worker)
        self.on_status(old[1] if old else None, entry[1] if entry else None)


def _workers_in(client: RunnerClient, status: RunnerStatus) -> dict[Key, Worker]:
    revisions: dict[Key, set[str]] = {}
    for state in status.functions.values():
        for endpoint in state.endpoints:
            revisions.setdefault((state.key[0], endpoint.worker), set()).add(endpoint.revision)
    return {
        (namespace, name): Worker(
            namespace=namespace,
            name=name,
            group="",
            version="",
            owner_uid="",
            claimed=True,
            address=client.address_of(name),
            ready=True,
            revisions=frozenset(held),
        )
        for (namespace, name), held in revisions.items()
    }
