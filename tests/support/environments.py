"""The built-in environments' servers and build scripts, as local processes."""

import http.client
import os
import subprocess
import textwrap
from contextlib import contextmanager
from functools import cache

import pytest
from websockets.sync.client import connect

from fissile.environments.catalog import BUILTINS
from fissile.environments.conformance import server as conformance
from tests.harness import install, network
from tests.harness.shell import CACHE

PROGRAMS = {
    "node": ("node", "npm"),
    "ruby": ("ruby", "puma", "bundle"),
    "php": ("php", "composer"),
    "go": ("go", "gcc"),
}
LANGUAGES = [pytest.param(name, marks=[pytest.mark.full] if name in PROGRAMS else []) for name in BUILTINS]


@cache
def server_command(language):
    if language not in PROGRAMS:
        return BUILTINS[language].server_command()
    install.require(*PROGRAMS[language])
    with network.outside():
        return BUILTINS[language].server_command(CACHE / "environments")


def write(path, code):
    """Text becomes one file, and a mapping of names to text or bytes becomes a folder."""
    if isinstance(code, dict):
        path.mkdir(parents=True, exist_ok=True)
        for name, content in code.items():
            write(path / name, content)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(code if isinstance(code, bytes) else textwrap.dedent(code).lstrip("\n").encode())
    return path


def start(language):
    return conformance.Server(server_command(language))


@contextmanager
def serving(language, code, entry_point="", **fields):
    """`code` is a path, or what `write` takes."""
    with start(language) as server:
        path = code if isinstance(code, os.PathLike) else write(server.folder / "deployarchive", code)
        server.load(path, entry_point, **fields)
        yield server


def outcome(client, target, method="GET", token="t1"):
    """A call as the agent makes it: its status and text, or "cut" if the reply broke off."""
    try:
        answer = client.ask(method, target, None, {"Fissile-Agent": token})
    except (http.client.HTTPException, ConnectionError):
        return "cut"
    assert answer.headers["Fissile-Agent"].split()[0] == token
    return answer.status, answer.text


def load_error(language, code, entry_point=""):
    with start(language) as server:
        answer = server.specialize(write(server.folder / "deployarchive", code), entry_point)
    assert answer.status == 500, answer.text
    assert str(BUILTINS[language].folder) not in answer.text
    return answer.json()


def websocket(server, path="/", **options):
    return connect(f"ws://function{path}", sock=conformance.connect(server.calls), open_timeout=60, **options)


def build(language, source, deploy, cache=None, succeeds=True, **variables):
    """Runs the build script as a builder does, and returns its log."""
    server_command(language)
    variables |= {"SRC_PKG": str(source), "DEPLOY_PKG": str(deploy), "FISSILE_BUILD_CACHE": str(cache or "")}
    if language == "go":
        variables["GOCACHE"] = str(CACHE / "go-plugins")  # Compiling the standard library takes a minute.
    with network.outside():
        done = subprocess.run(
            ["nice", *BUILTINS[language].build_command()],
            cwd=source if source.is_dir() else source.parent,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout
