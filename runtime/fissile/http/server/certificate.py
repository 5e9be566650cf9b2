"""A serving certificate that follows its files, so that a renewal needs no restart."""

import asyncio
import logging
import ssl
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, NoReturn

from fissile.base.errors import UserError

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 1024 * 1024


class KeyPair(NamedTuple):
    chain: Path
    key: Path


class LoadedPair(NamedTuple):
    context: ssl.SSLContext
    names: list[str]
    expires: float
    content: tuple[bytes, bytes]


class Certificate:
    """A TLS context, `tls`, whose handshakes use the last pair that loaded. A bad pair never replaces a good one."""

    def __init__(self, folder: Path, owner: str) -> None:
        self._files = folder / "tls.crt", folder / "tls.key"
        try:
            self._seen = self._read()
            self.tls = self._current = _context(*self._files)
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
            self._current = _context(*self._files)
            self._seen = pair
            log.info("certificate reloaded")

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _context: object) -> None:
        connection.context = self._current

    def _read(self) -> list[bytes]:
        return [file.read_bytes() for file in self._files]


def load_pair(pair: KeyPair, before: LoadedPair | None) -> LoadedPair:
    """`before` itself, if the files are as they were."""
    from cryptography import x509

    try:
        content = _read(pair.chain), _read(pair.key)
        if before and before.content == content:
            return before
        leaf = x509.load_pem_x509_certificate(content[0])
        context = _context(*pair)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise UserError(f"{pair.key} is not the key of the first certificate in {pair.chain}.") from None
        detail = f" ({error.reason})" if error.reason else ""
        raise UserError(
            f"Cannot use {pair.chain} with the key in {pair.key}{detail}.",
            "Give both as PEM, the key with no password.",
        ) from None
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except ValueError:
        raise UserError(f"{pair.chain} has no certificate.", "Give one as PEM, with its chain after it.") from None
    if before:
        log.info("certificate reloaded", extra={"file": str(pair.chain)})
    return LoadedPair(context, _names_in(content[0]), leaf.not_valid_after_utc.timestamp(), content)


def _read(file: Path) -> bytes:
    with file.open("rb") as opened:
        if len(content := opened.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise UserError(f"{file} is over 1 MiB, so it is no certificate or key.")
    return content


def _context(chain: Path, key: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(["http/1.1"])
    context.load_cert_chain(chain, key, password="")  # or an encrypted key would prompt for one
    return context


@lru_cache(2)
def _names_in(chain: bytes) -> list[str]:
    from cryptography import x509  # it costs memory, and few routers come here

    try:
        names = x509.load_pem_x509_certificate(chain).extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except (ValueError, x509.ExtensionNotFound):
        return []
    return [str(name.value).lower() for name in names.value if isinstance(name, x509.DNSName | x509.IPAddress)]
