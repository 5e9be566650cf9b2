"""The fault suite on `prod`. Its cases are in tests/faults, and docs/operate/reliability.md has their results."""

import httpx
import pytest

from fissile.model.kinds import DEPLOYMENT
from fissile.settings import CommonSettings
from tests.faults import evictions, kills, nodes, outages, overload, soak, updates, upgrades
from tests.faults.functions import deploy_steady
from tests.faults.gauges import gauges
from tests.faults.pods import name_of
from tests.support.waiting import wait_for


@pytest.fixture
def site(prod):
    """Once every service is whole, so that no case suffers from the one before."""

    def are_whole():
        services = prod.api.items(DEPLOYMENT.path(prod.namespace))
        return len(prod.pods("router")) >= 2 and all(
            len(prod.pods(name_of(one))) == one["spec"]["replicas"] for one in services
        )

    wait_for(are_whole, "every service's pods", 180)
    with prod.site(prod.tenant) as site:
        yield site


@pytest.fixture(scope="module")
def steady(prod):
    with prod.site(prod.tenant) as site:
        yield deploy_steady(site)


@pytest.fixture
def measure(prod):
    """Gives the gauges of each pod that calls and deploys pass through."""
    pods = [pod for role in ("router", "executor", "storagesvc") for pod in prod.pods(role)]
    urls = {name_of(pod): f"http://{pod['status']['podIP']}:{CommonSettings().metrics_port}/metrics" for pod in pods}
    with httpx.Client(trust_env=False, timeout=30) as client:
        yield lambda: {name: gauges(client.get(url).text) for name, url in urls.items()}


class TestUpdates(updates.Updates):
    pass


class TestEvictions(evictions.Evictions):
    pass


class TestOutages(outages.Outages):
    pass


@pytest.mark.long
class TestOverload(overload.Overload):
    pass


class TestKills(kills.Kills):
    pass


@pytest.mark.long
class TestNodes(nodes.Nodes):
    pass


class TestSoak(soak.Soak):
    pass


class TestUpgrades(upgrades.Upgrades):
    pass
