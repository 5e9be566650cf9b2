"""Traffic writes to no resource, so it cannot make a client's update conflict."""

import pytest

from fissile.model.kinds import ENVIRONMENT, FUNCTION, HTTP_TRIGGER, PACKAGE
from fissile.model.names import FINALIZER
from tests.serving.scenarios import go_cold
from tests.support.site import Site


@pytest.mark.long
@pytest.mark.parametrize(
    "spec",
    [{}, {"onceOnly": True}, {"strategy": {"ExecutorType": "newdeploy", "MaxScale": 2}}],
    ids=["poolmgr", "once only", "newdeploy"],
)
def test_cold_starts_scaling_and_idling_write_nothing(node, spec):
    with Site(node.api, [node.url]) as site:
        # With no spare, its pool comes and goes, and with it what the node says of a setting that it ignores.
        runtime = {"image": "builtin:python", "podspec": {"containers": [], "nodeSelector": {"disk": "ssd"}}}
        env = site.environment(poolsize=0, runtime=runtime, resources={"requests": {"memory": "32Mi"}})
        name = site.deploy(env, idletimeout=1, resources={"requests": {"memory": "33Mi"}}, **spec)
        site.reports(name, "SettingsHonoured", "False")
        site.reports(env, "Ready", "True", kind=ENVIRONMENT)
        site.until(lambda: FINALIZER in site.read(FUNCTION, name).metadata.finalizers, "the finalizer")
        site.until(lambda: site.read(PACKAGE, name).status.build_status, "the Package's status")

        def versions():
            objects = ((FUNCTION, name), (PACKAGE, name), (HTTP_TRIGGER, name), (ENVIRONMENT, env))
            return [(one.metadata.resource_version, one.status) for one in (site.read(*each) for each in objects)]

        before = versions()
        go_cold(site, name)
        with site.gate() as gate:
            replies = gate.send(name, 2)
            gate.wait_for(2)
            gate.drain(replies)
        go_cold(site, name)
        assert versions() == before
