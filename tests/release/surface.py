"""What users' scripts and programs name. `python -m tests.release.surface` adds what is new to surface.txt."""

import importlib
import inspect
import pkgutil
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import msgspec
import pulumi

import fissile_pulumi
import fissile_sdk
from fissile.cli import groups
from fissile.cli.framework import dispatch
from fissile.cli.framework.command import GLOBAL_FLAGS
from fissile.model import invoking
from fissile.settings.router import Login
from fissile.testing import node as testing
from tools.reference import settings as reference

FILE = Path(__file__).with_name("surface.txt")
HEADER = "# Each word after a colon is a promise. To add the new ones: python -m tests.release.surface\n"
_BASES = ("Component", "Part", "AppComponent", "Callee", "Caller")  # which no user makes

# `fissile`, which also prints each route that an aiohttp server is given.
_TELLING_ROUTES = """
import sys
from aiohttp.web_urldispatcher import UrlDispatcher
from fissile.cli.main import main

def freeze(self, freeze=UrlDispatcher.freeze):
    print("".join(f"route {one.method} {one.resource.canonical}\\n" for one in self.routes()), flush=True)
    freeze(self)

UrlDispatcher.freeze = freeze
sys.exit(main())
"""


def present():
    """Pairs of an owner and a name, such as `command function create` and `--code`."""
    return {*_commands(), *_served(), *_settings(), *_components(), *_members("testing", testing.Node), *_sdk()}


def stored():
    lines = (line.rpartition(": ") for line in FILE.read_text().splitlines() if not line.startswith("#"))
    return {(owner, name) for owner, _, names in lines for name in names.split()}


def _sdk():
    yield from (("sdk", name) for name in fissile_sdk.__all__)
    for class_ in (fissile_sdk.Invocation, fissile_sdk.State):
        yield from _members("sdk", class_)


def _commands():
    yield from (("command", spelling) for flag in GLOBAL_FLAGS for spelling in flag.spellings)
    for alias, group in groups.modules().items():
        yield f"command {group}", alias
        for verb, command in dispatch.load(group).by_name.items():
            owner = f"command {group} {command.names[0]}".strip()
            yield owner, verb.rpartition(" ")[2] or group
            for flag in command.own_flags:
                yield from ((owner, spelling) for spelling in flag.spellings)
                yield from ((f"{owner} {flag.name}", value) for value in getattr(flag.read, "allowed", ()) if value)


def _served():
    program = sys.executable, "-c", _TELLING_ROUTES
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.object(testing, "PROGRAM", program),
        testing.Node(Path(home)) as node,
    ):
        for method, path in re.findall(r"^route (\S+) (\S+)$", node.output(), re.M):
            yield "route " + re.sub(r"{[^}]*}", "{}", path), method
        # The router has no table of its own paths.
        for path in ("/readyz", "/router-healthz", "/_version"):
            if node.call(path).status == 200:
                yield "router", path
        # Nor has Fn's API.
        for path in ("/v2/apps", "/v2/fns", "/v2/triggers"):
            with node.api.open("GET", path) as reply:
                yield from [(f"route {path}", "GET")] * (reply.status != 404)
        with node.api.open("GET", "/metrics") as reply:
            yield from re.findall(r"# TYPE (\w+) (\w+)", reply.read().decode())
    yield "router", invoking.INTERNAL_PREFIX
    yield "router", Login().path


def _settings():
    for key in re.findall(r"(?m)^\| `([^`]+)`", reference.page()):
        section, _, name = key.rpartition(".")
        yield f"setting {section}".strip(), name


def _components():
    yield from (("fissile_pulumi", name) for name in fissile_pulumi._MODULES)
    for found in pkgutil.walk_packages(fissile_pulumi.__path__, "fissile_pulumi."):
        for name, one in vars(importlib.import_module(found.name)).items():
            if inspect.isclass(one) and one.__module__ == found.name and not name.startswith("_"):
                owner = f"{found.name}.{name}"
                if issubclass(one, pulumi.ComponentResource) and name not in _BASES:
                    yield from ((owner, parameter) for parameter in inspect.signature(one).parameters)
                    yield from ((f"{owner} outputs", output) for output in inspect.get_annotations(one))
                elif issubclass(one, msgspec.Struct):
                    yield from ((owner, field) for field in one.__struct_fields__)


def _members(owner, class_):
    for name, method in inspect.getmembers(class_, inspect.isfunction):
        if not name.startswith("_"):
            yield from ((f"{owner} {name}", parameter) for parameter in inspect.signature(method).parameters)


def extend():
    by_owner = defaultdict(list)
    for owner, name in sorted(stored() | present()):
        by_owner[owner].append(name)
    FILE.write_text(HEADER + "".join(f"{owner}: {' '.join(names)}\n" for owner, names in by_owner.items()))


if __name__ == "__main__":
    extend()
