import pytest

from fissile.model import names
from fissile.services.executor.preload import LEAST_BYTES, PreloadCandidate, may_preload, within_budget
from tests.executor.samples import environment, function, plan, secret

SOURCES = {("Secret", "secret"): secret({"key": b"1"})}


def variable(name, value=None):
    source = {"value": value} if value else {"valueFrom": {"secretKeyRef": {"name": "secret", "key": "key"}}}
    return {"name": name, **source}


@pytest.mark.parametrize(
    ("fields", "runtime", "expected"),
    [
        ({}, {}, True),
        ({"env": [variable("TOKEN"), variable("OMP_NUM_THREADS", "1")]}, {}, True),
        ({"metadata": {"annotations": {names.PRELOAD: "False"}}}, {}, False),
        ({"strategy": {"ExecutorType": "newdeploy"}}, {}, False),
        ({}, {"poolsize": 0}, False),
        ({}, {"allowedFunctionsPerContainer": "infinite"}, False),
    ],
)
def test_who_may_have_a_preloaded_worker(fields, runtime, expected):
    assert may_preload(plan(function(**fields), environment(**runtime), SOURCES)) is expected


@pytest.mark.parametrize(
    ("candidates", "expected"),
    [
        ([("a", "red", 3, 1), ("b", "red", 3, 2)], ["b"]),
        ([("a", "red", 4, 1), ("b", "blue", 4, 3), ("c", "green", 4, 2)], ["b", "c"]),
        ([("huge", "red", 6, 2), ("a", "red", 5, 1)], ["a"]),
        ([(number, "red", 0, -number) for number in range(9)], [0, 1, 2, 3, 4]),
    ],
)
def test_the_budget(candidates, expected):
    sized = [PreloadCandidate(key, namespace, units * LEAST_BYTES, used) for key, namespace, units, used in candidates]
    assert within_budget(sized, total=10 * LEAST_BYTES, per_namespace=5 * LEAST_BYTES) == expected
