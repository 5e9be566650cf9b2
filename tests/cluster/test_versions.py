"""Versions, aliases and canaries on `prod`: two routers, and a tenant's deployer."""

import os
from pathlib import Path

import pytest

from fissile.model.kinds import CANARY, FUNCTION_VERSION, SECRET
from tests.harness import engine
from tests.versions import scenarios
from tests.versions.scenarios import load, shop  # noqa: F401

PROJECT = Path(__file__).parent / "projects" / "versions"


@pytest.fixture(scope="module")
def deployer(prod, tmp_path_factory):
    return prod.cluster.kubeconfig_for(prod.tenant, "fissile-deployer", tmp_path_factory.mktemp("team") / "config")


@pytest.fixture
def site(prod, deployer, fissile, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", os.fspath(deployer))
    with prod.site(prod.tenant, deployer) as site:
        yield site


@pytest.fixture(scope="module")
def env(prod):
    with prod.site(prod.tenant) as site:
        yield site.environment(poolsize=2)


class TestOnTwoRouters:
    test_under_load = scenarios.UnderLoad.test_publishing_moving_canaries_and_rollbacks_fail_only_the_bad_versions_calls


@pytest.mark.long
class TestTheRestOnTwoRouters(scenarios.Versions, scenarios.OwnWorkers):
    test_deploy = scenarios.UnderLoad.test_deploy_with_canary_releases_in_steps_and_rolls_back_by_itself


@pytest.mark.long
@pytest.mark.timeout(900, func_only=True)
def test_pulumi_moves_an_alias_and_starts_canaries_and_then_previews_nothing(site, deployer, pulumi_stack):
    stack = pulumi_stack("team", PROJECT, {"edition": "one"}, {"KUBECONFIG": os.fspath(deployer)})

    def write(code, **config):
        Path(stack.workspace.work_dir, "app.py").write_text(scenarios.CODE.format(code=code))
        engine.configure(stack, {"edition": code, **config})

    def serving(path):
        return {(answer["code"], answer["edition"]) for answer in (site.call(path, router) for router in range(6))}

    def verdict():
        site.until(lambda: site.read(CANARY, "gradual.default").status.status != "pending", "the canary to end")
        return site.read(CANARY, "gradual.default").status.status

    write("one")
    stack.up()
    assert (engine.outputs(stack)["version"], engine.changes(stack)) == ("pinned-v1", [])
    site.until(lambda: all(site.get(path, router).is_success for path in ("pinned", "gradual") for router in (0, 1)))
    with load(site, "pinned", "gradual") as seen:
        write("two")
        assert any("FunctionAlias" in str(change) for change in engine.changes(stack, refresh=False))
        stack.up()
        assert (verdict(), serving("pinned"), serving("gradual")) == ("succeeded", *[{("two", "two")}] * 2)
        assert engine.changes(stack) == []

        write("bad", pin="v1")
        try:
            stack.up()
        except Exception as error:  # the canary may be over before `up` has seen its first step
            assert "takes every call again" in str(error)
        assert (verdict(), serving("pinned"), serving("gradual")) == ("failed", {("one", "one")}, {("two", "two")})
        assert engine.changes(stack) == []
    assert set(seen) == {(200, "one"), (200, "two"), (500, "bad")}

    stack.destroy()
    labels = {"fissile.dev/variables-of": None}
    site.until(lambda: not site.api.list(FUNCTION_VERSION, site.namespace), "the versions to go")
    site.until(lambda: not site.api.list(SECRET, site.namespace, labels), "the Secrets to go")
