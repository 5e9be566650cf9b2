"""A serving certificate that follows its files, so that a renewal needs no restart."""

import asyncio
import logging
import ssl
from functools import lru_cache
from pathlib import Path
from typing import NoReturn

from fissile.base.errors import UserError

log = logging.getLogger(__name__)


class Certificate:
    """A TLS context, `tls`, whose handshakes use the last pair that loaded. A bad pair never replaces a good one."""

    def __init__(self, folder: Path, owner: str) -> None:
        self._files = folder / "tls.crt", folder / "tls.key"
        try:
            self._seen = self._read()
            self.tls = self._current = self._load()
        except OSError as error:
            raise UserError(
                f"The {owner} cannot load its certificate: {error}.", f"Put a matching tls.crt and tls.key in {folder}."
            ) from None
        self.tls.sni_callback = self._choose

    async def follow(self, seconds: float) -> NoReturn:
        while True:
            await asyncio.sleep(seconds)
            try:
                await asyncio.to_thread(self._reload)
            except OSError as error:
                log.warning("certificate not reloaded", extra={"error": str(error)})

    def names(self) -> list[str]:
        """The host names and addresses that it is for."""
        return _names_in(self._seen[0])

    def _reload(self) -> None:
        if (pair := self._read()) != self._seen:
            self._current = self._load()
            self._seen = pair
            log.info("certificate reloaded")

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _context: object) -> None:
        connection.context = self._current

    def _read(self) -> list[bytes]:
        return [file.read_bytes() for file in self._files]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.set_alpn_protocols(["http/1.1"])
        context.load_cert_chain(*self._files, password="")  # or an encrypted key would prompt for one
        return context


@lru_cache(2)
def _names_in(chain: bytes) -> list[str]:
    from cryptography import x509  # it costs memory, and few routers come here

    try:
        names = x509.load_pem_x509_certificate(chain).extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except (ValueError, x509.ExtensionNotFound):
        return []
    return [str(name.value).lower() for name in names.value if isinstance(name, x509.DNSName | x509.IPAddress)]
