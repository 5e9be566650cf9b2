"""The certificates of a server with several domains. Each handshake gets the one for the name that it asks for."""

import asyncio
import logging
import ssl
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from fissile.base.errors import UserError
from fissile.http.server.certificate import KeyPair, LoadedPair, load_pair

log = logging.getLogger(__name__)

MAX_CERTIFICATES = 1000
_FILE_NAMES = (("fullchain.pem", "privkey.pem"), ("tls.crt", "tls.key"))  # certbot's, and Kubernetes'


class CertificateSet:
    """A TLS context, `tls`. A bad pair never replaces a good one, nor keeps another from being reloaded.

    A source is a pair of files, or a folder that has a pair or has folders that do, as certbot's `live` has.
    """

    def __init__(self, sources: Sequence[KeyPair | Path]) -> None:
        self._sources = sources
        self._loaded: dict[KeyPair, LoadedPair] = {}
        self._by_name: dict[str, ssl.SSLContext] = {}
        self._errors = self._reload()
        if self._errors:
            raise UserError(self._errors[0])
        self.tls = next(iter(self._loaded.values())).context
        self.tls.sni_callback = self._choose

    async def follow(self, seconds: float) -> NoReturn:
        while True:
            await asyncio.sleep(seconds)
            errors = await asyncio.to_thread(self._reload)
            for error in set(errors) - set(self._errors):
                log.warning("certificate not reloaded", extra={"error": error})
            self._errors = errors

    def names(self) -> list[str]:
        """The host names and addresses that they are for, the first certificate's first."""
        return [name for one in self._loaded.values() for name in one.names]

    def expiries(self) -> Iterator[tuple[str, float]]:
        return ((str(pair.chain), one.expires) for pair, one in self._loaded.items())

    def _reload(self) -> list[str]:
        loaded, errors = dict[KeyPair, LoadedPair](), list[str]()
        for source in self._sources:
            try:
                pairs = _pairs_in(source) if isinstance(source, Path) else [source]
            except UserError as error:
                errors.append(str(error))
                loaded |= {pair: one for pair, one in self._loaded.items() if source in pair.chain.parents}
                continue
            for pair in pairs:
                try:
                    loaded[pair] = load_pair(pair, self._loaded.get(pair))
                except UserError as error:
                    errors.append(str(error))
                    loaded |= {pair: self._loaded[pair]} if pair in self._loaded else {}
        if loaded:
            # certbot leaves a domain's old certificate beside one that has more names, so the later expiry wins.
            by_expiry = sorted(loaded.values(), key=lambda one: one.expires)
            self._by_name = {name: one.context for one in by_expiry for name in one.names}
            self._loaded = loaded
        return errors

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, _context: object) -> None:
        name, by_name = (name or "").lower().rstrip("."), self._by_name
        named = by_name.get(name) or by_name.get(f"*.{name.partition('.')[2]}")
        connection.context = named or next(iter(self._loaded.values())).context


def _pairs_in(folder: Path) -> list[KeyPair]:
    try:
        pairs = _own_pair(folder) or [pair for one in sorted(folder.iterdir()) for pair in _own_pair(one)]
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if not pairs:
        raise UserError(f"{folder} has no fullchain.pem or tls.crt, and nor has any folder in it.")
    if len(pairs) > MAX_CERTIFICATES:
        raise UserError(f"{folder} has over {MAX_CERTIFICATES} certificates.", "Put a proxy in front for so many.")
    return pairs


def _own_pair(folder: Path) -> list[KeyPair]:
    return [KeyPair(folder / chain, folder / key) for chain, key in _FILE_NAMES if (folder / chain).exists()][:1]
