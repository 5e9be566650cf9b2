"""The lifecycle of one local worker: its folders, its process or container, and its agent."""

import asyncio
import secrets
import signal
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from fissile.agent.call_log import STOPPED
from fissile.agent.core import EXIT_GRACE_SECONDS, RUNTIME_EXITED, Agent
from fissile.agent.files import write_values
from fissile.agent.layout import Endpoint, Layout
from fissile.agent.runtime.listeners import LISTENER
from fissile.base.aio import move_on_after
from fissile.http.sockets import Address
from fissile.kube.errors import ApiError
from fissile.model import names
from fissile.protocol.agent import SHUTDOWN_SECONDS, AgentUnreachable, RequestRejected, SpecializeRequest
from fissile.store.base import Store
from fissile.workers.base import Group, Unrunnable, Worker
from fissile.workers.local import loopback, ports, process_tree
from fissile.workers.local.containers.engine import Engine, free_port, until_listening
from fissile.workers.local.forks import CannotFork, ForkedProcess, ForkServer
from fissile.workers.local.host import Host
from fissile.workers.local.launch_spec import LaunchSpec
from fissile.workers.local.logfiles import LogFile
from fissile.workers.local.process import Launch, ProcessGroup, describe_exit
from fissile.workers.local.sandbox import bubblewrap, mounts
from fissile.workers.local.variables import MissingVariable, resolve

PROCESS_START_SECONDS = 120
CONTAINER_START_SECONDS = 600  # it may have to be pulled

Process = ProcessGroup | ForkedProcess


class _LogLinkingAgent(Agent):
    """Links the log to the function as its code arrives, as the worker may die before anything else is known of it."""

    def __init__(self, name: str, layout: Layout, log: LogFile) -> None:
        super().__init__(name, layout, lambda line: log.write(line.encode(errors="replace")))
        self._log_file = log

    async def specialize(self, request: SpecializeRequest) -> None:
        function = request["function"]
        link = self._log_file.link_to(names.label_value(function["name"]), function["uid"])
        try:
            await super().specialize(request)
        except RequestRejected:
            if link:  # it may go on to run another function
                link.unlink(missing_ok=True)
            raise


class LocalWorker:
    def __init__(
        self,
        group: Group,
        launch_spec: LaunchSpec,
        engine: Engine | None,
        host: Host,
        on_change: Callable[["LocalWorker"], None],
        fork_server: ForkServer | None = None,
    ) -> None:
        self.group, self.launch_spec = group, launch_spec
        self.name = f"{group.name}-{secrets.token_hex(4)}"
        self.address = f"local:{self.name}"
        self.log = LogFile(host.home, group.namespace, self.name)
        self.claimed = self.stopping = self.started = self.ended = False
        self.cleared = False  # it has ended, and its processes and folders are gone
        self.revisions: frozenset[str] = frozenset()
        self.labels = dict(group.labels)
        self.error = ""
        self.early_exit = ""  # how it exited, if that was before it listened. `error` then adds its last output
        self.process: Process | None = None
        self.is_forked = fork_server is not None  # until that has failed
        self._fork_server = fork_server
        self._engine, self._host = engine, host
        self._is_contained = bool(engine) or isinstance(host.sandbox, bubblewrap.Sandbox)
        self._folders = folders = fork_server.join(self.name) if fork_server else host.work_dirs.folders(self.name)
        self._has_port = bool(engine) and not launch_spec.is_fdk
        self._port = free_port() if engine and self._has_port and not engine.shares_sockets() else 0
        is_proxied = self._has_port and not self._port
        self._changed: Callable[[], None] = lambda: on_change(self)
        self._end_requested: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._shutdown: asyncio.Task[None] | None = None
        layout = Layout(
            code_dir=folders.code,
            secrets_dir=folders.secrets,
            configs_dir=folders.configs,
            staging_dir=folders.staging,
            runtime_code_dir=Path(mounts.CODE) if self._is_contained else folders.code,
            socket_dir=None if engine else folders.sockets,
            runtime_socket_dir=Path(mounts.SOCKETS) if self._is_contained else None,
            fdk_dir=folders.iofs if launch_spec.is_fdk else folders.sockets if is_proxied else None,
            upstream_port=self._port or None,
            is_other_user=bool(engine),
            api_dir=(folders.api if engine.shares_sockets() else None) if engine else folders.sockets,
            keys=host.agent_keys,
            router_tls=host.router_tls,
            find_listeners=self._find_listeners,
            find_pid=self._find_pid,
            share_code=partial(host.unpacked.install, self.name),
            prepare_command=lambda: "" if ports.can_confine() else loopback.install(folders.sockets),
        )
        self.agent: Agent = _LogLinkingAgent(self.name, layout, self.log)
        self.agent.on_change = self._changed

    @property
    def key(self) -> tuple[str, str]:
        return self.group.namespace, self.name

    @property
    def parent_pid(self) -> int:
        """Its fork server's, or 0."""
        server = self._fork_server
        return server.process.pid if self.is_forked and server and server.process else 0

    @property
    def _upstream(self) -> Address:
        """Where the node reaches a container's port. The socket has an FDK's name, by which the agent finds it."""
        return ("127.0.0.1", self._port) if self._port else str(self._folders.sockets / LISTENER)

    @property
    def ready(self) -> bool:
        agent = self.agent
        usable = self.started and agent.listening and agent.accepting and not (self.stopping or self.error)
        return usable and (agent.loaded or not self.group.autoscaling)

    @property
    def memory_limit(self) -> process_tree.MemoryLimit:
        return process_tree.MemoryLimit(self.launch_spec.memory, (self._folders.scratch, self._folders.sockets))

    def view(self) -> Worker:
        return Worker(
            namespace=self.group.namespace,
            name=self.name,
            group=self.group.name,
            version=self.group.version,
            owner_uid=self.group.owner["uid"],
            claimed=self.claimed,
            address=self.address if self.started else "",
            ready=self.ready,
            stopping=self.stopping,
            revisions=self.revisions,
            provisioned=self.labels.get(names.PROVISIONED) == "true",
            error=self.error,
        )

    def end(self, error: str = "") -> None:
        """Kills it at once, even with calls open."""
        if not self._end_requested.done() and not self.ended:
            self.error = self.error or error
            self._end_requested.set_result(None)

    async def drain_and_end(self) -> None:
        async with move_on_after(self.launch_spec.grace_seconds):
            await self.agent.drain()
        self.shut_down()

    def shut_down(self) -> None:
        """Sends SIGTERM to a runtime that has code, and kills what is left once it has exited or had its time."""
        if not (self.process and self.agent.has_code) or self.ended or self._end_requested.done():
            self.end()
        elif self._shutdown is None:
            self._shutdown = asyncio.create_task(self._terminate(self.process), name=f"shutdown of {self.name}")
            self._shutdown.add_done_callback(lambda _: self.end())

    async def run(self, store: Store | None) -> None:
        """Runs it until it ends. Returns, or is cancelled, with nothing of the worker left but its log."""
        try:
            self._folders.create()
            self._write_mounts()
            variables = await resolve(self.launch_spec.container, store, *self.key)
            self.process = await self._fork(self._fork_server, variables) if self._fork_server else None
            if not self.process and not self._end_requested.done():
                self.is_forked = False
                self.process = ProcessGroup(await self._launch(variables), self.log)
            if self.process:
                await self._watch(self.process)
        except (OSError, MissingVariable, ApiError, Unrunnable) as error:
            self.error = f"the runtime cannot be started: {error}"
        finally:
            self.ended = True
            if self._shutdown:
                self._shutdown.cancel()
            self.agent.runtime_ended(self.error or STOPPED)
            self._changed()
            try:
                await self._clean_up()
            finally:
                if self._fork_server:
                    self._fork_server.leave(self.name)

    def _write_mounts(self) -> None:
        for mount in self.group.template.mounts:
            root = self._folders.secrets if mount["kind"] == "secret" else self._folders.configs
            write_values(root, self.group.namespace, {f"/{mount['folder']}": mount["files"]})

    async def _fork(self, server: ForkServer, variables: dict[str, str]) -> ForkedProcess | None:
        if not server.is_ready:
            prepared = asyncio.create_task(server.prepared(), name=f"wait for {server.name}")
            try:
                await asyncio.wait([prepared, self._end_requested], return_when=asyncio.FIRST_COMPLETED)
            finally:
                prepared.cancel()
        with suppress(CannotFork):
            return None if self._end_requested.done() else await server.fork(self._folders, variables, self.log)
        return None

    async def _launch(self, variables: dict[str, str]) -> Launch:
        spec, folders = self.launch_spec, self._folders
        if self._engine:
            return await asyncio.to_thread(self._engine.launch, spec, folders, variables, self._port, {})
        command = self._host.commands[spec.builtin or ""]
        return await asyncio.to_thread(self._host.launch, command, spec, folders, variables, {})

    async def _watch(self, process: Process) -> None:
        starting = asyncio.create_task(self._await_listening(), name=f"start of {self.name}")
        try:
            await asyncio.wait([process.exited, self._end_requested], return_when=asyncio.FIRST_COMPLETED)
        finally:
            starting.cancel()
        if self._shutdown:
            # A command's whole group is signalled, which ends a sandbox's outer process before the server.
            await asyncio.wait([self._end_requested])
        elif not self._end_requested.done():
            self.error = await self._cause_of_exit(process)

    async def _terminate(self, process: Process) -> None:
        if any(load.get("reason") == RUNTIME_EXITED for load in (await self.agent.state())["loads"]):
            # It has closed its sockets, and the log should have the status that it is about to exit with.
            if (await asyncio.wait([process.exited], timeout=2 * EXIT_GRACE_SECONDS))[0]:
                self.error = await self._cause_of_exit(process)
            return
        if self._engine and not await asyncio.to_thread(self._engine.handles_sigterm, self._folders):
            return
        # An engine's client passes signals on, and bubblewrap does not.
        is_sandboxed = self._is_contained and not self._engine
        with suppress(psutil.Error):
            if isinstance(process, ForkedProcess):
                server = await asyncio.to_thread(process.server)
            else:
                server = await asyncio.to_thread(process_tree.server_of, process.pid, is_sandboxed=is_sandboxed)
            if server is None or process.exited.done():
                return
            server.terminate()
            async with move_on_after(SHUTDOWN_SECONDS):
                while server.is_running() and server.status() != psutil.STATUS_ZOMBIE:
                    await asyncio.sleep(0.01)
                return
            self.agent.call_log.note(f"the runtime was killed, as it still ran {SHUTDOWN_SECONDS} s after SIGTERM")

    async def _find_listeners(self) -> Collection[Endpoint]:
        return await asyncio.to_thread(ports.confined_listeners, self.process.pid) if self.process else ()

    async def _find_pid(self) -> int:
        if self._engine:
            return await asyncio.to_thread(self._engine.pid_of, self._folders)
        return self.process.pid if self.process else 0

    async def _await_listening(self) -> None:
        seconds = CONTAINER_START_SECONDS if self._engine else PROCESS_START_SECONDS
        try:
            async with asyncio.timeout(seconds):
                await self._listening()
        except TimeoutError:
            where = f" on port {self.launch_spec.port}" if self._has_port else ""
            self.end(f"the runtime did not listen{where} within {seconds} s")
        except AgentUnreachable:
            return
        else:
            self.started = True
            self._changed()

    async def _listening(self) -> None:
        if self._port:
            await until_listening(self._port)
        await self.agent.ready()

    async def _cause_of_exit(self, process: Process) -> str:
        if self._engine and self.launch_spec.memory:
            if await asyncio.to_thread(self._engine.ran_out_of_memory, self._folders):
                return out_of_memory(self.launch_spec)
            # podman does not always notice that it was the kernel's doing.
            if process.exited.result() == 128 + signal.SIGKILL:
                return f"the runtime was ended by SIGKILL; most likely {out_of_memory(self.launch_spec)}"
        cause = f"the runtime {describe_exit(process.exited.result(), wrapped=self._is_contained)}"
        if self.started:
            return cause
        await process.close()
        self.early_exit = cause
        return f"{cause} before it listened: {self.log.tail(5).strip()[-1000:] or 'it wrote nothing'}"

    async def _clean_up(self) -> None:
        if self.process:
            await self.process.close()
        # Only now, or the notices of broken calls could come before the function's last lines.
        self.agent.call_log.runtime_exited(self.error or STOPPED)
        if self.error:
            self.log.write(f"fissile: {self.error}\n".encode(errors="replace"))
        # A sandbox or a container takes all its processes with it.
        if self.process and not self._is_contained:
            await asyncio.to_thread(process_tree.kill_orphans, self._folders.root)
        await asyncio.to_thread(self._folders.delete)
        await self._host.unpacked.release(self.name)
        if self._engine:
            await asyncio.to_thread(self._engine.delete_files, self._folders)


def out_of_memory(launch_spec: LaunchSpec) -> str:
    limit = launch_spec.container["resources"]["limits"]["memory"]
    return f"the runtime ran out of memory: it used more than its limit of {limit}; raise the limit or use less"
