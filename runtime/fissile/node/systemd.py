"""What systemd gives a service and expects of it. See sd_listen_fds(3) and sd_notify(3)."""

import logging
import os
import socket

from fissile.base.errors import UserError

log = logging.getLogger(__name__)

_FIRST_DESCRIPTOR = 3


def take_sockets() -> list[socket.socket]:
    """The listening sockets that this process was given. No child of it gets them, or hears of them."""
    pid, count, _ = (os.environ.pop(name, "") for name in ("LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"))
    if pid != str(os.getpid()) or not count.isdecimal():
        return []
    return [_listening(number) for number in range(_FIRST_DESCRIPTOR, _FIRST_DESCRIPTOR + int(count))]


def take_notify_socket() -> str:
    return os.environ.pop("NOTIFY_SOCKET", "")


def notify(address: str, state: str) -> None:
    if not address:
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)
    except OSError as error:
        log.warning("cannot notify systemd", extra={"error": str(error)})


def _listening(descriptor: int) -> socket.socket:
    hint = "Give the socket unit only ListenStream lines with a port, and no Accept=yes."
    try:
        sock = socket.socket(fileno=descriptor)
    except OSError as error:
        raise UserError(f"Descriptor {descriptor} from systemd is no socket: {error.strerror}.", hint) from None
    is_tcp = sock.family in (socket.AF_INET, socket.AF_INET6) and sock.type == socket.SOCK_STREAM
    if not (is_tcp and sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)):
        sock.close()
        raise UserError(f"Descriptor {descriptor} from systemd is not a listening TCP socket.", hint)
    sock.set_inheritable(False)
    return sock
