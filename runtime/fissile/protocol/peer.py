"""A router's signed requests to the statestore and to the storage service, with the key of the purpose `state`."""

import ssl
import time
from collections.abc import AsyncIterable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import NamedTuple

import aiohttp
from aiohttp import web

from fissile.auth import tokens
from fissile.auth.keys import Keyring

_HEADER = "X-Fissile-Peer-Token"


class PeerAddress(NamedTuple):
    url: str
    tls: ssl.SSLContext | None = None
    server_name: str | None = None


@dataclass(frozen=True)
class Peer:
    session: aiohttp.ClientSession
    address: Callable[[], PeerAddress]  # asked each time, as a node knows its own only once it listens
    keys: Keyring

    def request(
        self, method: str, path: str, body: bytes | AsyncIterable[bytes] | None, timeout: aiohttp.ClientTimeout
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        url, tls, name = self.address()
        headers = {_HEADER: tokens.sign(self.keys, method, path.encode(), time.time()).decode()}
        return self.session.request(
            method, url + path, data=body, headers=headers, timeout=timeout, ssl=tls or True, server_hostname=name
        )


def is_authorized(request: web.Request, keys: Keyring) -> bool:
    subject, token = (text.encode(errors="replace") for text in (request.path, request.headers.get(_HEADER, "")))
    return tokens.valid_until(keys, request.method, subject, token) > time.time()
