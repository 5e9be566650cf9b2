"""A home whose path has a space, as an early one on macOS has."""

import os
import sys
from pathlib import Path

import pytest

from fissile.settings.home import Home
from fissile.workers.local import builders
from tests.builder.helpers import COPY, BuildClient, script
from tests.harness import install
from tests.support.node import Node
from tests.support.site import Site

EARLY = "Library/Application Support/fissile"
# Like those that node-gyp and mkmf write, it names files by their whole paths.
MAKEFILE = """
all: $(CURDIR)/answer $(FISSILE_BUILD_CACHE)/answer.o
$(CURDIR)/answer: $(FISSILE_BUILD_CACHE)/answer.o
\tcc -o $@ $<
$(FISSILE_BUILD_CACHE)/answer.o: $(CURDIR)/answer.c
\tcc -c -o $@ $<
"""
PROGRAM = '#include <stdio.h>\nint main(void) { printf("%d", 6 * 7); }\n'


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("FISSILE_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def default_on(system, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        return Home.default().root


def test_a_new_home_has_no_space_and_an_early_one_is_still_found(user, monkeypatch):
    assert default_on("darwin", monkeypatch) == user / ".local/share/fissile"
    with Node(user / EARLY) as node:
        node.function("hi", "def main():\n    return 'kept'\n")
    (user / ".local/share/fissile").mkdir(parents=True)
    assert default_on("linux", monkeypatch) == user / ".local/share/fissile"
    with Node(default_on("darwin", monkeypatch)) as node:
        assert node.cli("fn", "test", "--name", "hi").stdout.strip() == "kept"


@pytest.mark.full
@pytest.mark.parametrize("sandboxed", [False, True])
def test_a_native_build_works_there(tmp_path, sandboxed):
    install.require("gcc", "bwrap")
    (tmp_path / "bin").mkdir()
    if not sandboxed:
        (tmp_path / "bin/bwrap").symlink_to("/bin/false")
    variables = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    with Node(tmp_path / EARLY, variables) as node, Site(node.api, [node.url]) as site:
        assert ("without a sandbox" not in node.output()) == sandboxed
        builder = BuildClient(site, node.cli)
        source = script(f"make\n./answer > said\n{COPY}", **{"Makefile": MAKEFILE, "answer.c": PROGRAM})
        builder.ended(name := builder.package(builder.environment(), source))
        assert builder.result(name)["said"] == b"42"
    # A sandboxed function could read what lay outside the home.
    assert any(tmp_path.glob("cache/fissile-builds-*")) != sandboxed


def test_where_builds_go(user, monkeypatch):
    monkeypatch.setattr(builders, "SHARED", shared := user / "shared")
    assert builders.build_root(Path("/home/zoë/.local/share/fissile")) == Path("/home/zoë/.local/share/fissile")
    one, other = builders.build_root(Path("/a b")), builders.build_root(Path("/a(b)"))
    assert one != other and one.parent == other.parent == user.resolve() / ".cache"

    monkeypatch.setenv("HOME", str(user / "a user"))
    assert builders.build_root(Path("/a b")) == shared.resolve() / one.name
    (shared / one.name).chmod(0o777)
    assert builders.build_root(Path("/a b")) == Path("/a b")
