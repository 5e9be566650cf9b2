import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from fissile.base.tasks import running
from fissile.control.tenants import Tenants
from fissile.kube.errors import Unavailable
from fissile.model import names
from fissile.model.archives import named_by
from fissile.model.kinds import CONFIG_MAP, PACKAGE, REVISION
from fissile.node.cluster import ClusterPlatform
from fissile.node.standalone import StandalonePlatform
from fissile.services.archives.pruner import ArchiveReferences, Pruner
from fissile.services.archives.store import ArchiveStore
from fissile.settings.storage import StorageSettings
from tests.archives.helpers import put, sha256, upload
from tests.control.conftest import store  # noqa: F401
from tests.support.objects import build
from tests.support.stores import config_map
from tests.support.waiting import wait_for

HOUR = 3600


@pytest.fixture
async def prune(store):  # noqa: F811
    """A pass now and one some hours later, each by a new leader, in an install that serves `a` and `b`."""
    for name in "ab":
        await store.create(CONFIG_MAP, config_map("fission", name, {}, labels={names.TENANT: name}))
    tenants = Tenants(store, "fission", all_namespaces=False)
    ours = partial(named_by, install_namespace="fission", bucket="ours")

    async def passes(archives, hours=2, on_cluster=False):
        grace = (ClusterPlatform if on_cluster else StandalonePlatform).archive_grace_seconds
        pruner = partial(
            Pruner, archives, ArchiveReferences(store, tenants, ours), StorageSettings(), default_grace=grace
        )
        return await pruner().prune(time.time()) + await pruner().prune(time.time() + hours * HOUR)

    async with running({"tenants": tenants.run()}):
        yield passes


@pytest.fixture
def refer(store):  # noqa: F811
    def create(kind, namespace, field, url):
        name = f"n{os.urandom(4).hex()}"
        return store.create(kind, build(kind, namespace, {f"spec.{field}": {"type": "url", "url": url}}, name))

    return create


@pytest.fixture
def archives(folder_blobs):
    return ArchiveStore(folder_blobs, "us")


async def test_only_what_this_install_wrote_and_nothing_refers_to_goes(blobs, prune, refer):
    archives = ArchiveStore(blobs, "us")
    source, built, serving, unused, coveted = (upload(archives, "a", bytes([number])) for number in range(5))
    by_fission, abandoned = upload(archives, None, b"one"), upload(archives, None, b"two")
    unserved, claimed = upload(archives, "c", b"unserved"), upload(archives, None, b"claimed")
    archives.claim(claimed, "c")
    theirs = upload(ArchiveStore(blobs, "them"), "a", b"theirs")
    put(blobs, by_hand := f"a/{sha256(b'by hand')}", b"by hand")
    await refer(PACKAGE, "a", "source", source.url)
    await refer(PACKAGE, "a", "deployment", built.url)
    await refer(REVISION, "a", "code", serving.url)
    await refer(PACKAGE, "b", "deployment", f"https://ours.s3.amazonaws.com/{by_fission}")
    await refer(PACKAGE, "b", "deployment", coveted.url)

    assert await prune(archives, hours=0.9) == []
    assert set(await prune(archives)) == {unused, coveted, abandoned}
    kept = (source, built, serving, by_fission, unserved, claimed, theirs, by_hand)
    assert {blob.key.partition(".")[0] for blob in blobs.list()} == set(map(str, kept))
    assert len(archives.list(None)) == len(kept)


async def test_what_two_installs_uploaded_stays_until_both_let_go(archives, prune):
    other = ArchiveStore(archives.blobs, "them")
    archive, _ = upload(archives, "a", b"code"), upload(other, "a", b"code")
    assert (await prune(archives), len(archives.list("a"))) == ([], 1)
    assert (await prune(other), archives.blobs.list()) == ([archive], [])


def age(tmp_path):
    for path in (tmp_path / "archives").glob("*/*"):
        os.utime(path, (1, 1))


async def test_a_cluster_spares_an_archive_for_30_days_from_its_last_use(archives, prune, refer, store, tmp_path):  # noqa: F811
    archive = upload(archives, "a", b"code")
    assert await prune(archives, on_cluster=True) == []
    age(tmp_path)
    # A reverted commit names it again, and uploads nothing.
    package = await refer(PACKAGE, "a", "deployment", archive.url)
    assert await prune(archives, hours=24 * 365, on_cluster=True) == []

    await store.delete(PACKAGE, "a", package["metadata"]["name"])
    assert await prune(archives, hours=24 * 29.9, on_cluster=True) == []
    assert await prune(archives, hours=24 * 30.1, on_cluster=True) == [archive]
    assert archives.blobs.list() == []


async def test_a_restored_cluster_has_30_days_to_get_its_packages_back(archives, prune, tmp_path):
    archive = upload(archives, "a", b"code")
    age(tmp_path)
    assert await prune(archives, hours=24 * 29.9, on_cluster=True) == []
    age(tmp_path)  # later passes do not start that time again
    assert await prune(archives, hours=0, on_cluster=True) == [archive]


async def test_the_same_content_is_fresh_again_even_during_a_pass(archives, prune, store, monkeypatch, tmp_path):  # noqa: F811
    before, during, never = (upload(archives, "a", content) for content in (b"before", b"during", b"never"))
    assert await prune(archives, hours=0) == []
    age(tmp_path)
    assert upload(archives, "a", b"before") == before
    listing = store.list

    async def renewing(*arguments):
        assert archives.renew(during)
        return await listing(*arguments)

    monkeypatch.setattr(store, "list", renewing)
    assert await prune(archives, hours=0) == [never]


def test_a_renewal_never_vouches_for_what_is_being_deleted(archives, monkeypatch, tmp_path):
    archive, delete, renewals = upload(archives, "a", b"code"), archives.blobs.delete, []
    age(tmp_path)

    def renew_first(key):
        if key == str(archive):
            renewals.append(thread.submit(archives.renew, archive))
            wait_for(lambda: archives.uploads()[archive] > 1, "the renewal to start")
            with pytest.raises(TimeoutError):
                renewals[0].result(0.2)
        delete(key)

    monkeypatch.setattr(archives.blobs, "delete", renew_first)
    with ThreadPoolExecutor(1) as thread:
        assert archives.retire(archive, 2)
        assert renewals[0].result() is False


@pytest.mark.parametrize("failing", [(PACKAGE, "a"), (REVISION, "b")], ids=["packages", "revisions"])
async def test_nothing_goes_when_any_listing_fails(archives, prune, store, monkeypatch, failing):  # noqa: F811
    for namespace in "ab":
        upload(archives, namespace, b"unused")
    listing, before = store.list, archives.blobs.list()

    async def sometimes(*arguments):
        if arguments == failing:
            raise Unavailable("no answer")
        return await listing(*arguments)

    monkeypatch.setattr(store, "list", sometimes)
    with pytest.raises(Unavailable):
        await prune(archives)
    assert archives.blobs.list() == before
