"""Opens the embedded node's public port, where that has TLS or comes from systemd."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fissile.base.errors import UserError
from fissile.http.server.certificate import KeyPair
from fissile.http.server.certificate_set import CertificateSet
from fissile.http.server.listener import BACKLOG
from fissile.http.server.public_sockets import PublicSockets
from fissile.http.sockets import host_port
from fissile.http.web import listen_errors
from fissile.node import systemd
from fissile.node.options import Options, Port
from fissile.node.standalone import local_address


@contextmanager
def opened(options: Options) -> Iterator[PublicSockets | None]:
    """None if the router is to open a plain port itself."""
    with ExitStack() as stack:
        held = [stack.enter_context(sock) for sock in systemd.take_sockets()]
        if options.calls is None or not (held or options.tls):
            yield None
            return
        certificates = CertificateSet([_source(*given) for given in options.tls]) if options.tls else None
        sockets = held or [stack.enter_context(_listen(options.host, options.calls))]
        yield PublicSockets(sockets, certificates, is_held=bool(held))


def address_url(public: PublicSockets) -> str:
    """By its address. The install's URL must not have a domain, as no route could then have all of that host."""
    return _url(public, public.sockets[0].getsockname()[0])


def named_url(public: PublicSockets) -> str:
    """By a name that a certificate is for, if there is one."""
    names = [name for name in public.certificates.names() if "*" not in name] if public.certificates else []
    return _url(public, names[0] if names else local_address(public.sockets[0].getsockname()[0]))


def _url(public: PublicSockets, host: str) -> str:
    scheme, usual = ("https", 443) if public.certificates else ("http", 80)
    return f"{scheme}://{host_port(host, public.sockets[0].getsockname()[1])}".removesuffix(f":{usual}")


def _source(certificate: Path, key: Path | None) -> KeyPair | Path:
    if not os.path.isdir(certificate):  # noqa: PTH112 (`Path.is_dir` raises where it may not look)
        return KeyPair(certificate, key or certificate)  # one file may hold both
    if key:
        raise UserError(f"--tls-cert {certificate} is a folder, which has its own keys.", "Leave out --tls-key.")
    return certificate


def _listen(host: str, port: Port) -> socket.socket:
    family, is_dual = (socket.AF_INET6 if ":" in host else socket.AF_INET), host == "::"
    with listen_errors(host, port.number, port.option):
        return socket.create_server((host, port.number), family=family, backlog=BACKLOG, dualstack_ipv6=is_dual)
