"""The agent of one worker, which loads code and admits calls: an AgentControl, and a WorkerLink.

Invariants:
- A call is admitted only to a serving load of the revision that it names, and only while a slot is free.
- A load is never replaced or forgotten, so a worker is specialized once (once per function, if it is shared).
- Loads belong to one life of the runtime. When that ends, they all end.
- A preloaded worker takes only the request that it was preloaded with, in that same life of the runtime.
- After a timeout, or once the runtime is unfit for calls, every load drains and then the runtime is made to exit.
"""

import asyncio
import contextlib
import logging
import math
import re
from collections.abc import Callable
from pathlib import Path

from fissile.agent import files, state_file
from fissile.agent.api import ApiProxy
from fissile.agent.call_log import CallLog
from fissile.agent.guard import names_specialize
from fissile.agent.layout import Layout
from fissile.agent.load import LoadConfig, LoadedRevision, can_join
from fissile.agent.preload import PausedLoad, begin_paused
from fissile.agent.runtime.server import UNKNOWN_WORK, Runtime, find_runtime
from fissile.agent.usage import Gauge
from fissile.base.aio import Signal, move_on_after
from fissile.base.tasks import Background
from fissile.http.client import NoReply
from fissile.http.heads import PLAIN_TEXT, Response
from fissile.http.proxy.calls import Call, Refusal
from fissile.protocol.agent import (
    PROTOCOL,
    AgentState,
    AgentUnreachable,
    LoadFailed,
    Paused,
    RequestRejected,
    SpecializeRequest,
    Usage,
    failure,
)

log = logging.getLogger(__name__)

RUNTIME_EXITED = "the runtime exited"
EXIT_GRACE_SECONDS = 1
"""After a runtime exits: how long its last responses, and its exit status, may take to arrive."""
_FORWARDED_HOST = re.compile(rb"(?:^|\n)x-forwarded-host: *([^\r]+)", re.IGNORECASE)


class Agent:
    def __init__(self, name: str, layout: Layout, write_log: Callable[[str], object] = lambda _line: None) -> None:
        """`write_log` adds a line to the function's log."""
        self.name = name
        self.layout = layout
        self.call_log = CallLog(write_log)
        self.on_change: Callable[[], None] = lambda: None
        """Called when a load changes phase, and when the runtime comes or goes."""
        self._loads: dict[str, LoadedRevision] = {}
        self._loading: dict[str, asyncio.Task[LoadFailed | None]] = {}
        self._runtime: Runtime | None = None
        self._preloaded: PausedLoad | None = None
        self._preloading_began = False
        self._host_field = b""
        self._guards_paths = self._must_exit = self._draining = self._is_marked_for_restart = self._crashed = False
        self._exit_reason = ""
        self._is_exiting = False
        self._changed = Signal()
        self._finding = asyncio.Lock()
        self._background = Background()
        self._watching: asyncio.Task[object] | None = None
        self._port_lock = contextlib.ExitStack()
        self._gauge = Gauge(layout)
        self._api = ApiProxy(name, layout, self._loads.values)

    @property
    def accepting(self) -> bool:
        if self._draining or self._exit_reason or (self._preloading_began and self._runtime is None):
            return False
        return not self._loads or any(load.is_live for load in self._loads.values())

    @property
    def listening(self) -> bool:
        return self._runtime is not None

    @property
    def loaded(self) -> bool:
        return any(load.phase == "serving" for load in self._loads.values())

    @property
    def calls(self) -> int:
        return sum(load.calls for load in self._loads.values())

    @property
    def has_code(self) -> bool:
        return bool(self._loads)

    @property
    def is_busy(self) -> bool:
        """Whether a call is open, or a load that is draining still has background work."""
        return any(load.calls or load.phase == "draining" for load in self._loads.values())

    async def ready(self) -> None:
        """Returns when the runtime listens. Raises AgentUnreachable once `runtime_ended` has been called."""
        async with self._finding:
            while self._runtime is None:
                if self._exit_reason:
                    raise AgentUnreachable(self._exit_reason)
                runtime = await find_runtime(self.layout, timeout=EXIT_GRACE_SECONDS / 2)
                if runtime is not None:
                    await self._gauge.attach(runtime)
                if runtime is not None and not self._exit_reason:
                    self._adopt(runtime)

    async def resume(self) -> None:
        """Takes back the loads that an earlier run of this agent left in `state_dir`."""
        saved = state_file.load(self.layout.state_dir) if self.layout.state_dir else []
        runtime = await find_runtime(self.layout, timeout=0) if saved else None
        if saved and runtime is None and (endpoint := saved[0].endpoint):
            from fissile.agent.runtime.command import CommandRuntime

            runtime = CommandRuntime((endpoint[0], endpoint[1]), self.layout)
        if runtime is not None:
            await self._gauge.attach(runtime)
        is_idle = runtime is None or await runtime.is_idle()
        loads = [self._add_load(one.config) for one in saved]
        if runtime is not None:
            self._adopt(runtime)
        for load, one in zip(loads, saved, strict=True):
            if one.phase != "serving":
                load.drain(one.reason or "the agent restarted while the code was loading")
            elif runtime is None or runtime.identity != one.runtime_identity:
                load.drain(RUNTIME_EXITED)
            else:
                with contextlib.suppress(OSError):  # the function may have taken its place
                    self._api.open(one.config)
                self._serve(load, runtime)
        if not is_idle:  # Its slots are taken by calls that this agent knows nothing of.
            self._mark_for_restart("the agent restarted while a call's code was running")

    def send(self, call: Call) -> Refusal | None:
        load = self._loads.get(call.revision)
        if load is None:
            return "gone"
        if load.phase != "serving" or (pool := load.pool) is None:
            return "busy" if load.phase == "loading" else "gone"
        if len(pool.busy) >= pool.capacity:
            return "busy"
        if self._guards_paths and names_specialize(call.target):
            asyncio.get_running_loop().call_soon(_forbid, call)
            return None
        config, host_field = load.config, self._host_field
        if config.preserves_host and (forwarded := _FORWARDED_HOST.search(call.fields)):
            host_field = b"Host: %b\r\n" % forwarded[1]
        pool.send(call, host_field, config.call_timeout)
        if config.once_only:
            load.drain("its one call was taken")
        return None

    def disconnect(self) -> None:
        """A router in this process holds nothing to let go of."""

    async def specialize(self, request: SpecializeRequest) -> None:
        config = LoadConfig.of(request)
        deadline = asyncio.get_running_loop().time() + request["load_timeout"]
        if self._runtime is None and self.accepting:
            try:
                async with asyncio.timeout_at(deadline):
                    await self.ready()
            except TimeoutError:
                message = f"the runtime did not listen within {request['load_timeout']:g} s; check its port and its log"
                raise failure("Timeout", message) from None
            except AgentUnreachable as error:
                raise failure("RuntimeExited", str(error)) from None
        if config.revision not in self._loads:
            runtime = self._check_can_load(request, config)
            work = self._load(self._add_load(config), request, runtime, deadline, self._preloaded)
            self._loading[config.revision] = asyncio.create_task(work, name=f"load on {self.name}")
        load = self._loads[config.revision]
        if load.config.inputs_digest != config.inputs_digest:
            raise RequestRejected("occupied")
        # Shielded, so that a sender who gives up leaves the worker in a known state.
        if (loading := self._loading.get(config.revision)) and (failed := await asyncio.shield(loading)):
            raise LoadFailed(failed.error)
        if load.pool is None:
            raise failure("Interrupted", load.reason)

    async def preload(self, request: SpecializeRequest) -> Paused:
        runtime = self._runtime
        if runtime is None or "pause" not in runtime.features or self._loads or self._preloading_began:
            raise RequestRejected("occupied")
        _check_features(request, runtime)
        self._preloading_began = True
        try:
            async with asyncio.timeout(request["load_timeout"]):
                paused, preloaded = await begin_paused(self._with_api(request), self.layout, runtime)
        except TimeoutError:
            raise failure("Timeout", f"the libraries did not load within {request['load_timeout']:g} s") from None
        except NoReply as error:
            raise await self._explain_no_reply(error) from None
        except (TypeError, ValueError) as error:
            raise failure(type(error).__name__, str(error)) from None
        self._preloaded = preloaded if self._runtime is runtime and not paused["unfit"] else None
        return paused

    async def state(self) -> AgentState:
        state: AgentState = {"protocol": PROTOCOL, "loads": [load.report() for load in self._loads.values()]}
        if self._crashed:
            state["crashed"] = True
        if self._is_exiting:
            state["exiting"] = True
        return state

    async def usage(self) -> Usage | None:
        return await self._gauge.read()

    async def retire(self, revision: str, if_idle_for: float = 0) -> AgentState:
        if load := self._loads.get(revision):
            await load.retire(if_idle_for)
        return await self.state()

    async def drain(self, background_seconds: float = math.inf) -> None:
        """Admits nothing more, and returns when no call is open, and background work has ended or had that long."""
        self._draining = True
        self._drain_all("the worker is stopping", background_seconds)
        await self.until(lambda: not self.is_busy)

    def runtime_ended(self, reason: str) -> None:
        """The process is gone for good. This also frees all that the agent holds.

        The caller gives `call_log` the cause, once the runtime's last output is in the log.
        """
        self._exit_reason = reason or RUNTIME_EXITED
        for load in self._loads.values():
            if load.reason == RUNTIME_EXITED:
                load.reason = self._exit_reason
        self._background.cancel()
        self._port_lock.close()
        self._gauge.close()
        self._api.close()
        self.call_log.runtime_exited()
        self._lose_runtime(self._exit_reason)

    async def until(self, condition: Callable[[], object]) -> None:
        """Tests `condition` at each change that `on_change` reports."""
        await self._changed.wait_for(condition)

    def _adopt(self, runtime: Runtime) -> None:
        self._runtime, self._host_field = runtime, runtime.host_field
        self._watching = self._background.spawn(f"watch the runtime of {self.name}", self._watch(runtime))
        self._notify_change()

    async def _watch(self, runtime: Runtime) -> None:
        await runtime.until_exited()
        was_serving = self.loaded
        self._crashed |= bool(self._loads) and (self._is_exiting or not self._is_marked_for_restart)
        if self._loads:
            self.call_log.runtime_exited()
        self._lose_runtime(RUNTIME_EXITED)
        if was_serving and runtime.endpoint:  # A command may have closed its port, and live on.
            await asyncio.sleep(2 * EXIT_GRACE_SECONDS)
            await runtime.exit()

    def _lose_runtime(self, reason: str) -> None:
        self._runtime, self._preloaded, self._must_exit, self._is_exiting = None, None, False, False
        self._drain_all(reason, 0)
        for load in self._loads.values():
            if load.pool is not None:
                load.pool.stop_waiting()
                if load.calls:  # A child that it left behind may be holding their sockets open.
                    asyncio.get_running_loop().call_later(EXIT_GRACE_SECONDS, load.pool.fail_all)
        self._notify_change()

    def _check_can_load(self, request: SpecializeRequest, config: LoadConfig) -> Runtime:
        runtime, loaded = self._runtime, [load.config for load in self._loads.values()]
        if runtime is None or not self.accepting or not can_join(config, loaded):
            raise RequestRejected("occupied")
        is_preloaded = self._preloaded is not None and self._preloaded.is_for(request)
        if ("preloaded" in request or self._preloading_began) and not is_preloaded:
            raise RequestRejected("occupied")
        if loaded and not runtime.can_share(config.interface_version):
            raise RequestRejected("occupied")
        _check_features(request, runtime)
        if request["variables"] and config.interface_version and "variables" not in runtime.features:
            raise RequestRejected("variables")
        return runtime

    def _add_load(self, config: LoadConfig) -> LoadedRevision:
        load = LoadedRevision(config, self._notify_change, self._mark_for_restart, self.call_log)
        self._loads[config.revision] = load
        return load

    async def _load(
        self,
        load: LoadedRevision,
        request: SpecializeRequest,
        runtime: Runtime,
        deadline: float,
        preloaded: PausedLoad | None,
    ) -> LoadFailed | None:
        self._notify_change()
        code_is_running = False
        try:
            request = self._with_api(request)
            async with asyncio.timeout_at(deadline) as timeout:
                if preloaded:
                    code_is_running = load.preloadable = True
                    await preloaded.finish()
                elif request.get("command"):
                    code, _ = await files.install(request, self.layout, can_share=False)
                    timeout.reschedule(None)  # Its own timeout has more to say.
                    load.preloadable = False
                    runtime = await self._run_command(runtime, request, code, deadline)
                elif request["interface_version"]:
                    can_share = runtime.can_share(request["interface_version"])
                    code, preloadable = await files.install(request, self.layout, can_share)
                    code_is_running = True
                    await runtime.specialize(request, code)
                    load.preloadable = preloadable and "pause" in runtime.features and request["interface_version"] > 1
        except LoadFailed as error:
            failed = error
        except TimeoutError:
            failed = failure("Timeout", f"the code did not load within {request['load_timeout']:g} s")
            if code_is_running:
                self._mark_for_restart(str(failed))
        except NoReply as error:
            failed = await self._explain_no_reply(error)
        except Exception as error:
            log.exception("a load failed unexpectedly")
            failed = failure(type(error).__name__, str(error))
        else:
            self._serve(load, runtime)
            return None
        load.drain(str(failed))
        return failed

    def _with_api(self, request: SpecializeRequest) -> SpecializeRequest:
        try:
            variables = {} if self._exit_reason else self._api.open(LoadConfig.of(request))
        except OSError as error:
            raise failure("DiskError", f"could not open the socket of the API: {error.strerror or error}") from None
        return request | {"variables": request["variables"] | variables} if variables else request

    async def _run_command(self, server: Runtime, request: SpecializeRequest, code: Path, deadline: float) -> Runtime:
        # Imported here, as a pod that waits in a pool should not pay for it.
        from fissile.agent.runtime import command

        if self._watching:
            self._watching.cancel()  # The server's sockets close as it makes way.
        try:
            if self._exit_reason:
                raise failure("RuntimeExited", self._exit_reason)
            port = self._port_lock.enter_context(command.reserve_port()).getsockname()[1]
            runtime = await command.start(server, request, code, self.layout, port, deadline)
        except LoadFailed as failed:
            if failed.error["type"] == "RuntimeExited" and self._exit_reason:
                raise LoadFailed(failed.error | {"message": self._exit_reason}) from None
            raise
        if not self._exit_reason:
            self._adopt(runtime)
        return runtime

    async def _explain_no_reply(self, error: NoReply) -> LoadFailed:
        async with move_on_after(EXIT_GRACE_SECONDS):
            await self.until(lambda: self._exit_reason)
        return failure("RuntimeExited", f"the runtime ended while loading the code: {self._exit_reason or error}")

    def _serve(self, load: LoadedRevision, runtime: Runtime) -> None:
        self._guards_paths = runtime.is_third_party and not runtime.endpoint and load.config.interface_version > 0
        load.serve(runtime)

    def _mark_for_restart(self, reason: str) -> None:
        self._must_exit = self._is_marked_for_restart = True
        # Its log is worth keeping, as after a crash, once its code has ended.
        self._is_exiting |= self.loaded and self._runtime is not None and self._runtime.can_exit
        self._drain_all(reason, 0)

    def _drain_all(self, reason: str, background_seconds: float) -> None:
        for load in list(self._loads.values()):
            load.drain(reason, background_seconds)

    async def _kill(self, runtime: Runtime) -> None:
        for name in await runtime.background_work():
            if name != UNKNOWN_WORK:
                self.call_log.note(f"background work was cut, as the worker must restart: {name!r}")
        await runtime.exit()

    def _notify_change(self) -> None:
        runtime = self._runtime
        if self.layout.state_dir is not None and self._loads:
            try:
                state_file.save(self.layout.state_dir, self._loads.values(), runtime)
            except OSError as error:
                log.error("could not save the agent's state: %s", error)
        if self._must_exit and runtime is not None and all(load.phase == "ended" for load in self._loads.values()):
            self._must_exit = False
            self._background.spawn(f"stop the runtime of {self.name}", self._kill(runtime))
        self._changed.notify()
        # Later, as a listener may send a call, and this can run inside `send`.
        asyncio.get_running_loop().call_soon(lambda: self.on_change())


def _check_features(request: SpecializeRequest, runtime: Runtime) -> None:
    if request.get("command") and "exec" not in runtime.features:
        advice = "use a built-in environment, or deploy the server's own image as a container function"
        raise failure("Unsupported", f"this Environment's server cannot run a command; {advice}")
    if request.get("style", "").startswith("lambda") and "lambda" not in runtime.features:
        advice = "use the built-in Python or Node environment"
        raise failure("Unsupported", f"this Environment's server cannot call a Lambda handler; {advice}")


def _forbid(call: Call) -> None:
    response = Response(b"HTTP/1.1 403 Forbidden\r\n%b\r\n" % PLAIN_TEXT)
    call.on_response(response)
    call.on_end("finished")
    call.request.respond(403, b"this path is reserved for loading the function\n", response.fields)
