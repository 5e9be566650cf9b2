"""Changes under load, on either target. A subclass supplies `site` and `steady`."""

from fissile.model.kinds import ENVIRONMENT, SECRET
from tests.faults.traffic import Traffic, echo
from tests.support.site import encoded


class Updates:
    def test_new_code_a_new_secret_and_a_new_environment_fail_no_call(self, site, steady):
        runtime = {"container": {"name": steady.env, "env": [{"name": "STAGE", "value": "two"}]}}
        changes = {
            "version": lambda: [site.set_code(name, echo("two")) for name in steady.names],
            "TOKEN": lambda: site.patch(SECRET, steady.secret, data={"value": encoded("two")}),
            "STAGE": lambda: site.patch(ENVIRONMENT, steady.env, spec={"runtime": runtime}),
        }
        with Traffic(site.routers[0], steady.names) as traffic:
            for field, change in changes.items():
                change()
                for name in steady.names:
                    traffic.shows(name, field, lambda value: value == "two")
        print(traffic.summary())
        assert traffic.failures == []
