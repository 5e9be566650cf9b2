"""The builder manager in a pod of its own, with only its own rights, and results that go to S3."""

from fissile.model.kinds import DEPLOYMENT, ENVIRONMENT
from tests.builder.helpers import COPY, BuildClient, script


def test_it_builds_and_replaces_an_outdated_builder(images, prod):
    images.push("python-builder")

    def builders():
        found = prod.api.items(DEPLOYMENT.path(prod.tenant), labelSelector=f"owner=buildermgr,envName={env}")
        return {raw["metadata"]["name"] for raw in found}

    with prod.site(prod.tenant) as site:
        builder = BuildClient(site, None)
        name = builder.package(env := builder.environment(), script(COPY, data="kept"))
        first = builder.ended(name).build.group
        assert (builder.result(name)["data"], builders()) == (b"kept", {first})
        site.patch(ENVIRONMENT, env, spec={"keeparchive": True, "imagepullsecret": "unused"})
        second = builder.ended(name).build.group
        site.until(lambda: builders() == {second} != {first}, "the outdated builder to go")
    assert "forbidden" not in prod.logs("buildermgr")
