"""The leader lease. tests/cluster/test_store.py runs the contract class against a real API server too."""

import asyncio

import pytest

from fissile.base.tasks import forever, running
from fissile.control.lease import Lease
from fissile.kube.errors import Unavailable
from fissile.model.kinds import LEASE
from tests.support.stores import LOCAL_STORES, local_store
from tests.support.waiting import eventually

SECONDS = 1


class Link:
    """A replica's way to the store, which can be cut."""

    def __init__(self, store):
        self._store, self.fault, self.reads = store, None, 0

    def __getattr__(self, verb):
        async def call(*args, **options):
            if self.fault == "refuses":
                raise Unavailable("cut off")
            if self.fault == "hangs":
                await forever()
            try:
                return await getattr(self._store, verb)(*args, **options)
            finally:
                self.reads += verb == "get"

        return call


class Election:
    def __init__(self, store, namespace):
        self._store, self._namespace = store, namespace
        self.links, self.leases, self.leading, self.overlaps = {}, {}, set(), 0

    def replica(self, name, seconds=SECONDS):
        async def work():
            self.overlaps += len(self.leading)
            self.leading.add(name)
            try:
                await forever()
            finally:
                self.leading.remove(name)

        self.links[name] = Link(self._store)
        self.leases[name] = Lease(self.links[name], self._namespace, "role", name, seconds)
        return running({name: self.leases[name].lead(work)})

    async def led_by(self, *names):
        await eventually(lambda: self.leading == set(names), f"{names} to lead", timeout=60)

    async def has_read(self, name, times):
        enough = self.links[name].reads + times
        await eventually(lambda: self.links[name].reads >= enough, f"{name} to read the lease", timeout=60)


@pytest.fixture(params=LOCAL_STORES)
async def store(request, tmp_path):
    async with local_store(request.param, tmp_path) as store:
        yield store


class TestLeaseContract:
    async def test_of_replicas_that_start_together_one_leads(self, store, namespace):
        election = Election(store, namespace)
        async with election.replica("a", 600), election.replica("b", 600), election.replica("c", 600):
            await eventually(lambda: election.leading and all(link.reads for link in election.links.values()))
            assert election.leading == {(await store.get(LEASE, namespace, "role"))["spec"]["holderIdentity"]}
        assert election.overlaps == 0

    async def test_a_leader_that_stops_hands_over_without_the_wait(self, store, namespace):
        election = Election(store, namespace)
        async with election.replica("a", 600):
            await election.led_by("a")
        async with election.replica("b", 600):
            await election.led_by("b")

    @pytest.mark.parametrize("fault", ["refuses", "hangs"])
    async def test_a_leader_that_is_cut_off_stands_down_before_another_leads(self, store, namespace, fault):
        election = Election(store, namespace)
        async with election.replica("a"):
            await election.led_by("a")
            election.links["a"].fault = fault
            async with election.replica("b"):
                await election.led_by("b")
                election.links["a"].fault = None
            await election.led_by("a")
        assert election.overlaps == 0

    async def test_a_standby_waits_as_long_as_the_leader_was_promised(self, store, namespace):
        election = Election(store, namespace)
        async with election.replica("a", 600):
            await election.led_by("a")
            async with election.replica("b"):
                await election.has_read("b", 18)  # over its own whole duration
                assert (election.leading, election.leases["b"].holder) == ({"a"}, "a")

    async def test_deleting_the_lease_makes_no_second_leader(self, store, namespace):
        election = Election(store, namespace)
        async with election.replica("a", 600):
            await election.led_by("a")
            async with election.replica("b"):
                await eventually(lambda: election.leases["b"].holder == "a")
                await store.delete(LEASE, namespace, "role")
                await election.has_read("b", 4)
        assert election.overlaps == 0


async def test_work_that_fails_ends_the_replica_and_frees_the_lease(store, namespace):
    async def work():
        raise ValueError("broken")

    with pytest.raises(ValueError, match="broken"):
        await asyncio.wait_for(Lease(store, namespace, "role", "a").lead(work), 60)
    assert not (await store.get(LEASE, namespace, "role"))["spec"]
