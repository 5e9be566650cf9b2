"""The two writes with which Fission's CLI changes a function's code."""

import time

import pytest

from fissile.client import manifests
from fissile.client.packaging.archives import literal_of
from fissile.model.kinds import FUNCTION, PACKAGE
from fissile.services.executor.reconcilers.cache import DEBOUNCE_SECONDS, Debouncer
from tests.support.waiting import wait_for


def package(version, status="none", **archives):
    spec = {"environment": {"namespace": "a"}, **{side: {"url": url} for side, url in archives.items()}}
    return PACKAGE.parse(
        PACKAGE.manifest("a", "p", {"resourceVersion": version}, spec=spec, status={"buildstatus": status})
    )


def function(stated, generation=1):
    spec = manifests.function("a", "python", "p")
    spec["package"]["packageref"]["resourceversion"] = stated
    return FUNCTION.parse(FUNCTION.manifest("a", "f", {"generation": generation}, spec=spec))


@pytest.mark.parametrize(
    ("old", "new", "stated", "pauses"),
    [
        pytest.param(package("9", deployment="x"), package("10", deployment="y"), "9", True, id="new code"),
        pytest.param(package("9", source="x"), package("10", "running", source="y"), "9", True, id="new source"),
        pytest.param(package("9", deployment="x"), package("10", deployment="y"), "", False, id="Pulumi's function"),
        pytest.param(package("9", deployment="x"), package("10", deployment="y"), "11", False, id="written already"),
        pytest.param(package("9", source="x"), package("10", "pending", source="x"), "9", False, id="only a status"),
        pytest.param(
            package("9", source="x"), package("10", "running", source="x", deployment="y"), "9", False, id="a build"
        ),
        pytest.param(None, package("10", deployment="y"), "9", False, id="first seen"),
    ],
)
def test_what_starts_a_pause_and_that_a_write_ends_it(old, new, stated, pauses, monkeypatch):
    monkeypatch.setattr("fissile.services.executor.reconcilers.cache.DEBOUNCE_SECONDS", 3600)
    (noted := Debouncer()).note(old, new, [user := function(stated)])
    assert bool(noted.left(user.key, user)) == pauses
    assert not noted.left(user.key, function("10", generation=2))


def test_the_status_waits_for_the_second_write_and_then_goes_on_without_it(node):
    stated = {"packageref": {"namespace": "default", "name": "between", "resourceversion": "1"}}
    node.function("between", "def main():\n    return 'one'\n", package=stated)
    before, started = node.read(FUNCTION, "between").status.latest_revision, time.monotonic()
    node.api.patch(PACKAGE, "default", "between", {"spec": {"deployment": literal_of(b"def main(): return 'two'")}})
    wait_for(lambda: node.read(FUNCTION, "between").status.latest_revision != before, "the new revision")
    assert time.monotonic() - started >= DEBOUNCE_SECONDS
