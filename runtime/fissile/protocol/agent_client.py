"""The executor's client for an agent in another process."""

from collections.abc import Mapping
from typing import Any, TypeVar

from fissile.auth.keys import Keyring
from fissile.protocol.agent import (
    AgentState,
    AgentUnreachable,
    LoadFailed,
    Paused,
    RequestRejected,
    SpecializeRequest,
    Usage,
    failure,
)
from fissile.protocol.control import REPLY_SECONDS, ControlClient, ControlPath, UnknownRequest

T = TypeVar("T", bound=Mapping[str, Any])

SPECIALIZE, PRELOAD = ControlPath[Mapping[str, Any]](b"/v1/specialize"), ControlPath[Paused](b"/v2/preload")
STATE, RETIRE = ControlPath[AgentState](b"/v1/state"), ControlPath[AgentState](b"/v1/retire")
EXITED = ControlPath[AgentState](b"/v3/exited")
USAGE = ControlPath[Usage](b"/v3/usage")


class RemoteAgent(ControlClient):
    """An AgentControl over HTTP. `keys` are the agent keys of the worker's namespace.

    Without `encrypts`, the agent is of protocol 1. It is asked for its state and retired in the clear, and nothing
    else is ever sent in the clear.
    """

    def __init__(self, name: str, address: str, keys: Keyring, *, encrypts: bool = True) -> None:
        super().__init__(name, address, keys)
        self.plain_paths = () if encrypts else (STATE, RETIRE)

    async def specialize(self, request: SpecializeRequest) -> None:
        if request.get("style") and (await self.state())["protocol"] < 3:
            message = "this worker's agent is too old for an app or a Lambda handler; finish the install's upgrade"
            raise failure("OutdatedAgent", message)
        await self._load(SPECIALIZE, request)

    async def preload(self, request: SpecializeRequest) -> Paused:
        return await self._load(PRELOAD, request)

    async def state(self) -> AgentState:
        return await self.call(STATE, {})

    async def usage(self) -> Usage | None:
        if self.plain_paths:
            return None
        try:
            return await self.call(USAGE, {})
        except AgentUnreachable as error:
            if isinstance(error.__cause__, UnknownRequest):
                return None
            raise

    async def retire(self, revision: str, if_idle_for: float = 0) -> AgentState:
        return await self.call(RETIRE, {"revision": revision, "if_idle_for": if_idle_for})

    async def report_exit(self, cause: str) -> None:
        """Tells the agent why its runtime's container ended, which only the kubelet knows."""
        await self.call(EXITED, {"cause": cause})

    async def _load(self, path: ControlPath[T], request: SpecializeRequest) -> T:
        reply = await self.call(path, request, request["load_timeout"] + REPLY_SECONDS)
        if "refused" in reply:
            raise RequestRejected(reply["refused"])
        if "error" in reply:
            raise LoadFailed(reply["error"])
        return reply
