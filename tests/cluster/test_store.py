"""The suites that the embedded store passes, against the real API server; and what only that server can show."""

import pytest

from fissile.kube import kubeconfig
from fissile.kube.errors import Expired, Forbidden
from fissile.model.crds import crds
from fissile.model.kinds import CONFIG_MAP, FUNCTION, TIME_TRIGGER
from fissile.store.rest import RestStore
from tests.control import test_lease
from tests.store import test_contract, test_verdicts
from tests.support.objects import build
from tests.support.stores import config_map, take, timer

TestStoreContract = test_contract.TestStoreContract
TestLeaseContract = test_lease.TestLeaseContract
test_the_store_gives_the_schemas_verdicts = test_verdicts.test_the_store_gives_the_schemas_verdicts


@pytest.fixture(scope="module")
def admin(cluster):
    with cluster.with_crds(crds()):
        yield kubeconfig.from_files(str(cluster.kubeconfig))


@pytest.fixture
async def store(admin):
    # With pages this small, every list in the suite has several.
    async with RestStore(admin, page_size=2) as store:
        yield store


@pytest.fixture
def other_namespace(cluster):
    with cluster.namespace() as name:
        yield name


async def test_a_watch_from_long_ago_expires(store, namespace):
    await store.create(TIME_TRIGGER, timer(namespace))
    with pytest.raises(Expired):
        await take(store.watch(TIME_TRIGGER, namespace, "1"), 1)


async def test_a_quiet_watch_is_ended_by_the_server_before_it_counts_as_silent(admin, namespace):
    async with RestStore(admin, watch_seconds=8) as store:
        since = (await store.list(TIME_TRIGGER, namespace)).resource_version
        assert {event.type async for event in store.watch(TIME_TRIGGER, namespace, since)} <= {"BOOKMARK"}


async def test_an_account_without_rights_is_forbidden(cluster, namespace, tmp_path):
    async with RestStore.from_kubeconfig(
        path=cluster.kubeconfig_for(namespace, "default", tmp_path / "config")
    ) as store:
        with pytest.raises(Forbidden, match='cannot list resource "configmaps"'):
            await store.list(CONFIG_MAP, namespace)


async def test_apply_removes_what_it_no_longer_names_and_keeps_others_fields(store, namespace):
    await store.apply(CONFIG_MAP, config_map(namespace, data={"a": "1", "b": "2"}))
    await store.patch(CONFIG_MAP, namespace, "settings", {"data": {"c": "3"}})
    assert (await store.apply(CONFIG_MAP, config_map(namespace, data={"a": "9"})))["data"] == {"a": "9", "c": "3"}


async def test_kubectl_shows_the_columns_under_the_short_name(store, kubectl, namespace):
    await store.create(
        FUNCTION, build(FUNCTION, namespace, {"spec.InvokeStrategy.ExecutionStrategy.ExecutorType": "poolmgr"})
    )
    status = {"servingRevision": "r1", "conditions": [{"type": "Ready", "status": "True", "reason": "Available"}]}
    await store.patch(FUNCTION, namespace, "subject", {"status": status}, status=True)
    head, row = (line.split() for line in kubectl("get", "fn", f"--namespace={namespace}").splitlines())
    assert head == ["NAME", "ENVIRONMENT", "EXECUTOR", "SERVING", "READY", "REASON", "AGE"]
    assert row[:-1] == ["subject", "python", "poolmgr", "r1", "True", "Available"]
