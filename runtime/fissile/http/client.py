"""One small request on a connection of its own, for control messages. Calls go through a Pool."""

import asyncio

from fissile.http.bodies import decoder_for
from fissile.http.heads import END_OF_HEAD, UNTIL_CLOSE, BadMessage, Response
from fissile.http.proxy.pool import CONNECT_SECONDS, Address

MAX_REPLY_BYTES = 4 * 1024 * 1024
JSON = b"Content-Type: application/json\r\n"


class NoReply(Exception):
    """The connect failed, or what came back was not a whole HTTP response."""


async def connect(address: Address) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    if isinstance(address, str):
        return await asyncio.open_unix_connection(address)
    # A lost node refuses nothing, and the caller's own limit may be that of a whole load.
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await asyncio.open_connection(*address)
    except TimeoutError:
        raise TimeoutError(f"no connection in {CONNECT_SECONDS} s") from None


async def ask(
    address: Address, method: bytes, path: bytes, body: bytes = b"", fields: bytes = b""
) -> tuple[int, bytes]:
    """Returns the status and the body. The caller sets the time limit for the answer."""
    try:
        reader, writer = await connect(address)
        try:
            framing = b"Content-Length: %d\r\nConnection: close\r\n" % len(body)
            writer.write(b"%b %b HTTP/1.1\r\nHost: localhost\r\n%b%b\r\n%b" % (method, path, fields, framing, body))
            return await _read_reply(reader)
        finally:
            writer.transport.abort()
    except asyncio.IncompleteReadError:
        raise NoReply("the connection closed without an answer") from None
    except (OSError, BadMessage, asyncio.LimitOverrunError) as error:
        raise NoReply(str(error) or type(error).__name__) from error


async def _read_reply(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    while (response := Response(await reader.readuntil(END_OF_HEAD))).status < 200:
        pass
    body = bytearray()
    decoder = decoder_for(response.length)
    ended = response.length == 0 or response.status in (204, 304)
    while not ended:
        data = await reader.read(65536)
        if not data and response.length != UNTIL_CLOSE:
            raise BadMessage("the connection closed within the answer")
        payload, rest = decoder.feed(data)
        body += payload
        ended = rest is not None or not data
        if len(body) > MAX_REPLY_BYTES:
            raise BadMessage(f"the answer exceeds {MAX_REPLY_BYTES} bytes")
    return response.status, bytes(body)
