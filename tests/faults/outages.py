"""What the platform depends on goes away, and comes back."""

import time
from urllib.parse import urlsplit

import pytest

from fissile.client.packaging import archives
from fissile.model.kinds import ENVIRONMENT
from tests.archives.scenarios import packed, point
from tests.faults.kills import assert_nothing_leaked
from tests.faults.pods import API_PORT, name_of, refusing
from tests.faults.traffic import Traffic, echo

API_OUTAGE_SECONDS = 60


def restarts(prod):
    pods = prod.api.items(f"/api/v1/namespaces/{prod.namespace}/pods")
    return {name_of(pod): [one["restartCount"] for one in pod["status"].get("containerStatuses", ())] for pod in pods}


class Outages:
    @pytest.mark.long
    def test_warm_calls_go_on_with_no_api_server_and_what_was_missed_is_done_afterwards(self, prod, site, steady):
        before = restarts(prod)
        with Traffic(prod.url, steady.names) as traffic:
            with refusing(prod, API_PORT):
                ends = time.monotonic() + API_OUTAGE_SECONDS
                site.set_code(steady.pooled, echo("missed"))
                while time.monotonic() < ends:
                    traffic.flows()
                # So the services were indeed cut off.
                assert "missed" not in {call.answer["version"] for call in traffic.answered(steady.pooled)}
            returned = time.monotonic()
            traffic.shows(steady.pooled, "version", lambda value: value == "missed")
            print(f"the missed update served {time.monotonic() - returned:.1f} s after the outage")
        print(traffic.summary())
        assert traffic.failures == []
        assert site.call(site.deploy(steady.env, echo("after")))["version"] == "after"
        assert_nothing_leaked(prod, site, steady)
        assert restarts(prod) == before

    @pytest.mark.long
    def test_warm_calls_go_on_with_no_s3_and_a_cold_function_comes_back_unasked(self, prod, site, steady):
        cold = site.deploy(steady.env, echo(), idletimeout=1, wait=False)
        point(site, cold, archives.store(site.api, site.namespace, packed("stored")))
        site.loaded(cold)
        site.idle_out(cold)
        with Traffic(prod.url, steady.names) as traffic:
            with refusing(prod, urlsplit(prod.aws.endpoint).port):
                assert site.get(cold).status_code == 503
                assert "DownloadFailed" in site.reports(cold, "Ready", "False").message
                traffic.flows()
            returned = time.monotonic()
            site.reports(cold, "Ready", "True")
            print(f"it was ready again {time.monotonic() - returned:.1f} s after the outage")
            assert site.call(cold)["version"] == "stored"
        print(traffic.summary())
        assert traffic.failures == []

    @pytest.mark.long
    def test_calls_and_deploys_go_on_with_no_webhook(self, prod, site, steady):
        runtime = {"image": "some/server", "podspec": {"containers": [{"name": "misnamed", "image": "some/server"}]}}
        odd = ENVIRONMENT.manifest(site.namespace, "odd", spec={"version": 3, "runtime": runtime})

        def webhook_refuses():
            reply = prod.api.request("POST", ENVIRONMENT.path(site.namespace), odd, dryRun="All")
            return "admission webhook" in reply.text

        with Traffic(prod.url, steady.names) as traffic:
            with prod.stopped("webhook"):
                assert not webhook_refuses()
                site.set_code(steady.pooled, echo("unchecked"))
                traffic.shows(steady.pooled, "version", lambda value: value == "unchecked")
            site.until(webhook_refuses, "the webhook to check again")
        print(traffic.summary())
        assert traffic.failures == []
