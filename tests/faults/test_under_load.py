"""The cases that need no cluster, on the embedded node."""

import pytest

from fissile.model.kinds import CONFIG_MAP
from fissile.store import history
from tests.faults import overload, soak, updates
from tests.faults.functions import deploy_steady
from tests.faults.gauges import gauges
from tests.support.site import Site

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def site(node):
    with Site(node.api, [node.url]) as site:
        yield site


@pytest.fixture(scope="module")
def steady(site):
    return deploy_steady(site)


@pytest.fixture
def measure(node):
    def read():
        with node.api.open("GET", "/metrics") as reply:
            return {"router and the rest": gauges(reply.read().decode())}

    return read


class TestUpdates(updates.Updates):
    pass


class TestOverload(overload.Overload):
    pass


class TestSoak(soak.Soak):
    @pytest.fixture(autouse=True)
    def full_history(self, site):
        """The store keeps its last changes in memory. At the soak's rate they would grow for its whole length."""
        site.create(CONFIG_MAP, "filler", data={"text": "." * 1200})
        for number in range(history.MAX_CHANGES):
            site.patch(CONFIG_MAP, "filler", data={"number": str(number)})
