"""Provisioned concurrency, on every target. A subclass supplies the fixtures `site` and `env`."""

from datetime import UTC, datetime, timedelta

import pytest

from fissile.kube.errors import ApiError
from fissile.model import names
from fissile.model.kinds import FUNCTION
from tests.serving.scenarios import BROKEN, go_cold
from tests.support.site import probe


def window(opens_in, seconds, target):
    """One that opens once a year, that many seconds from now."""
    opens = datetime.now(UTC) + timedelta(seconds=opens_in)
    start = f"CRON_TZ=UTC {opens.second} {opens.minute} {opens.hour} {opens.day} {opens.month} *"
    return {"name": "rush", "start": start, "duration": f"{seconds}s", "target": target}


def provisioned(site, name, count):
    """The workers that are labelled so, once there are that many and the status agrees."""

    def settled():
        found = site.workers(labels={names.FUNCTION_NAME: name, names.PROVISIONED: "true"})
        status = site.status(name)
        assert (len(found), status.provisioned_ready, status.provisioned_target) == (count,) * 3
        return [found]

    return site.until(settled, f"{count} provisioned workers")[0]


class Provisioned:
    def test_workers_start_with_no_call_and_idle_out_once_they_are_surplus(self, site, env):
        name = site.deploy(env, idletimeout=1, provisionedConcurrency={"target": 2})
        warm, revision = provisioned(site, name, 2), site.latest(name)
        site.reports(name, "Provisioned", "True", "ProvisionedSatisfied")
        with site.gate() as gate:
            replies = gate.send(name, 3)
            gate.wait_for(3)
            gate.drain(replies)
        site.until(lambda: site.workers(name) == warm, "only the further worker to stop")
        site.patch(FUNCTION, name, spec={"provisionedConcurrency": {"target": 1}})
        kept = provisioned(site, name, 1)
        site.until(lambda: site.workers(name) == kept, "the surplus worker to stop")
        assert (kept < warm, site.latest(name)) == (True, revision)

    @pytest.mark.long
    def test_a_window_is_warmed_ahead_from_a_base_of_zero(self, site, env):
        spec = {"target": 0, "windows": [window(50, 600, 2)]}
        name = site.deploy(env, idletimeout=1, provisionedConcurrency=spec)
        provisioned(site, name, 2)
        assert "ahead of window 'rush'" in site.holds(name, "Provisioned").message
        site.patch(FUNCTION, name, spec={"provisionedConcurrency": {"windows": [window(-600, 603, 2)]}})
        site.reports(name, "Provisioned", "False", "ProvisionedDisabled")
        go_cold(site, name)

    @pytest.mark.long
    def test_an_update_keeps_the_number_and_a_failed_one_keeps_the_workers(self, site, env):
        name = site.deploy(env, provisionedConcurrency={"target": 3})
        first = provisioned(site, name, 3)
        site.set_code(name, BROKEN)
        site.reports(name, "Loaded", "False", "LoadFailed")
        assert provisioned(site, name, 3) == first
        with site.steady_calls(name) as answers:
            site.set_code(name, probe("two"))
            site.until(lambda: answers[-1]["version"] == "two")
        site.until(lambda: not provisioned(site, name, 3) & first, "three workers of the new code")

    def test_its_concurrency_limits_it(self, site, env):
        name = site.deploy(env, concurrency=1, provisionedConcurrency={"target": 5})
        assert "more than its concurrency" in site.reports(name, "Provisioned", "True", "ProvisionedClamped").message
        assert site.status(name).provisioned_spec_target == 5
        provisioned(site, name, 1)

    def test_a_window_that_cannot_be_read_is_refused(self, site, env):
        with pytest.raises(ApiError, match=r"windows\[0\].start"):
            site.deploy(env, provisionedConcurrency={"windows": [window(0, 60, 1) | {"start": "at eight"}]})
