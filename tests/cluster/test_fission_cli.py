"""Updates as Fission's CLI makes them: it reads an object, edits it and replaces it, with no retry."""

import pytest

from fissile.kube.errors import ApiError
from fissile.model.kinds import CANARY, ENVIRONMENT, FUNCTION, HTTP_TRIGGER, PACKAGE, QUEUE_TRIGGER, TIME_TRIGGER
from tests.support.waiting import wait_for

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


PINNED = NOBODY | {"alias": "prod"}
QUEUE = {"topic": "a", "mqtkind": "keda", "messageQueueType": "stan"}
LATER = {
    "streaming": {"idleTimeoutSeconds": 5},
    "tool": {"toolName": "a"},
    "state": {},
    "versioning": {"mode": "manual"},
}
CODE = {"type": "literal", "literal": "eA=="}
RELEASE = {"trigger": "none", "newfunction": "nobody-v2", "oldfunction": "nobody-v1", "weightincrement": 10}
RELEASE |= {"duration": "1m", "failurethreshold": 10, "failureType": "status-code"}
# A spec as Fission v1.25 knows it, and what that lacks.
DROPPED = [
    (FUNCTION, UNBUILT, LATER),
    (PACKAGE, {"environment": UNBUILT["environment"], "deployment": CODE}, {"deployment": CODE | {"filename": "a.py"}}),
    (HTTP_TRIGGER, {"functionref": NOBODY, "relativeurl": "/kept"}, {"functionref": PINNED, "invocationMode": "async"}),
    (TIME_TRIGGER, {"functionref": NOBODY, "cron": "@yearly"}, {"functionref": PINNED}),
    (QUEUE_TRIGGER, QUEUE | {"functionref": NOBODY}, {"functionref": PINNED}),
    (CANARY, RELEASE, {"alias": "prod"}),
]


@pytest.mark.parametrize(("kind", "known", "later"), DROPPED, ids=[case[0].name for case in DROPPED])
def test_its_update_keeps_what_its_release_lacks_and_a_manifest_does_not(dev, kind, known, later):
    def reconciled():
        return (read := site.api.get(kind, site.namespace, "kept")).get("status", {}).get("conditions") and read

    with dev.site(dev.tenant) as site:
        created = site.create(kind, "kept", spec=known | later)
        read = wait_for(reconciled, "a status")
        status = {"conditions": read["status"]["conditions"]}
        status |= {} if kind in (PACKAGE, CANARY) else {"observedGeneration": 1}
        assert site.api.replace(kind, read | {"spec": known, "status": status})["spec"] == created["spec"]
        written = site.api.replace(kind, reconciled() | {"spec": known, "status": None})["spec"]
        assert all(written.get(field) == known.get(field) for field in later)
