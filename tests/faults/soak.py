"""Mixed calls and deploys for a long time, on either target. A subclass supplies `site`, `steady` and `measure`."""

import io
import itertools
import os
import statistics
import time

import pytest

from fissile.client.packaging import archives
from fissile.client.packaging.packing import Packed
from fissile.model.kinds import SECRET
from fissile.model.resources.package import MAX_LITERAL_BYTES
from tests.archives.scenarios import point
from tests.faults.traffic import Traffic, echo
from tests.serving.scenarios import BROKEN
from tests.support.site import Site, encoded

SECONDS = float(os.environ.get("FISSILE_TEST_SOAK_MINUTES", 20)) * 60
ROUND_SECONDS = 10
# How far the median of the last quarter may lie above that of the second. A leak of one a round is past these counts.
ALLOWED = {"memory": 4 * 1024**2, "descriptors": 8, "tasks": 8, "series": 8}


def live_a_short_life(site, env, number):
    """A function is made, called in several ways, updated well and badly, and deleted."""
    name = site.deploy(env, echo(), requestsPerPod=2, concurrency=1)
    site.call(name)
    assert site.get(f"{name}/no-such-path-{number}").status_code == 404
    with site.gate() as gate:
        gate.drain(gate.send(name, 4))
    code = f"{echo(str(number))}#{'.' * MAX_LITERAL_BYTES}".encode()
    point(site, name, archives.store(site.api, site.namespace, Packed(name, io.BytesIO(code))))
    site.loaded(name)
    site.until(lambda: site.call(name)["version"] == str(number))
    if number % 3 == 0:
        point(site, name, {"url": None} | archives.literal_of(BROKEN.encode()))
        site.reports(name, "Loaded", "False", "LoadFailed")
        site.call(name)


class Soak:
    @pytest.mark.long
    @pytest.mark.timeout(SECONDS + 600, func_only=True)
    def test_memory_descriptors_tasks_and_series_level_off(self, site, steady, measure):
        samples, ends = [], time.monotonic() + SECONDS
        with Traffic(site.routers[0], steady.names, callers=2, pause=0.1) as traffic:
            for number in itertools.takewhile(lambda number: time.monotonic() < ends or number < 4, itertools.count()):
                next_round = time.monotonic() + ROUND_SECONDS
                with Site(site.api, site.routers, site.host, site.namespace) as passing:
                    live_a_short_life(passing, steady.env if number % 4 else passing.environment(), number)
                if number % 6 == 0:
                    site.patch(SECRET, steady.secret, data={"value": encoded(str(number))})
                site.until(lambda due=next_round: time.monotonic() > due)
                samples.append(measure())
        print(f"{len(samples)} rounds; {traffic.summary()}")
        grown = []
        for process, (gauge, allowed) in itertools.product(samples[0], ALLOWED.items()):
            values = [sample[process][gauge] for sample in samples]
            quarters = [statistics.median(values[len(values) * n // 4 : len(values) * (n + 1) // 4]) for n in range(4)]
            print(process, gauge, "by quarter:", *(f"{value:,.0f}" for value in quarters))
            grown += [(process, gauge)] if quarters[3] - quarters[1] > allowed else []
        assert (grown, traffic.failures) == ([], [])
