"""Spare workers whose agents cannot decrypt a specialize request, with the real executor and real Python workers."""

from dataclasses import replace

from fissile.workers.local.worker import LocalWorker
from tests.router.test_with_executor import deploy, site  # noqa: F401


async def test_code_goes_only_to_a_worker_that_can_decrypt(site, monkeypatch):  # noqa: F811
    view, earlier = LocalWorker.view, []

    def view_with_age(worker):
        """The first to be ready is of an earlier version, and so is the spare that would be taken."""
        seen = view(worker)
        earlier.extend([worker] if seen.ready and not earlier else [])
        return replace(seen, encrypts=worker not in earlier)

    monkeypatch.setattr(LocalWorker, "view", view_with_age)
    router = await site.start_router()
    await deploy(site, poolsize=2)
    assert (await router.ask("/hello")).status == 200
    assert [one.claimed for one in site.directory.all() if not one.encrypts] == [False]
