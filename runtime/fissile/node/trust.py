"""Authentication between nodes: the shared secret, the tokens derived from it, and TLS."""

import os
import secrets
import ssl
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from fissile.auth.keys import Keyring
from fissile.base.errors import UserError, os_errors
from fissile.node.options import LEAST_SECRET_CHARACTERS, SECRET, Options

MAX_SECRET_BYTES = 4096


def shared_keys(options: Options) -> Keyring:
    # No program that this node starts is to inherit it.
    os.environ.pop(SECRET, None)
    if options.secret:
        source, text = SECRET, options.secret
    elif options.secret_file:
        source, text = f"{SECRET}_FILE", _read(options.secret_file)
    else:
        # Not TMPDIR: it must be the same for all nodes, and hidden from functions by their sandbox.
        source, text = SECRET, secret_of_this_user(Path("/tmp"))
    if len(text) < LEAST_SECRET_CHARACTERS:
        raise UserError(
            f"The secret from {source} has fewer than {LEAST_SECRET_CHARACTERS} characters.",
            "Use a long random value, such as from `openssl rand -hex 32`.",
        )
    return Keyring(text.encode(errors="surrogateescape"))


def api_token(shared: Keyring) -> str:
    """What a load balancer shows the api node, so that the secret itself never travels."""
    return shared.derive("api", "").current.hex()


def metrics_token(shared: Keyring) -> str:
    """What a scraper shows load balancers and runners. It opens nothing else."""
    return shared.derive("metrics", "").current.hex()


def secret_of_this_user(place: Path) -> str:
    """For nodes on loopback that were given none. Other users of the machine are still kept out."""
    folder = place / f"fissile-nodes-{os.getuid()}"
    file = folder / "secret"
    with os_errors(f"Cannot keep a secret in {folder}", f"Set {SECRET}."):
        folder.mkdir(mode=0o700, exist_ok=True)
        facts = folder.lstat()
        if not stat.S_ISDIR(facts.st_mode) or facts.st_uid != os.getuid() or facts.st_mode & 0o077:
            raise UserError(f"{folder} is not yours alone.", f"Remove it, or set {SECRET}.")
        if not file.exists():
            with tempfile.NamedTemporaryFile("w", dir=folder) as draft:
                draft.write(secrets.token_hex(32))
                draft.flush()
                with suppress(FileExistsError):  # another node started at the same moment
                    os.link(draft.name, file)
        return file.read_text()


def server_tls(options: Options) -> ssl.SSLContext | None:
    if not options.certificate:
        return None
    for name, path in (("FN_NODE_CERT", options.certificate), ("FN_NODE_CERT_KEY", options.certificate_key)):
        _check_readable(name, path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(options.certificate, options.certificate_key, password="")
    except ssl.SSLError:
        message = "FN_NODE_CERT and FN_NODE_CERT_KEY must name a certificate and its key, in PEM, with no password."
        raise UserError(message) from None
    return context


def client_tls(options: Options) -> ssl.SSLContext | None:
    """With a CA certificate, it alone is trusted."""
    if not options.ca_file:
        return None
    _check_readable("FN_NODE_CERT_AUTHORITY", options.ca_file)
    try:
        context = ssl.create_default_context(cafile=options.ca_file)
    except ssl.SSLError:
        raise UserError("FN_NODE_CERT_AUTHORITY must name a file of certificates in PEM.") from None
    # Python 3.13's strict checks refuse the certificates that `openssl req -x509` makes.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _check_readable(name: str, path: str) -> None:
    with os_errors(f"Cannot read the file that {name} names", "Give its path."):
        Path(path).open("rb").close()


def _read(path: str) -> str:
    _check_readable(f"{SECRET}_FILE", path)
    with Path(path).open("rb") as file:
        content = file.read(MAX_SECRET_BYTES + 1)
    if len(content) > MAX_SECRET_BYTES:
        raise UserError(
            f"{SECRET}_FILE names a file of over {MAX_SECRET_BYTES} bytes.", "It should hold the secret alone."
        )
    return content.decode("utf-8-sig", errors="surrogateescape").strip()
