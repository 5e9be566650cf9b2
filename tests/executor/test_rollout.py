import pytest

from fissile.model.kinds import REVISION
from fissile.model.resources.function import FunctionStatus
from fissile.model.resources.revision import SEQUENCE_ANNOTATION, revision_of
from fissile.protocol.agent import LoadFailed
from fissile.services.executor import rollout
from fissile.services.executor.groups import NoWorker
from fissile.services.executor.inputs import Blocked
from fissile.services.executor.reconcilers.eligibility import latest_revision
from fissile.services.executor.rollout import Rollout, TrialResult
from tests.executor.samples import environment, function, package

GOOD = TrialResult("inputs")
BROKEN = TrialResult.of("inputs", LoadFailed({"type": "SyntaxError", "message": "bad", "file": "main.py", "line": 3}))
NOT_FETCHED = TrialResult.of("inputs", LoadFailed({"type": "DownloadFailed", "message": "refused"}))
NO_POD = TrialResult.of("inputs", NoWorker("WorkerUnavailable", "cannot pull"))


@pytest.mark.parametrize(
    ("situation", "serving", "loaded", "target", "results", "expected"),
    [
        ("a first revision serves before its trial", "", "", "a", {}, ("a", "", True)),
        ("and is then known to load", "a", "", "a", {"a": GOOD}, ("a", "a", False)),
        ("a broken first revision is not tried again", "a", "", "a", {"a": BROKEN}, ("a", "", False)),
        ("its correction serves at once", "a", "", "b", {"a": BROKEN}, ("b", "", True)),
        ("a restart tries nothing", "a", "a", "a", {}, ("a", "a", False)),
        ("an update waits for its trial", "a", "a", "b", {}, ("a", "a", True)),
        ("and then serves", "a", "a", "b", {"b": GOOD}, ("b", "b", False)),
        ("a broken update leaves the old one", "a", "a", "b", {"b": BROKEN}, ("a", "a", False)),
        ("a failed download is tried again", "a", "a", "b", {"b": NOT_FETCHED}, ("a", "a", True)),
        ("so is a lack of pods", "a", "a", "b", {"b": NO_POD}, ("a", "a", True)),
        ("a first revision that just loaded is protected", "a", "", "b", {"a": GOOD}, ("a", "a", True)),
        ("a build in progress leaves the old one", "a", "a", "", {}, ("a", "a", False)),
        ("a later failure that may pass is tried until it has", "a", "a", "a", {"a": NOT_FETCHED}, ("a", "a", True)),
        ("a later failure does not unseat it", "a", "a", "a", {"a": BROKEN}, ("a", "a", False)),
    ],
)
def test_which_revision_serves(situation, serving, loaded, target, results, expected):
    status = FunctionStatus(serving_revision=serving, loaded_revision=loaded)
    assert rollout.decide(status, target, results) == Rollout(*expected)


@pytest.mark.parametrize(
    ("serving", "loaded", "result", "blocked", "deferred", "expected"),
    [
        ("b", "", None, None, False, ["Unknown Loading", "Unknown Loading"]),
        ("b", "b", GOOD, None, False, ["True Loaded", "True Available"]),
        ("a", "a", BROKEN, None, False, ["False LoadFailed", "True Available"]),
        ("b", "", BROKEN, None, False, ["False LoadFailed", "False LoadFailed"]),
        ("a", "a", None, None, True, ["Unknown Deferred", "True Available"]),
        ("a", "a", None, Blocked("Building", "", temporary=True), False, ["Unknown Building", "True Available"]),
        ("", "", None, Blocked("PackageNotFound", ""), False, ["False PackageNotFound", "False PackageNotFound"]),
    ],
)
def test_conditions(serving, loaded, result, blocked, deferred, expected):
    decision = Rollout(serving, loaded, needs_trial=False)
    first = rollout.loaded_condition(decision, "b", result, blocked, deferred=deferred)
    second = rollout.ready_condition(decision, result if serving == "b" else GOOD if serving else None, None, first)
    assert [f"{each.status} {each.reason}" for each in (first, second)] == expected


def test_a_failure_names_its_place():
    assert BROKEN.summary == "SyntaxError: bad (main.py, line 3)"


SOURCE = {"source": {"literal": "eA=="}}


@pytest.mark.parametrize(
    ("env", "pkg", "reason"),
    [
        (None, package(), "EnvironmentNotFound"),
        (environment(), None, "PackageNotFound"),
        (environment(), package(deployment={}), "PackageEmpty"),
        (environment(), package(deployment={}, **SOURCE), "Building"),
        (environment(), package({"buildstatus": "running"}, **SOURCE), "Building"),
        (environment(), package({"buildstatus": "failed"}, **SOURCE), "PackageBuildFailed"),
    ],
)
def test_what_blocks_a_revision(env, pkg, reason):
    with pytest.raises(Blocked) as blocked:
        latest_revision(function(), env, pkg)
    assert blocked.value.reason == reason


def test_only_revisions_in_use_and_the_last_that_loaded_are_kept():
    spec = revision_of(function(), environment(), package())
    sequences = {"first": 1, "second": 2, "third": 3, "fourth": 10, "failed": 0, "trying": "9" * 5000}
    revisions = [
        REVISION.parse(REVISION.manifest("team", name, {"annotations": {SEQUENCE_ANNOTATION: str(n)}}, spec=spec))
        for name, n in sequences.items()
    ]
    assert [each.metadata.name for each in rollout.surplus(revisions, {"first", "trying"}, 2)] == ["second", "failed"]
