import os
import shutil
import signal

import pytest

from fissile.model.kinds import ENVIRONMENT
from tests.builder.helpers import COPY, BuildClient, at_gate, script
from tests.builder.scenarios import Scenarios
from tests.support.site import Site


@pytest.fixture
def builder(node):
    with Site(node.api, [node.url]) as site:
        yield BuildClient(site, node.cli)


@pytest.fixture
def env(builder):
    return builder.environment()


class TestEmbedded(Scenarios):
    pass


def test_a_package_that_came_before_its_environment_is_built_once_that_exists(builder):
    name = builder.package("later", script(COPY))
    assert "Environment 'later' does not exist" in builder.failure(name)
    builder.site.create(ENVIRONMENT, "later", spec={"version": 3, "runtime": {"image": "builtin:python"}})
    assert "has no builder" in builder.failure(name)
    builder.site.patch(ENVIRONMENT, "later", spec={"builder": {"image": "ghcr.io/fission/python-builder"}})
    builder.ended(name)


def test_a_long_log_keeps_its_end_and_an_endless_one_ends_the_build(builder, env):
    status = builder.ended(builder.package(env, script(f"seq 100000\n{COPY}")))
    assert "\n99999\n100000\n" in status.build_log and len(status.build_log) <= 32 * 1024 < status.build.log_start
    flood = script("python3 -c \"print('x' * 70_000_000)\"\n" + COPY)
    assert "wrote over 64 MiB" in builder.failure(builder.package(env, flood))


def test_each_namespace_has_its_own_cache_and_no_builder_stays(node, builder, env):
    mark = script(f'ls "$FISSILE_BUILD_CACHE" > seen\ntouch "$FISSILE_BUILD_CACHE/mark"\n{COPY}')

    def finds_the_mark(builder, env):
        builder.ended(name := builder.package(env, mark))
        return b"mark" in builder.result(name)["seen"]

    assert [finds_the_mark(builder, env), finds_the_mark(builder, env)] == [False, True]
    with Site(node.api, [node.url], namespace="other") as site:
        other = BuildClient(site, node.cli)
        assert not finds_the_mark(other, other.environment())
    builder.site.until(lambda: not any((node.home.root / "builders" / "workers").iterdir()), "the builders to go")


def test_a_killed_node_builds_again_and_says_what_it_lacks(start_node, tmp_path):
    for program in ("chmod", "cp", "mkdir", "mv", "rm", "sleep"):
        (tmp_path / program).symlink_to(shutil.which(program))
    node = start_node(variables={"PATH": os.fspath(tmp_path)})
    builder = BuildClient(Site(node.api, [node.url]), node.cli)
    assert "needs `bash` on PATH: run" in builder.failure(
        builder.package(builder.environment(language="go"), script(COPY))
    )
    with builder.site.gate() as gate:
        name = builder.package(builder.environment(), script(at_gate(gate) + COPY))
        gate.wait_for(1)
        node.stop(signal.SIGKILL)
        gate.wait_for(0)
        builder.site.api = node.start().api
        gate.wait_for(1)
    builder.ended(name)
    builder.site.http.close()


def test_an_environment_says_whether_its_builder_starts_before_any_build(builder):
    site, env = builder.site, builder.environment(image="builtin:no-such-builder")
    assert "no-such-builder" in site.reports(env, "Ready", "False", kind=ENVIRONMENT).message
    site.patch(ENVIRONMENT, env, spec={"builder": {"image": "builtin:python-builder"}})
    site.reports(env, "BuilderReady", "True", kind=ENVIRONMENT)
    site.reports(env, "Ready", "True", kind=ENVIRONMENT)
    site.patch(ENVIRONMENT, env, spec={"builder": None})
    site.until(lambda: not site.read(ENVIRONMENT, env).status.condition("BuilderReady"), "the condition to go")
