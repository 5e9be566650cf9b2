"""The built-in environments, and how to run each one's server and build script on this machine."""

import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fissile.environments import pythons

ROOT = Path(__file__).parent
SDK = ROOT.parent.with_name("fissile_sdk")  # which every Python worker can import
PREPARE_SECONDS = 600
KEPT_SERVERS = 16  # of one language: each upgrade, and each version of Python, adds one

_HOW_TO_INSTALL = {
    "bash": "`apt install bash`",
    "cc": "`apt install gcc libc6-dev`, or `xcode-select --install`",
    "go": "`apt install golang-go`, or `brew install go`",
    "node": "`apt install nodejs npm`, or `brew install node`",
    "npm": "`apt install npm`, or `brew install node`",
    "php": "`apt install php-cli php-guzzlehttp-psr7 php-monolog`, or `brew install php`",
    "ruby": "`apt install ruby puma ruby-rack`, or `brew install ruby && gem install puma rack`",
}


class MissingInterpreter(Exception):
    """This machine lacks a program or library that an environment needs. The message says what to install."""


@dataclass(frozen=True)
class Builtin:
    name: str
    version: str = ""  # of Python, such as `3.12`; empty for the one that runs this

    @property
    def folder(self) -> Path:
        """The server, the build script and both Containerfiles; also the context of their images."""
        return ROOT / self.name

    def server_command(self, cache: Path | None = None) -> list[str]:
        """The server's command. Start it as the leader of a process group: `POST /exit` ends that group.

        The first call may block while it fills `cache`, which functions must not be able to write.
        """
        user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return _SERVERS[self.name](self, (cache or user_cache / "fissile" / "environments").absolute())

    def build_command(self) -> list[str]:
        """The command that turns `$SRC_PKG` into `$DEPLOY_PKG`. If a tool is missing, its log says what to install."""
        interpreter = [sys.executable, "-P"] if self.name == "python" else [self.program("bash")]
        return [*interpreter, str(self.folder / "build"), *(["--python", self.python()] if self.version else [])]

    def python(self) -> str:
        if not self.version:
            return sys.executable
        if found := pythons.find(self.version):
            return str(found.path)
        how = f"`uv python install {self.version}`, or `pyenv install {self.version}`"
        raise MissingInterpreter(f"this machine has no Python {self.version}: run {how}")

    def program(self, name: str) -> str:
        if path := shutil.which(name):
            return path
        raise MissingInterpreter(f"the {self.name} environment needs `{name}` on PATH: run {_HOW_TO_INSTALL[name]}")


def _python(builtin: Builtin, cache: Path) -> list[str]:
    """In a virtual environment with the image's libraries, so that none of the node's hides a missing dependency."""
    requirements = builtin.folder / f"requirements-{builtin.version}.txt"
    requirements = requirements if requirements.exists() else builtin.folder / "requirements.txt"
    if builtin.version:
        python = builtin.python()
        inputs: object = python, requirements.read_bytes(), SDK
        folder = _made_once(cache, "python", inputs, partial(_venv, python, requirements))
    else:
        links = _own_libraries(requirements) | {SDK.name: str(SDK)}
        inputs = (os.path.realpath(sys.executable), sys.version, links)
        folder = _made_once(cache, "python", inputs, partial(pythons.link_environment, links=links))
    safe_path = [] if builtin.version == "3.10" else ["-P"]
    return [str(folder / "bin" / "python3"), *safe_path, str(builtin.folder / "serve.py")]


@functools.cache
def _own_libraries(requirements: Path) -> dict[str, str]:
    return pythons.own_libraries(requirements.read_text(encoding="utf-8"))


def _venv(python: str, requirements: Path, folder: Path) -> None:
    import uv

    failure = f"the libraries for {python} could not be installed"
    command = [uv.find_uv_bin(), "--quiet", "--no-cache"]
    _run([*command, "venv", "--no-project", "--relocatable", "--python", python, str(folder)], failure)
    options = ["--no-deps", "--compile-bytecode", "--only-binary=:all:", "-r", str(requirements)]
    for variable, option in (("PIP_INDEX_URL", "--index-url"), ("PIP_FIND_LINKS", "--find-links")):
        if not any(name in os.environ for name in ("UV_DEFAULT_INDEX", variable.replace("PIP", "UV"))):
            options += [f"{option}={value}" for value in os.environ.get(variable, "").split()]
    _run([*command, "pip", "install", "--python", str(folder), *options], failure, folder)
    (next(folder.glob("lib/python*/site-packages")) / SDK.name).symlink_to(SDK)


def _bash(builtin: Builtin, cache: Path) -> list[str]:
    builtin.program("bash")
    return [sys.executable, "-I", "-S", str(builtin.folder / "serve.py")]


def _node(builtin: Builtin, cache: Path) -> list[str]:
    node = _run_once((builtin.program("node"), "-p", "process.execPath"), "`node` does not run").strip()
    manifests = [builtin.folder / "package.json", builtin.folder / "package-lock.json"]
    install = ["ci", "--ignore-scripts", "--no-audit", "--no-fund"]
    libraries = _prepared(cache, "node", manifests, "", lambda: [builtin.program("npm"), *install])
    return [node, str(builtin.folder / "server" / "main.js"), str(libraries)]


def _ruby(builtin: Builtin, cache: Path) -> list[str]:
    hint = f"the ruby environment needs the gems puma and rack: run {_HOW_TO_INSTALL['ruby']}"
    script = (
        "require 'puma'; require 'nio'; require 'rack'; "
        "puts RbConfig.ruby, Gem.loaded_specs.values.reject(&:default_gem?).flat_map(&:full_require_paths)"
    )
    ruby, *gems = _run_once((builtin.program("ruby"), "-e", script), hint).splitlines()
    return [ruby, *(f"-I{folder}" for folder in gems), str(builtin.folder / "server" / "main.rb")]


def _php(builtin: Builtin, cache: Path) -> list[str]:
    hint = f"the php environment needs PHP 8.1 or later, with pcntl and posix: run {_HOW_TO_INSTALL['php']}"
    script = "exit(PHP_VERSION_ID >= 80100 && extension_loaded('pcntl') && extension_loaded('posix') ? PHP_BINARY : 1);"
    php = _run_once((builtin.program("php"), "-r", script), hint).splitlines()[-1]
    return [php, str(builtin.folder / "server" / "main.php")]


def _go(builtin: Builtin, cache: Path) -> list[str]:
    """A plugin opens only in a program from the same toolchain, so the server is compiled here, by that toolchain."""
    go = builtin.program("go")
    builtin.program("cc")
    toolchain = _run([go, "env", "GOVERSION", "GOROOT", "GOARCH"], "`go env` failed")
    sources = sorted((builtin.folder / "server").iterdir())
    return [str(_prepared(cache, "go", sources, toolchain, lambda: [go, "build", "-o", "server", "."]) / "server")]


@functools.cache
def _run_once(command: tuple[str, ...], hint: str) -> str:
    """Asks an interpreter where it and its libraries are. A server has no home folder for a version manager to use."""
    return _run(list(command), hint)


def _prepared(cache: Path, name: str, inputs: Iterable[Path], salt: str, command: Callable[[], list[str]]) -> Path:
    """A folder in which the command has run on copies of the inputs."""
    files = {path.name: path.read_bytes() for path in inputs}

    def fill(work: Path) -> None:
        for file, content in files.items():
            (work / file).write_bytes(content)
        _run(command(), f"the {name} environment could not be set up for its first use", work)

    return _made_once(cache, name, (salt, files), fill)


def _made_once(cache: Path, name: str, inputs: object, fill: Callable[[Path], None]) -> Path:
    """A folder that is named by its inputs. It appears whole or not at all."""
    folder = cache / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}"
    if folder.exists():
        with suppress(OSError):
            os.utime(folder)
        return folder
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{name}.lock").open("w") as lock, tempfile.TemporaryDirectory(dir=cache) as scratch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            work = Path(scratch, name)
            work.mkdir()
            fill(work)
            work.rename(folder)
            for old in sorted(cache.glob(f"{name}-*"), key=lambda each: -each.stat().st_mtime)[KEPT_SERVERS:]:
                shutil.rmtree(old, ignore_errors=True)
    return folder


def _run(command: list[str], failure: str, folder: Path = ROOT) -> str:
    go_settings = {"CGO_ENABLED": "1", "GOTOOLCHAIN": "local", "GOFLAGS": "-buildvcs=false", "GOWORK": "off"}
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env={"UV_SYSTEM_CERTS": "1", **os.environ, **go_settings},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PREPARE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MissingInterpreter(f"{failure} ({error})") from None
    if done.returncode:
        detail = " ".join(done.stderr.split())[:400]
        raise MissingInterpreter(f"{failure} ({detail})" if detail else failure)
    return done.stdout


_SERVERS = {"python": _python, "node": _node, "bash": _bash, "ruby": _ruby, "php": _php, "go": _go}
BUILTINS: dict[str, Builtin] = {name: Builtin(name) for name in _SERVERS}


def find(name: str) -> Builtin | None:
    """By a language's name, or by one such as `python-3.12`."""
    language, _, version = name.partition("-")
    return Builtin(language, version) if language == "python" and version[:1].isdigit() else BUILTINS.get(name)


def python_releases(minors: Iterable[str]) -> dict[str, str]:
    """Blocks. The release that each Python environment has on this machine, by its name."""
    found = {f"python-{minor}": pythons.find(minor) for minor in minors}
    releases = {name: ".".join(map(str, one.release)) for name, one in found.items() if one}
    return {"python": ".".join(map(str, sys.version_info[:3]))} | releases
