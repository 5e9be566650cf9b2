"""Serves an aiohttp application for the length of a block."""

import errno
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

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
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except OSError as error:
            raise cannot_listen(error, host, port, option) from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def cannot_listen(error: OSError, host: str | None, port: int, option: str) -> UserError:
    another = f"choose another port with {option}" if option else "choose another port"
    if error.errno == errno.EADDRINUSE:
        return UserError(f"Port {port} is taken.", f"Stop what listens on it, or {another}.")
    if error.errno == errno.EACCES:
        return UserError(f"Port {port} needs permissions that this user lacks: {another}.")
    return UserError(f"Cannot listen on {host}: {error.strerror}.", "Give --host an address of this machine.")
