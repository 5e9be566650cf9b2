"""Updates as Fission's CLI makes them: it reads an object, edits it and replaces it, with no retry."""

import pytest

from fissile.kube.errors import ApiError
from fissile.model.kinds import ENVIRONMENT, FUNCTION, QUEUE_TRIGGER, TIME_TRIGGER

NOBODY = {"type": "name", "name": "nobody"}
UNBUILT = {"environment": {"namespace": "", "name": "absent"}, "package": {}, "InvokeStrategy": {}}
CASES = [
    (FUNCTION, UNBUILT, "concurrency", 2, 3),
    (ENVIRONMENT, {"version": 3, "runtime": {"image": "builtin:python"}}, "terminationGracePeriod", 2, 3),
    (TIME_TRIGGER, {"functionref": NOBODY, "cron": "@yearly"}, "cron", "@monthly", "@weekly"),
    (
        QUEUE_TRIGGER,
        {"functionref": NOBODY, "topic": "a", "mqtkind": "keda", "messageQueueType": "stan"},
        "topic",
        "b",
        "c",
    ),
]


@pytest.mark.parametrize(("kind", "spec", "field", "mine", "theirs"), CASES, ids=[case[0].name for case in CASES])
def test_a_status_written_meanwhile_is_no_conflict_but_anothers_edit_is(dev, kind, spec, field, mine, theirs):
    with dev.site(dev.tenant) as site:
        read = site.create(kind, "edited", spec=spec)
        site.api.patch(kind, site.namespace, "edited", {"status": {"observedGeneration": 1}}, status=True)
        site.api.replace(kind, read | {"spec": spec | {field: mine}})

        with pytest.raises(ApiError, match="has been modified"):
            site.api.replace(kind, read | {"spec": spec | {field: theirs}})
        with pytest.raises(ApiError, match="has been modified"):
            site.patch(
                kind, "edited", metadata={"resourceVersion": read["metadata"]["resourceVersion"]}, spec={field: theirs}
            )
        assert site.api.get(kind, site.namespace, "edited")["spec"][field] == mine


def test_its_update_keeps_the_variables_that_its_types_lack(dev):
    with dev.site(dev.tenant) as site:
        variables = [{"name": "A", "value": "1"}]
        name = site.deploy(site.environment(), "def main(): return 'ok'", env=variables)
        read = site.api.get(FUNCTION, site.namespace, name)
        spec = {field: value for field, value in read["spec"].items() if field != "env"}
        known = {field: read["status"][field] for field in ("conditions", "observedGeneration")}
        assert site.api.replace(FUNCTION, read | {"spec": spec, "status": known})["spec"].get("env") == variables
        assert "env" not in site.patch(FUNCTION, name, spec={"env": None})["spec"]
