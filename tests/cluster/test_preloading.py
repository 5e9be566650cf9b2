"""A pod that waits with a function's libraries imported. tests/serving/test_preloading.py has the rules."""

from fissile.model import names
from fissile.model.kinds import FUNCTION
from tests.support import heavy


def test_a_cold_start_takes_a_pod_that_saw_what_an_ordinary_one_does(dev):
    (executor,) = dev.pods("executor")

    def waiting():
        return heavy.waiting(site.http.get(f"http://{executor['status']['podIP']}:8080/metrics").text, dev.tenant)

    with dev.site(dev.tenant) as site:
        env = site.environment(poolsize=2)
        name = heavy.deploy(site, env, heavy.package(), secrets=[site.secret("preloading", token="hush")])
        site.until(lambda: waiting() == 1, "a preloaded pod")
        reply = site.call(name)
        assert (reply["ahead"], reply["saw"]["secrets"], reply["saw"]["version"]) == (True, {"token": "hush"}, "one")
        assert "main.py" in reply["saw"]["files"]

        site.until(lambda: waiting() == 1, "the next one")
        site.api.delete(FUNCTION, dev.tenant, name)
        claimed = {names.ENVIRONMENT_NAME: env, names.MANAGED: "false"}
        site.until(lambda: not site.workers(labels=claimed), "it to go with its function")
