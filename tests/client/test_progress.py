"""The waiter's verdicts, above all on a status that is about an earlier state."""

import pytest

from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.inspect import waiter
from fissile.client.inspect.progress import Progress, of_function
from fissile.client.packaging.archives import literal_of
from fissile.http.blocking import Unreachable
from fissile.kube.errors import ApiError
from fissile.model import builds, names, rollback
from fissile.model.kinds import ENVIRONMENT, FUNCTION, PACKAGE
from fissile.model.resources.revision import digest, revision_of

PYTHON = ENVIRONMENT.parse(ENVIRONMENT.manifest("a", "python", spec=manifests.builtin_environment("python")))


def package(status=None, **archives):
    spec = {"environment": manifests.reference("a", "python"), **archives}
    return PACKAGE.parse(PACKAGE.manifest("a", "p", {"generation": 2}, spec=spec, status=status or {}))


def function(status, annotations=None):
    metadata = {"generation": 2, "uid": "u", "annotations": annotations}
    return FUNCTION.parse(
        FUNCTION.manifest("a", "f", metadata, spec=manifests.function("a", "python", "p"), status=status)
    )


CODE = package(deployment=literal_of(b"code"))
NEW = revision_of(function({}), PYTHON, CODE).name


def status(latest, serving="old", loaded="old", holds="Unknown", reason="Loading", generation=2, error=""):
    condition = {
        "type": "Loaded",
        "status": holds,
        "reason": reason,
        "message": "why",
        "observedGeneration": generation,
    }
    return {
        "latestRevision": latest,
        "servingRevision": serving,
        "loadedRevision": loaded,
        "conditions": [condition],
        "loadError": {"revision": error, "type": "KeyError", "traceback": "at line 3"},
    }


@pytest.mark.parametrize(
    ("live", "state"),
    [
        pytest.param({}, "waiting", id="not seen yet"),
        pytest.param(status("old", holds="True"), "waiting", id="the package's change is not seen yet"),
        pytest.param(status(NEW), "waiting", id="on trial"),
        pytest.param(status(NEW, NEW, ""), "waiting", id="a first revision is callable before it has loaded"),
        pytest.param(status(NEW, NEW, NEW, "True"), "done", id="loaded"),
        pytest.param(status(NEW, holds="False", error=NEW), "failed", id="does not load"),
        pytest.param(status("half", holds="False", error="half"), "waiting", id="the state between two writes failed"),
        pytest.param(status(NEW, holds="False", reason="SecretNotFound"), "blocked", id="a missing secret"),
        pytest.param(status(NEW, holds="False", generation=1), "waiting", id="an older spec was blocked"),
        pytest.param(status(NEW, reason="Deferred"), "done", id="only the environment changed"),
        pytest.param(status("half", reason="Deferred"), "waiting", id="an earlier change was deferred"),
    ],
)
def test_a_function(live, state):
    assert of_function(function(live), PYTHON, CODE).state == state


def test_a_failure_has_the_traceback_and_says_what_serves():
    message = of_function(function(status(NEW, error=NEW)), PYTHON, CODE).message
    assert message == "Function 'f' does not load (old keeps serving): KeyError\nat line 3"


def test_a_rollback_waits_for_the_pinned_revision_and_a_spent_pin_counts_for_nothing():
    pinned, spent = ({names.PINNED_REVISION: names.pin("older", latest)} for latest in (NEW, "other"))
    assert of_function(function(status(NEW, holds="False", error=NEW), pinned), PYTHON, CODE).state == "waiting"
    seen = {"rollback": rollback.state(function(status(NEW), pinned), PYTHON, CODE)}
    assert of_function(function(status(NEW, "older", "older", "True") | seen, pinned), PYTHON, CODE) == (
        "done",
        "older",
    )
    assert of_function(function(status(NEW, "older", "older", "True"), spent), PYTHON, CODE).state == "waiting"


@pytest.mark.parametrize(
    ("build", "current", "built", "state"),
    [
        ("", False, False, "waiting"),
        ("running", True, True, "waiting"),
        ("succeeded", False, False, "waiting"),
        ("succeeded", False, True, "waiting"),
        ("failed", False, False, "waiting"),
        ("failed", True, False, "blocked"),
        ("succeeded", True, True, "done"),
    ],
)
def test_a_build_comes_first(build, current, built, state):
    archives = {"source": literal_of(b"source"), "deployment": literal_of(b"code") if built else {}}
    spec = package({}, **archives).spec
    record = {
        "source": builds.source_digest(spec) if current else "an-older-one",
        "builder": builds.builder_digest(spec, PYTHON),
        "deployment": digest(spec.deployment),
    }
    source = package({"buildstatus": build, "build": record}, **archives)
    assert of_function(function(status(NEW, NEW, NEW, "True")), PYTHON, source).state == state


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(waiter, "time", Clock())
    return waiter.time


def until(clock, seconds, meanwhile):
    def look():
        if clock.now >= seconds:
            return Progress("done", "yes")
        if isinstance(meanwhile, Exception):
            raise meanwhile
        return meanwhile

    return look


@pytest.mark.parametrize("trouble", [Progress("blocked", "no"), Unreachable("no"), ApiError("no", status=503)])
def test_a_wait_rides_out_brief_trouble_but_not_lasting_trouble(clock, trouble):
    assert waiter.wait(until(clock, 1, trouble), "it", 600) == "yes"
    with pytest.raises(UserError, match=r"^no$"):
        waiter.wait(until(clock, 10, trouble), "it", 600)


def test_a_wait_says_once_what_it_waits_for_and_ends_on_time(clock):
    said = []
    with pytest.raises(waiter.TimedOut, match="After 30 s, it still waits for a worker"):
        waiter.wait(until(clock, 99, Progress("waiting", "a worker")), "it", 30, said.append)
    assert (said, clock.now) == (["it waits for a worker"], pytest.approx(30))
