"""The bounds on what builds and language servers keep on disk."""

import os
import subprocess

import pytest

from fissile.agent.builds import shell
from fissile.environments import catalog
from fissile.workers.base import Template
from fissile.workers.local import build_caches
from fissile.workers.local.build_caches import Cache, beyond
from fissile.workers.local.builders import CACHES, LocalBuilders
from tests.support.waiting import wait_for
from tests.support.workers import local_site

KIB = 1024


@pytest.mark.parametrize(
    ("caches", "dropped"),
    [
        ([Cache("old", 5, 1), Cache("new", 5, 2)], []),
        ([Cache("old", 5, 1), Cache("new", 6, 2)], ["old"]),
        ([Cache("old", 5, 1), Cache("huge", 11, 2)], ["huge"]),
        ([Cache("building", 6, 1, is_in_use=True), Cache("new", 5, 2)], ["new"]),
        ([Cache("old", 5, 1), Cache("building", 11, 2, is_in_use=True)], []),
    ],
)
def test_which_caches_are_beyond_the_limit(caches, dropped):
    assert beyond(10, caches) == dropped


async def test_a_node_deletes_the_oldest_cache_but_none_that_a_builder_has(tmp_path, monkeypatch):
    monkeypatch.setattr(shell, "CACHE_KIB", 300)
    monkeypatch.setattr(build_caches, "PAUSE_SECONDS", 0)
    for age, namespace in enumerate(["new", "old", "default"]):
        (folder := tmp_path / CACHES / namespace).mkdir(parents=True)
        (folder / "file").write_bytes(os.urandom(120 * KIB))
        os.utime(folder, (0, 1000 - age))
    async with local_site(tmp_path, LocalBuilders, sandbox=False) as site:
        template = Template(container_name="builder", image="builtin:python-builder")
        for group in (site.group(template=template), ended := site.group(template=template, namespace="other")):
            await site.workers.ensure(group)
            await site.filled(group)
        await site.workers.remove(ended.namespace, ended.name)
        await site.until(lambda: not (tmp_path / CACHES / "old").exists(), "the cache to go")
        await site.until(lambda: len(list((tmp_path / "builders/workers").iterdir())) == 1, "its files to go")
        assert sorted(each.parent.name for each in tmp_path.glob(f"{CACHES}/*/file")) == ["default", "new"]


def test_a_builders_pod_empties_its_cache_between_builds_once_it_is_too_large(tmp_path):
    work, cache = tmp_path / "work", tmp_path / "a cache"
    (cache / ".hidden").mkdir(parents=True)
    work.mkdir()

    def after_a_build_that_leaves(size):
        (cache / ".hidden" / str(size)).write_bytes(os.urandom(size))
        (work / shell.RESET).touch()
        wait_for(lambda: not (work / shell.RESET).exists() and (work / shell.READY).exists(), "the next turn")
        return len(list(cache.glob(".hidden/*")))

    with subprocess.Popen(shell.loop_command(str(work), "", str(cache), 300)) as loop:
        try:
            wait_for((work / shell.READY).exists, "the builder")
            assert [after_a_build_that_leaves(size * KIB) for size in (100, 101, 102)] == [1, 2, 0]
            assert cache.is_dir()
        finally:
            loop.terminate()


def test_only_the_latest_used_servers_of_a_language_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "KEPT_SERVERS", 2)
    inputs = [("go", 1), ("node", 1), ("node", 2)]
    other, used, unused = made = [catalog._made_once(tmp_path, *each, lambda _: None) for each in inputs]
    for age, folder in enumerate(made):
        os.utime(folder, (0, age))
    assert catalog._made_once(tmp_path, "node", 1, pytest.fail) == used
    new = catalog._made_once(tmp_path, "node", 3, lambda _: None)
    assert [each.exists() for each in (other, used, unused, new)] == [True, True, False, True]
