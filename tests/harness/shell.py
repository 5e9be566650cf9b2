"""Where the harness keeps things, and how it runs programs."""

import fcntl
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("FISSILE_TEST_CACHE") or Path.home() / ".cache" / "fissile-tests")
BIN = CACHE / "bin"


class HarnessError(Exception):
    """The machine lacks something, or a program failed. The message says which."""


def run(*command, input=None, check=True, timeout=600, env=None, cwd=None):
    """Returns the program's standard output. `env` adds to our own variables."""
    command = [str(word) for word in command]
    try:
        done = subprocess.run(
            command,
            input=input or "",
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            env={**os.environ, **(env or {})},
            cwd=cwd,
        )
    except subprocess.TimeoutExpired:
        raise HarnessError(f"`{' '.join(command)}` did not finish in {timeout} s") from None
    if check and done.returncode != 0:
        raise HarnessError(f"`{' '.join(command)}` exited {done.returncode}:\n{(done.stdout + done.stderr)[-4000:]}")
    return done.stdout


def say(message):
    print(f"harness: {message}", file=sys.stderr, flush=True)


def open_lock(name):
    (CACHE / "locks").mkdir(parents=True, exist_ok=True)
    return (CACHE / "locks" / name).open("a")


@contextmanager
def locked(name, mode=fcntl.LOCK_EX, take=fcntl.flock):
    """Keeps other test runs on this machine out. With LOCK_SH it admits those that share it too."""
    with open_lock(name) as file:
        take(file, mode)
        yield
