"""The network of the local cluster, a namespace for each node. It has no route out, so its addresses cannot leak.

A namespace belongs to a thread, and passes to the threads and processes that it starts later.
"""

import ctypes
import os
from contextlib import contextmanager
from pathlib import Path

from tests.harness.shell import run

NAME = "fissile-tests"
HANDLE = Path("/run/netns", NAME)
NODE_IP = "10.243.0.1"
PODS = "10.244.0.0/16"
SERVICES = "10.96.0.0/16"
API_SERVICE_IP = "10.96.0.1"
INGRESS_IP = "10.96.0.80"

_CLONE_NEWNET = 0x40000000
_came_from = []


def create(name=NAME, address=NODE_IP, hardware="02:00:00:00:00:01"):
    run("ip", "netns", "add", name)
    with entered(name):
        run("ip", "link", "set", "lo", "up")
        run("ip", "link", "add", "node0", "address", hardware, "type", "bridge")
        run("ip", "address", "add", f"{address}/24", "dev", "node0")
        run("ip", "link", "set", "node0", "up")
        # A service address needs some route before kube-proxy's rules can rewrite it.
        run("ip", "route", "add", SERVICES, "dev", "node0", "src", address)
        run("sysctl", "-qw", "net.ipv4.ip_forward=1", "net.bridge.bridge-nf-call-iptables=1")


def exists(name):
    return HANDLE.with_name(name).exists()


def delete(name):
    if exists(name):
        run("ip", "netns", "delete", name)


def process_ids(name=NAME):
    found = run("ip", "netns", "pids", name, check=False).split() if exists(name) else []
    return [pid for pid in map(int, found) if pid != os.getpid()]


@contextmanager
def inside():
    with HANDLE.open() as target, _switched_to(target) as previous:
        _came_from.append(previous)
        try:
            yield
        finally:
            _came_from.pop()


@contextmanager
def entered(name):
    """A node's namespace, or one that a test made for itself."""
    with HANDLE.with_name(name).open() as target, _switched_to(target):
        yield


@contextmanager
def outside():
    """Back where this process started, for the steps that install packages."""
    if not _came_from:
        yield
        return
    with _switched_to(_came_from[0]):
        yield


@contextmanager
def _switched_to(target):
    with Path("/proc/thread-self/ns/net").open() as previous:
        _setns(target)
        try:
            yield previous
        finally:
            _setns(previous)


def _setns(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), f"cannot enter the network namespace {file.name}")
