import pytest

from fissile.base.tasks import running
from fissile.control.informer import Informer
from fissile.control.tenants import Tenants
from fissile.model import names
from fissile.model.kinds import CONFIG_MAP, TIME_TRIGGER
from tests.support.stores import config_map, timer
from tests.support.waiting import eventually


def entry(tenant, accounts="", namespace="fission"):
    data = {"namespace": tenant, "serviceAccounts": accounts}
    return config_map(namespace, f"tenant-{tenant}-entry", data, labels={names.TENANT: tenant})


def namespaces(informer):
    return {trigger.metadata.namespace for trigger in informer.all()}


@pytest.fixture(autouse=True)
async def triggers(store):
    for namespace in "ab":
        await store.create(TIME_TRIGGER, timer(namespace))


async def test_informers_follow_tenants_as_they_come_and_go(store):
    await store.create(CONFIG_MAP, entry("a"))
    tenants = Tenants(store, "fission", all_namespaces=False)
    informer = Informer(store, TIME_TRIGGER, tenants)
    async with running({"informer": informer.run(), "tenants": tenants.run()}):
        await informer.synced()
        assert (namespaces(informer), informer.covers("a"), informer.covers("b")) == ({"a"}, True, False)
        await store.create(CONFIG_MAP, entry("b"))
        await eventually(lambda: namespaces(informer) == {"a", "b"})
        await store.delete(CONFIG_MAP, "fission", "tenant-a-entry")
        await eventually(lambda: namespaces(informer) == {"b"})
        assert (tenants.serves("a"), tenants.serves("b"), informer.covers("a")) == (False, True, False)


@pytest.mark.parametrize(("all_namespaces", "served"), [(False, set()), (True, {"a", "b"})])
async def test_only_a_proper_entry_or_the_setting_serves_a_namespace(store, all_namespaces, served):
    await store.create(CONFIG_MAP, entry(""))
    await store.create(CONFIG_MAP, entry("a", "admin", namespace="a"))
    tenants = Tenants(store, "fission", all_namespaces=all_namespaces)
    informer = Informer(store, TIME_TRIGGER, tenants)
    async with running({"informer": informer.run(), "tenants": tenants.run()}):
        await informer.synced()
        assert (namespaces(informer), tenants.serves("a"), tenants.service_accounts("a")) == (
            served,
            all_namespaces,
            set(),
        )


async def test_followers_hear_of_a_change_to_the_service_accounts(store):
    await store.create(CONFIG_MAP, entry("a", "one, two,"))
    await store.create(CONFIG_MAP, entry("b", "theirs"))
    tenants, heard = Tenants(store, "fission", all_namespaces=False), []
    async with running({"tenants": tenants.run()}):
        await tenants.synced()
        tenants.follow(lambda _: heard.append(tenants.service_accounts("a")))
        assert heard[-1] == {"one", "two"}
        await store.replace(CONFIG_MAP, entry("a", "two"))
        await eventually(lambda: heard[-1] == {"two"})


async def test_a_stopped_informer_watches_nothing_and_catches_up_when_run_again(store):
    await store.create(CONFIG_MAP, entry("a"))
    tenants = Tenants(store, "fission", all_namespaces=False)
    informer = Informer(store, TIME_TRIGGER, tenants)
    async with running({"tenants": tenants.run()}):
        async with running({"informer": informer.run()}):
            await informer.synced()
        await store.create(CONFIG_MAP, entry("b"))
        await store.delete(CONFIG_MAP, "fission", "tenant-a-entry")
        await eventually(lambda: not tenants.serves("a"))
        assert (namespaces(informer), informer.covers("b")) == ({"a"}, False)
        async with running({"informer": informer.run()}):
            await eventually(lambda: namespaces(informer) == {"b"})
