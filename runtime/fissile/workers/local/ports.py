"""Finds a command's listeners, and closes them to other machines, as a local worker shares this one's network.

The node takes a copy of each listening socket from the worker's process, and binds it to the loopback device. That
needs no privilege from Linux 5.7 on. These calls block.
"""

import ctypes
import ipaddress
import os
import socket
import sys
from contextlib import suppress

import psutil

from fissile.agent.layout import Endpoint
from fissile.model.resources.variables import OPEN_PORT_VARIABLE
from fissile.protocol.agent import failure

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # Linux numbers its newer system calls alike on all architectures
_LOOPBACK_DEVICE = b"lo"


def confined_listeners(leader: int) -> set[Endpoint]:
    """Those of the leader's process tree. Raises LoadFailed for one that other machines can still reach."""
    found = set()
    for process in _tree(leader):
        with suppress(psutil.Error):
            for each in process.net_connections("tcp"):
                if each.status != psutil.CONN_LISTEN or not each.laddr:
                    continue
                host, port = each.laddr
                found.add((host, port))
                if not is_loopback(host) and process.environ().get(OPEN_PORT_VARIABLE) != "true":
                    _confine(process, each.fd, host)
    return found


def can_confine() -> bool:
    """Not on macOS, nor under the usual seccomp profile of a container."""
    with suppress(OSError), socket.socket() as probe:
        _bind_to_loopback(os.getpid(), probe.fileno())
        return True
    return False


def is_loopback(host: str) -> bool:
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _tree(leader: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        root = psutil.Process(leader)
        return [root, *root.children(recursive=True)]
    return []


def _confine(process: psutil.Process, descriptor: int, host: str) -> None:
    try:
        _bind_to_loopback(process.pid, descriptor)
    except OSError as error:
        if any(each.fd == descriptor for each in process.net_connections("tcp")):  # It may just have been closed.
            raise failure(
                "OpenPort",
                f"the command listens on {host}, where other machines could call it without the router, and this "
                f"system cannot prevent that ({error.strerror or error}); make it listen on the address in the "
                f"variable HOST, or give the function the variable {OPEN_PORT_VARIABLE}=true",
            ) from None


def _bind_to_loopback(pid: int, descriptor: int) -> None:
    if sys.platform != "linux":
        raise OSError("that needs Linux")
    handle = _system_call(_PIDFD_OPEN, pid, 0)
    try:
        copy = _system_call(_PIDFD_GETFD, handle, descriptor, 0)
    finally:
        os.close(handle)
    # Said to be non-blocking, so that Python leaves the mode alone: the copy shares it with the server's own.
    with socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=copy) as listener:
        if not listener.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, _LOOPBACK_DEVICE)


def _system_call(number: int, *arguments: int) -> int:
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, (number, *arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
