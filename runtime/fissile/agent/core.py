"""The agent of one worker. It is an AgentControl for the executor and a WorkerLink for routers.

Invariants:
- A call is admitted only to a serving load of the revision that it names, and only while a slot is free.
- A load is never replaced or forgotten, so a worker is specialized once (once per function, if it is shared).
- Loads belong to one life of the runtime. When that ends, they all end.
- A preloaded worker takes only the order that it was preloaded with, in that same life of the runtime.
- After a timeout, or once the runtime is unfit for calls, every load drains and then the runtime is made to exit.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine

from fissile.agent import files, state_file
from fissile.agent.failures import failure
from fissile.agent.guard import names_specialize
from fissile.agent.layout import Layout
from fissile.agent.load import LoadConfig, LoadedRevision, can_join
from fissile.agent.preload import PausedLoad, begin_paused
from fissile.agent.runtime.server import Runtime, find_runtime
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
)

__all__ = ["Agent", "Layout"]

log = logging.getLogger(__name__)

RUNTIME_EXITED = "the runtime exited"
LAST_WORDS_SECONDS = 1
"""After a runtime's death: how long its last responses, and the news of why it died, may take to arrive."""


class Agent:
    def __init__(self, name: str, layout: Layout) -> None:
        self.name = name
        self.layout = layout
        self.on_change: Callable[[], None] = lambda: None
        """Called when a load changes phase, and when the runtime comes or goes."""
        self._loads: dict[str, LoadedRevision] = {}
        self._loading: dict[str, asyncio.Task[LoadFailed | None]] = {}
        self._runtime: Runtime | None = None
        self._preloaded: PausedLoad | None = None
        self._preloading_began = False
        self._host_field = b""
        self._guards_paths = self._must_exit = self._draining = self._is_condemned = self._crashed = False
        self._cause_of_death = ""
        self._changed = asyncio.Event()
        self._finding = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def accepting(self) -> bool:
        if self._draining or self._cause_of_death or (self._preloading_began and self._runtime is None):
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

    async def ready(self) -> None:
        """Returns when the runtime listens. Raises AgentUnreachable once `runtime_ended` has been called."""
        await self._await_runtime()

    async def resume(self) -> None:
        """Takes back the loads that an earlier run of this agent left in `state_dir`."""
        remembered = state_file.load(self.layout.state_dir) if self.layout.state_dir else []
        runtime = await find_runtime(self.layout, patience=0) if remembered else None
        is_quiet = runtime is None or await runtime.is_quiet()
        loads = [self._add_load(one.terms) for one in remembered]
        if runtime is not None:
            self._adopt(runtime)
        for load, one in zip(loads, remembered, strict=True):
            if one.phase != "serving":
                load.drain(one.reason or "the agent restarted while the code was loading")
            elif runtime is None or runtime.identity != one.runtime_identity:
                load.drain(RUNTIME_EXITED)
            else:
                self._serve(load, runtime)
        if not is_quiet:  # Its slots are taken by calls that this agent knows nothing of.
            self._condemn("the agent restarted while a call's code was running")

    def send(self, call: Call) -> Refusal | None:
        load = self._loads.get(call.revision)
        if load is None:
            return "gone"
        if load.phase != "serving" or (pool := load.pool) is None:
            return "busy" if load.phase == "loading" else "gone"
        if len(pool.busy) >= pool.room:
            return "busy"
        if self._guards_paths and names_specialize(call.target):
            asyncio.get_running_loop().call_soon(_forbid, call)
            return None
        terms = load.terms
        pool.send(call, self._host_field, terms.call_timeout)
        if terms.once_only:
            load.drain("its one call was taken")
        return None

    def disconnect(self) -> None:
        """A router in this process holds nothing to let go of."""

    async def specialize(self, order: SpecializeRequest) -> None:
        terms = LoadConfig.of(order)
        deadline = asyncio.get_running_loop().time() + order["load_timeout"]
        if self._runtime is None and self.accepting:
            try:
                async with asyncio.timeout_at(deadline):
                    await self._await_runtime()
            except TimeoutError:
                message = f"the runtime did not listen within {order['load_timeout']:g} s; check its port and its log"
                raise failure("Timeout", message) from None
            except AgentUnreachable as error:
                raise failure("RuntimeExited", str(error)) from None
        if terms.revision not in self._loads:
            runtime = self._check_room(order, terms)
            work = self._load(self._add_load(terms), order, runtime, deadline, self._preloaded)
            self._loading[terms.revision] = asyncio.create_task(work, name=f"load on {self.name}")
        load = self._loads[terms.revision]
        if load.terms.inputs_digest != terms.inputs_digest:
            raise RequestRejected("occupied")
        # Shielded, so that a sender who gives up leaves the worker in a known state.
        if (loading := self._loading.get(terms.revision)) and (failed := await asyncio.shield(loading)):
            raise LoadFailed(failed.error)
        if load.pool is None:
            raise failure("Interrupted", load.reason)

    async def preload(self, order: SpecializeRequest) -> Paused:
        runtime = self._runtime
        if runtime is None or "pause" not in runtime.features or self._loads or self._preloading_began:
            raise RequestRejected("occupied")
        self._preloading_began = True
        try:
            async with asyncio.timeout(order["load_timeout"]):
                paused, held = await begin_paused(order, self.layout, runtime)
        except TimeoutError:
            raise failure("Timeout", f"the libraries did not load within {order['load_timeout']:g} s") from None
        except NoReply as error:
            raise await self._explain_silence(error) from None
        except (TypeError, ValueError) as error:
            raise failure(type(error).__name__, str(error)) from None
        self._preloaded = held if self._runtime is runtime and not paused["unfit"] else None
        return paused

    async def state(self) -> AgentState:
        state: AgentState = {"protocol": PROTOCOL, "loads": [load.report() for load in self._loads.values()]}
        if self._crashed:
            state["crashed"] = True
        return state

    async def retire(self, revision: str, if_idle_for: float = 0) -> AgentState:
        load = self._loads.get(revision)
        if load is not None and load.idle_seconds >= if_idle_for:
            load.drain("it was idle" if if_idle_for else "it was retired")
        return await self.state()

    async def drain(self) -> None:
        """Admits nothing more, and returns when no call is open."""
        self._draining = True
        self._drain_all("the worker is stopping")
        await self.until(lambda: not self.calls)

    def runtime_ended(self, reason: str) -> None:
        """The process is gone for good. This also frees all that the agent holds."""
        self._cause_of_death = reason or RUNTIME_EXITED
        for load in self._loads.values():
            if load.reason == RUNTIME_EXITED:
                load.reason = self._cause_of_death
        for task in self._tasks:
            task.cancel()
        self._lose_runtime(self._cause_of_death)

    async def until(self, condition: Callable[[], object]) -> None:
        """Tests `condition` at each change that `on_change` reports."""
        while not condition():
            await self._changed.wait()

    async def _await_runtime(self) -> Runtime:
        async with self._finding:
            while self._runtime is None:
                if self._cause_of_death:
                    raise AgentUnreachable(self._cause_of_death)
                runtime = await find_runtime(self.layout, patience=LAST_WORDS_SECONDS / 2)
                if runtime is not None and not self._cause_of_death:
                    self._adopt(runtime)
            return self._runtime

    def _adopt(self, runtime: Runtime) -> None:
        self._runtime, self._host_field = runtime, runtime.host_field
        self._spawn(self._watch(runtime))
        self._announce()

    async def _watch(self, runtime: Runtime) -> None:
        await runtime.until_dead()
        self._crashed |= bool(self._loads) and not self._is_condemned
        self._lose_runtime(RUNTIME_EXITED)

    def _lose_runtime(self, reason: str) -> None:
        self._runtime, self._preloaded, self._must_exit = None, None, False
        self._drain_all(reason)
        for load in self._loads.values():
            if load.pool is not None:
                load.pool.stop_waiting()
            if load.pool is not None and load.calls:
                # A child that it left behind may be holding their sockets open.
                asyncio.get_running_loop().call_later(LAST_WORDS_SECONDS, load.pool.fail_all)
        self._announce()

    def _check_room(self, order: SpecializeRequest, terms: LoadConfig) -> Runtime:
        runtime, held = self._runtime, [load.terms for load in self._loads.values()]
        if runtime is None or not self.accepting or not can_join(terms, held):
            raise RequestRejected("occupied")
        is_preloaded = self._preloaded is not None and self._preloaded.is_for(order)
        if ("preloaded" in order or self._preloading_began) and not is_preloaded:
            raise RequestRejected("occupied")
        if held and not runtime.can_share(terms.interface_version):
            raise RequestRejected("occupied")
        if order["variables"] and terms.interface_version and "variables" not in runtime.features:
            raise RequestRejected("variables")
        return runtime

    def _add_load(self, terms: LoadConfig) -> LoadedRevision:
        load = self._loads[terms.revision] = LoadedRevision(terms, self._announce, self._condemn)
        return load

    async def _load(
        self, load: LoadedRevision, order: SpecializeRequest, runtime: Runtime, deadline: float, held: PausedLoad | None
    ) -> LoadFailed | None:
        self._announce()
        code_is_running = False
        try:
            async with asyncio.timeout_at(deadline):
                if held:
                    code_is_running = load.heavy = True
                    await held.finish()
                elif order["interface_version"]:
                    can_share = runtime.can_share(order["interface_version"])
                    code, heavy = await files.install(order, self.layout, can_share)
                    code_is_running = True
                    await runtime.specialize(order, code)
                    load.heavy = heavy and "pause" in runtime.features and order["interface_version"] > 1
        except LoadFailed as error:
            failed = error
        except TimeoutError:
            failed = failure("Timeout", f"the code did not load within {order['load_timeout']:g} s")
            if code_is_running:
                self._condemn(str(failed))
        except NoReply as error:
            failed = await self._explain_silence(error)
        except Exception as error:
            log.exception("a load failed unexpectedly")
            failed = failure(type(error).__name__, str(error))
        else:
            self._serve(load, runtime)
            return None
        load.drain(str(failed))
        return failed

    async def _explain_silence(self, error: NoReply) -> LoadFailed:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LAST_WORDS_SECONDS):
                await self.until(lambda: self._cause_of_death)
        return failure("RuntimeExited", f"the runtime ended while loading the code: {self._cause_of_death or error}")

    def _serve(self, load: LoadedRevision, runtime: Runtime) -> None:
        self._guards_paths = runtime.is_foreign and load.terms.interface_version > 0
        load.serve(runtime)

    def _condemn(self, reason: str) -> None:
        self._must_exit = self._is_condemned = True
        self._drain_all(reason)

    def _drain_all(self, reason: str) -> None:
        for load in list(self._loads.values()):
            load.drain(reason)

    def _announce(self) -> None:
        runtime = self._runtime
        if self.layout.state_dir is not None and self._loads:
            try:
                state_file.save(self.layout.state_dir, self._loads.values(), runtime.identity if runtime else None)
            except OSError as error:
                log.error("could not save the agent's state: %s", error)
        if self._must_exit and runtime is not None and all(load.phase == "ended" for load in self._loads.values()):
            self._must_exit = False
            self._spawn(runtime.exit())
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()
        # Later, as a listener may send a call, and this can run inside `send`.
        asyncio.get_running_loop().call_soon(lambda: self.on_change())

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work, name=f"agent of {self.name}")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _forbid(call: Call) -> None:
    response = Response(b"HTTP/1.1 403 Forbidden\r\n%b\r\n" % PLAIN_TEXT)
    call.on_response(response)
    call.on_end("finished")
    call.request.respond(403, b"this path is reserved for loading the function\n", response.fields)
