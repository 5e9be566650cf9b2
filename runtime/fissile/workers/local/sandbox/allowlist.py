"""The paths of this machine that a sandbox shows: programs, libraries and their public settings. These calls block.

An installation is shown by its parts and never whole, as its folder may as well be a project or the user's home.
"""

import os
import re
import shutil
import stat
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import fissile
from fissile.environments.catalog import SDK

# What the built-in servers and build scripts run.
_TOOLS = ("bash", "bundle", "cc", "composer", "git", "go", "make", "node", "npm", "php", "python3", "ruby")

_SYSTEM = (
    *("bin", "sbin", "lib", "lib32", "lib64", "libx32", "var/lib/gems", "var/lib/ca-certificates"),
    *("var/cache/fontconfig", "nix/store", "gnu/store", "run/current-system/sw"),
    *("sys/devices/system", "sys/fs/cgroup", "sys/kernel/mm"),  # by which libraries size their pools
)
_PARTS = ("bin", "sbin", "lib", "lib32", "lib64", "libx32", "libexec", "include", "share", "*-linux-*", "pyvenv.cfg")
# The rest of ~/.local is the user's own.
_PERSONAL_PARTS = ("lib/python*", "lib/node_modules", "lib/ruby", "lib/php", "lib/*.so*", "include", "pyvenv.cfg")
_CERTIFICATES = (
    *("ssl/certs", "ssl/certs/ca-certificates.crt", "ssl/certs/ca-bundle.crt", "ssl/cert.pem", "ssl/cacert.pem"),
    *("ssl/ca-bundle.pem", "ssl/openssl.cnf", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    *("pki/ca-trust", "pki/java", "ca-certificates", "crypto-policies", "gnutls"),
)
_SETTINGS = (
    *_CERTIFICATES,
    *("host.conf", "nsswitch.conf", "gai.conf", "services", "protocols", "networks", "hostname", "passwd", "group"),
    *("localtime", "timezone", "locale.alias", "os-release", "debian_version", "alternatives", "mime.types", "magic"),
    *("ld.so.cache", "ld.so.conf", "ld.so.conf.d", "ld-musl-*.path", "fonts", "terminfo", "odbcinst.ini"),
    *("python3*", "php*", "perl", "java*", "ImageMagick*", "openssl@3/cert.pem", "openssl@3/openssl.cnf"),
)
# These may hold an index's password, so only builds get them.
_INDEX_SETTINGS = ("pip.conf", "xdg/pip", "uv", "npmrc", "gemrc", "gitconfig")
_NAMES_BUILD_FILES = re.compile(
    r"SSL_CERT_(FILE|DIR)|(CURL|REQUESTS)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|PIP_CERT"
    r"|(PIP|UV)_((EXTRA_)?INDEX_URL|FIND_LINKS)|UV_(DEFAULT_)?INDEX|GOPROXY",
    re.IGNORECASE,
)


def programs(command: Sequence[str]) -> list[Path]:
    """The system's, the node's Python, and wherever else the command and the built-in environments' tools are."""
    found = [Path(path) for name in (command[0], *_TOOLS) if (path := shutil.which(name)) and Path(path).is_absolute()]
    paths = [*_matches(Path("/"), _SYSTEM), *map(Path, fissile.__path__), SDK, *found]
    paths += [Path(sys.executable), Path(sysconfig.get_path("purelib"))]
    paths += [Path(word[2:]) for word in command if word.startswith("-I/")]  # Ruby's gems
    for file in Path("/etc/ld.so.conf.d").glob("*.conf"):
        with suppress(OSError):
            paths += [Path(line) for line in os.fsdecode(file.read_bytes()).splitlines() if line.startswith("/")]
    # Version managers: each shim runs its manager, which looks among the versions beside it.
    paths += [root for path in found if path.parent.name == "shims" and _holds_versions(root := path.parent.parent)]
    prefixes = {Path("/usr"), Path("/usr/local"), Path(sys.prefix), Path(sys.base_prefix)}
    prefixes |= {each.parent.parent for path in found for each in (path, path.resolve()) if each.parent.name == "bin"}
    return [*paths, *(part for prefix in prefixes - {Path("/")} for part in parts_of(prefix))]


def parts_of(prefix: Path) -> Iterable[Path]:
    """Of the folder that holds a program's `bin`."""
    home = Path(os.path.expanduser("~")).resolve()  # noqa: PTH111 (`Path.home` raises for a user who has none)
    if prefix.resolve() in (home, (home / ".local").resolve()):
        return _matches(prefix, _PERSONAL_PARTS)
    if prefix.parent.name == "node_modules" or os.path.exists(prefix / "src/runtime/proc.go"):  # noqa: PTH110
        return [prefix]  # npm and Go keep their files in no fixed parts
    homebrew = ("Cellar", "opt") if os.path.exists(prefix / "Cellar") else ()  # noqa: PTH110
    own_settings = () if prefix == Path("/usr") else (*_CERTIFICATES, "etc/php*", "etc/conf.d", "etc/openssl*/cert.pem")
    return _matches(prefix, (*_PARTS, *homebrew, *own_settings))


def settings(*, for_builds: bool) -> list[Path]:
    names = (*_SETTINGS, *_INDEX_SETTINGS) if for_builds else _SETTINGS
    return [path for folder in ("/etc", "/usr/etc", "/usr/local/etc") for path in _matches(Path(folder), names)]


def named_for_builds(variables: Mapping[str, str]) -> list[Path]:
    """The certificates and the local indexes in the node's own variables, which builds inherit."""
    values = (value for name, value in variables.items() if _NAMES_BUILD_FILES.fullmatch(name))
    words = (word.removeprefix("file://") for value in values for word in (value, *re.split(r"[\s,|]+", value)))
    return [Path(word) for word in words if word.startswith("/")]


def private_among(paths: Iterable[Path]) -> Iterator[Path]:
    """What not every user may read, in or below these. A node that is root owns it, and so would its workers."""
    for path in paths:
        with suppress(OSError):
            if not (mode := path.stat().st_mode) & stat.S_IROTH:
                yield path
            elif stat.S_ISDIR(mode):
                with os.scandir(path) as entries:
                    yield from private_among([Path(entry) for entry in entries if not entry.is_symlink()])


def _holds_versions(folder: Path) -> bool:
    return any(_matches(folder, ("versions", "installs")))


def _matches(folder: Path, patterns: Iterable[str]) -> Iterator[Path]:
    for pattern in patterns:
        if "*" in pattern:
            with suppress(OSError):
                yield from folder.glob(pattern)
        elif os.path.exists(f"{folder}/{pattern}"):  # noqa: PTH110 (`Path.exists` raises where it may not look)
            yield folder / pattern
