"""`pulumi up` on `prod` as the last release installed it, with that release's program, stack file and images."""

import itertools
import threading
import time

import pytest

from fissile.model import kinds, names
from tests.cluster.installed import TENANT, database_settings, open_install
from tests.faults.earlier import Earlier, switch_to_this_commit
from tests.faults.functions import deploy_steady
from tests.faults.traffic import Traffic, echo
from tests.faults.upgrades import agent_of
from tests.harness import engine
from tests.harness.engine import refusal
from tests.harness.reset import CRDS, NAMESPACES
from tests.invocations.jobs import ASYNC
from tests.support.waiting import wait_for

RELEASE = "48b4037"
pytestmark = [pytest.mark.long, pytest.mark.timeout(2400, func_only=True)]


def lasting(api):
    """The uids of all that holds data, and the values of the generated secrets."""
    installed = {crd["spec"]["names"]["kind"] for crd in api.items(CRDS)}
    custom = [kind.path() for kind in kinds.CUSTOM_KINDS if kind.name in installed]
    paths = [NAMESPACES, CRDS, kinds.CLAIM.path(), *custom]
    found = {raw["metadata"]["uid"] for path in paths for raw in api.items(path) if not _is_a_tests(raw)}
    return found | {api.get(kinds.SECRET.path("fission", names.MASTER_SECRET))["data"]["secret"]}


def _is_a_tests(raw):
    return raw["metadata"]["name"].startswith("test-")


def test_it_loses_no_object_and_fails_no_call(empty_cluster, images, repository, aws, api, tmp_path):
    (tmp_path / "release").mkdir()
    release = Earlier(tmp_path / "release", RELEASE)
    old, _ = release.push(images, "platform", "python")
    # What that release's users did to get past its launcher's error.
    (release.root / "infra/.venv").symlink_to("../.venv")
    unknown_then = {"tenants": {TENANT: {"ingress": None}}, "database": None}
    prod = open_install(
        empty_cluster,
        tmp_path,
        "prod",
        repository,
        aws,
        project=release.root,
        changes=unknown_then,
        env=release.variables,
    )
    prod.up()
    prod.url, plain = prod.cluster_url(), engine.outputs(prod.stack)["routerUrl"]

    with prod.site("default") as site, prod.site(TENANT) as team:
        steady, teams = deploy_steady(site), deploy_steady(team)
        # Its worker stops between calls, so each is a cold start.
        cold = team.deploy(teams.env, echo(), idletimeout=1)
        assert {agent_of(pod) for space in ("default", TENANT) for pod in prod.workers(space)} == {old}
        before = lasting(api)

        switch_to_this_commit(prod, release)
        engine.configure(prod.stack, {"database": database_settings(empty_cluster)})
        said = refusal(prod.stack.preview)
        assert "This would stop serving Function default/" in said
        assert "Set router.service.plainHttp to true to keep it" in said

        colds, done = [], threading.Event()

        def call_cold():
            while not done.is_set():
                colds.append(prod.call(f"/{cold}").status_code)
                wait_for(lambda: done.is_set() or not team.workers(cold), "its worker to stop", 300)

        caller = threading.Thread(target=call_cold, daemon=True)
        with Traffic(plain, [*steady.names, *teams.names], callers=4, pause=0.1) as traffic:
            caller.start()
            began = time.monotonic()
            prod.up({"servedNamespaces": ["default"], "router": {"service": {"plainHttp": True}}})
            print(f"`pulumi up` took {time.monotonic() - began:.0f} s")
            new = {images.reference("platform")}

            def renewed():
                return set(map(agent_of, itertools.chain(prod.workers("default"), prod.workers(TENANT)))) == new

            wait_for(renewed, "the old agents to be replaced", 600)
            traffic.flows()
            done.set()
            caller.join()
        print(f"{traffic.summary()}; {len(colds)} cold starts")
        assert traffic.failures == []
        assert set(colds) == {200} and len(colds) > 2
        assert before <= lasting(api)
        location = prod.call(f"/{cold}", headers=ASYNC).headers["Location"]
        assert prod.call(f"{location}/result?wait=60").status_code == 200
    assert engine.outputs(prod.stack)["routerUrl"] == plain
    assert engine.changes(prod.stack, refresh=False) == []
