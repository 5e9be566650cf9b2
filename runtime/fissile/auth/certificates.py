"""TLS with no CA: both ends derive one key and certificate from a secret that they already share."""

import ssl
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from fissile.auth.keys import Keyring, hkdf


@dataclass(frozen=True)
class Identity:
    name: str  # the server's, in the handshake
    seed: bytes = field(repr=False)

    @classmethod
    def of_nodes(cls, keys: Keyring) -> "Identity":
        return cls("node.fissile.invalid", keys.derive("tls", "").current)

    @classmethod
    def of_token(cls, token: str) -> "Identity":
        """A node's, towards the CLI."""
        return cls("api.fissile.invalid", hkdf(token.encode(), "fissile-v1:token-tls:"))

    def client_context(self) -> ssl.SSLContext:
        """It trusts this certificate alone."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.load_verify_locations(cadata=self._pair()[0].decode())
        return context

    def server_context(self, private_folder: Path) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        with tempfile.NamedTemporaryFile(dir=private_folder) as file:  # `ssl` reads a key from nowhere else
            file.write(b"".join(self._pair()))
            file.flush()
            context.load_cert_chain(file.name)
        return context

    def _pair(self) -> tuple[bytes, bytes]:
        """The certificate and its key, in PEM. An Ed25519 signature has nothing random in it."""
        # It costs time and memory, which a node and a CLI on one machine are spared.
        from cryptography import x509
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

        key = Ed25519PrivateKey.from_private_bytes(self.seed)
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, self.name)])
        always = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), 1, *always)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(self.name)]), critical=False)
            .sign(key, None)
        )
        private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        return certificate.public_bytes(Encoding.PEM), private


def as_https(url: str) -> str:
    """An http:// URL with no path, on the same port."""
    netloc = url.removeprefix("http://")
    return f"https://{netloc}" if netloc.rpartition(":")[2].isdigit() else f"https://{netloc}:80"
