import pytest

from fissile.control.status import publish
from fissile.kube.errors import Conflict
from fissile.model.conditions import condition
from fissile.model.kinds import FUNCTION
from fissile.model.resources.function import LoadFailure
from tests.support.objects import build

READY = condition("Ready", True, "Available")
LONG_AGO = "2020-01-01T00:00:00Z"


@pytest.fixture
async def function(store, namespace):
    await store.create(FUNCTION, build(FUNCTION, namespace))
    conditions = [{"type": name, "status": "True", "lastTransitionTime": LONG_AGO} for name in ("Ready", "Theirs")]
    status = {"conditions": conditions, "later": "kept"}
    return FUNCTION.parse(await store.patch(FUNCTION, namespace, "subject", {"status": status}, status=True))


async def test_a_settled_status_is_not_written(store, function):
    settled = FUNCTION.parse(await publish(store, FUNCTION, function, [READY], serving_revision="r1"))
    assert (settled.status.serving_revision, settled.status.observed_generation) == ("r1", 1)
    assert await publish(None, FUNCTION, settled, [READY], serving_revision="r1") is None


async def test_what_others_wrote_stays_unless_dropped(store, function):
    raw = await publish(store, FUNCTION, function, [READY])
    assert ([entry["type"] for entry in raw["status"]["conditions"]], raw["status"]["later"]) == (
        ["Ready", "Theirs"],
        "kept",
    )
    raw = await publish(store, FUNCTION, FUNCTION.parse(raw), [], drop=["Ready", "Theirs"])
    assert "conditions" not in raw["status"]


@pytest.mark.parametrize("holds", [True, False])
async def test_the_transition_time_moves_only_with_the_status(store, function, holds):
    written = FUNCTION.parse(await publish(store, FUNCTION, function, [condition("Ready", holds, "Another")]))
    assert (written.status.condition("Ready").last_transition_time == LONG_AGO) == holds


async def test_a_nested_field_is_replaced_whole_and_can_be_cleared(store, function):
    for failure in (LoadFailure(type="SyntaxError", line=3), LoadFailure(type="Crash"), LoadFailure()):
        function = FUNCTION.parse(await publish(store, FUNCTION, function, [], load_error=failure))
        assert function.status.load_error == failure


async def test_a_stale_view_conflicts(store, function):
    await publish(store, FUNCTION, function, [READY])
    with pytest.raises(Conflict):
        await publish(store, FUNCTION, function, [condition("Ready", False, "Late")])
