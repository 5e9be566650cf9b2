"""An agent's paths and ports: where its runtime listens, and where the function's files are put."""

import ssl
import threading
from collections.abc import Awaitable, Callable, Collection, Hashable
from dataclasses import dataclass
from pathlib import Path

from fissile.auth.keys import Keyring

Endpoint = tuple[str, int]
Fetch = Callable[[Path, Path, threading.Event], bool]
"""Blocks. Stages code in one folder and moves it to a path, unless cancelled. Tells whether it is worth preloading."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Paths are as the agent sees them, except those named `runtime_`."""

    code_dir: Path
    secrets_dir: Path
    configs_dir: Path
    runtime_code_dir: Path = Path("/userfunc")
    """`code_dir` as the environment's server sees it."""
    socket_dir: Path | None = None
    """Where one of our own servers listens."""
    runtime_socket_dir: Path | None = None
    """`socket_dir` as that server sees it, if that differs."""
    fdk_dir: Path | None = None
    """Where an image that was built with one of Fn's FDKs listens."""
    upstream_host: str = "127.0.0.1"
    upstream_port: int | None = None
    """Where any other image listens. Leave it out for one of ours, as a port that accepts is taken for the runtime."""
    staging_dir: Path | None = None
    """Where code is unpacked before it is moved to `code_dir`: the same filesystem, out of the runtime's reach."""
    state_dir: Path | None = None
    """For an agent that can be restarted while its runtime lives on."""
    is_other_user: bool = False
    """The runtime may not be the agent's user, so its code is made writable for all who can reach it."""
    find_listeners: Callable[[], Awaitable[Collection[Endpoint]]] | None = None
    """Where the network is not the worker's alone: gives the runtime's own listeners. It may raise LoadFailed."""
    find_pid: Callable[[], Awaitable[int]] | None = None
    """On a node: gives the process whose descendants and session are this worker alone, or 0."""
    share_code: Callable[[Hashable, Fetch, Path, Path], Awaitable[bool]] | None = None
    """On a node: runs a Fetch, or copies what it made for another worker with the same key."""
    api_dir: Path | None = None
    """Where the agent listens for the function's requests to the API."""
    state_port: int = 0
    """And the port on loopback for Fission's state clients, or 0 for any."""
    keys: Callable[[str], Keyring | None] = lambda _namespace: None
    """Gives the keys that sign those requests."""
    router_tls: ssl.SSLContext | None = None
    prepare_command: Callable[[], str] | None = None
    """Gives lines for a command's shell to run first."""
