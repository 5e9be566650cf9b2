"""The builder manager in a pod of its own, with only its own rights, and results that go to S3."""

from fissile.model.kinds import DEPLOYMENT, ENVIRONMENT
from tests.builder.yard import COPY, Yard, script


def test_it_builds_and_replaces_an_outdated_builder(images, prod):
    images.push("python-builder")

    def builders():
        found = prod.api.items(DEPLOYMENT.path(prod.tenant), labelSelector=f"owner=buildermgr,envName={env}")
        return {raw["metadata"]["name"] for raw in found}

    with prod.site(prod.tenant) as site:
        yard = Yard(site, None)
        name = yard.package(env := yard.environment(), script(COPY, data="kept"))
        first = yard.ended(name).build.group
        assert (yard.result(name)["data"], builders()) == (b"kept", {first})
        site.patch(ENVIRONMENT, env, spec={"keeparchive": True, "imagepullsecret": "unused"})
        second = yard.ended(name).build.group
        site.until(lambda: builders() == {second} != {first}, "the outdated builder to go")
    assert "forbidden" not in prod.logs("buildermgr")
