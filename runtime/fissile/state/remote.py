"""State in another process, which holds the SQLite file: an api node, or the statestore role. Both ends are here."""

from typing import Any, get_args

import aiohttp
import msgspec
from aiohttp import web
from msgspec import msgpack

from fissile.auth.keys import Keyring
from fissile.protocol.peer import Peer, is_authorized
from fissile.state import history, keys, queue, rates, upkeep
from fissile.state.base import Operation, State, StateUnavailable, T

PATH = "/v1/statestore/"
OPERATION_SECONDS = 8
MAX_OPERATION_BYTES = 128 * 1024 * 1024

_OPERATIONS = {
    name: found
    for module in (history, keys, queue, rates, upkeep)
    for name, found in vars(module).items()
    if isinstance(found, type) and issubclass(found, Operation) and found is not Operation
}
_RESULTS = {found: get_args(vars(found)["__orig_bases__"][0])[0] for found in _OPERATIONS.values()}


class RemoteState:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer

    async def run(self, operation: Operation[T]) -> T:
        path, timeout = PATH + type(operation).__name__, aiohttp.ClientTimeout(OPERATION_SECONDS, sock_connect=3)
        try:
            async with self._peer.request("POST", path, msgpack.encode(operation), timeout) as reply:
                content = await reply.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise StateUnavailable(f"the statestore cannot be reached: {str(error) or 'no reply in time'}") from error
        if reply.status != 200:
            raise StateUnavailable(f"the statestore responded {reply.status}: {content[:300].decode(errors='replace')}")
        result: T = msgpack.decode(content, type=_RESULTS[type(operation)])
        return result


def route(state: State, state_keys: Keyring) -> web.RouteDef:
    """It authenticates its own callers."""

    async def handle(request: web.Request) -> web.Response:
        if not is_authorized(request, state_keys):
            return web.Response(status=401, text="the signed token is not valid; check the keys and the clocks")
        try:
            kind = _OPERATIONS[request.match_info["operation"]]
            operation: Any = msgpack.decode(await request.clone(client_max_size=MAX_OPERATION_BYTES).read(), type=kind)
            return web.Response(body=msgpack.encode(await state.run(operation)))
        except (KeyError, msgspec.DecodeError):
            return web.Response(status=400, text="it does not know this operation; upgrade it")
        except StateUnavailable as error:
            return web.Response(status=503, text=str(error))

    return web.post(PATH + "{operation}", handle)
