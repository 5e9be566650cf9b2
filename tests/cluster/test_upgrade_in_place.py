"""`pulumi up` on `prod` as an earlier commit installed it. FISSILE_TEST_EARLIER names that commit."""

import pytest

from fissile.model import kinds
from tests.cluster.installed import TENANT, open_install
from tests.faults.earlier import Earlier, switch_to_this_commit
from tests.faults.functions import deploy_steady
from tests.faults.traffic import Traffic
from tests.faults.upgrades import agent_of
from tests.harness import engine
from tests.invocations.jobs import Jobs
from tests.invocations.numbered import ECHO, Numbered
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.long, pytest.mark.timeout(2400, func_only=True)]


def test_an_up_from_an_earlier_commit_replaces_no_resource_and_no_pool(
    empty_cluster, images, repository, aws, api, tmp_path
):
    (tmp_path / "earlier").mkdir()
    earlier = Earlier(tmp_path / "earlier")
    old, _ = earlier.push(images, "platform", "python")
    own = {"archives": {"s3": {"bucket": "in-place"}}}  # moto's servers in one process share their buckets
    prod = open_install(
        empty_cluster, tmp_path, "prod", repository, aws, project=earlier.root, changes=own, env=earlier.variables
    )
    prod.up()
    prod.url = prod.cluster_url()

    with prod.site(TENANT) as team:
        steady = deploy_steady(team)
        calls = Numbered(lambda: prod.url, Jobs(team, steady.env).deploy(ECHO, requestsPerPod=10, concurrency=2))

        def groups():
            return {raw["metadata"]["name"]: raw["metadata"]["uid"] for raw in api.items(kinds.DEPLOYMENT.path(TENANT))}

        before, agents = groups(), lambda: set(map(agent_of, prod.workers(TENANT)))
        assert len(before) > 1 and agents() == {old}

        switch_to_this_commit(prod, earlier)
        changes = engine.changes(prod.stack, refresh=False)
        print(*changes, sep="\n")
        assert {operation for operation, _, _ in changes} == {"update"}

        with Traffic(prod.url, steady.names, callers=2, pause=0.1) as traffic, calls.sending():
            calls.reach(6000)
            with calls.trickling():
                prod.up()
            wait_for(lambda: agents() == {images.reference("platform")}, "the old agents to be replaced", 600)
            traffic.flows()
        assert traffic.failures == []
        assert groups() == before
        calls.check()
