"""Serves an aiohttp application for the length of a block."""

import errno
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from aiohttp import web

from fissile.base.errors import UserError


@asynccontextmanager
async def listening(
    app: web.Application, host: str | None, port: int, *, option: str = "", tls: ssl.SSLContext | None = None
) -> AsyncIterator[int]:
    """Yields the port. No `host` means every address; `option` is the flag that chooses another port."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, handler_cancellation=True)
    await runner.setup()
    try:
        with listen_errors(host, port, option):
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


@contextmanager
def listen_errors(host: str | None, port: int, option: str) -> Iterator[None]:
    """Explains why the block could not listen there."""
    try:
        yield
    except OSError as error:
        another = f"choose another port with {option}" if option else "choose another port"
        if error.errno == errno.EADDRINUSE:
            raise UserError(f"Port {port} is taken.", f"Stop what listens on it, or {another}.") from None
        if error.errno == errno.EACCES:
            raise UserError(f"Port {port} needs permissions that this user lacks: {another}.") from None
        hint = "Give --host an address of this machine."
        raise UserError(f"Cannot listen on {host}: {error.strerror}.", hint) from None
