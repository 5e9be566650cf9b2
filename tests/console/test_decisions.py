"""The console's pure parts, and those that it shares with the CLI."""

import io
import zipfile
from types import SimpleNamespace

import pytest

from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.inspect import code, health
from fissile.client.inspect.health import Recent
from fissile.client.inspect.ownership import owner_of
from fissile.console import activity, documents
from fissile.console.connection import Memo
from fissile.console.screens import invocations, settings
from fissile.console.screens.overview import Totals
from fissile.model.kinds import FUNCTION
from fissile.protocol.invocations import BUCKETS, Attempt, Description, Statistics

READY = ("Ready", "True", "Available", "")


@pytest.mark.parametrize(
    ("conditions", "recent", "level", "words"),
    [
        ([], Recent(), "deploying", "not seen it"),
        ([READY], Recent(), "healthy", ""),
        ([("Ready", "Unknown", "Building", "It is being built.")], Recent(), "deploying", "being built"),
        ([("Ready", "False", "LoadFailed", "ImportError: x\nTraceback")], Recent(), "failing", "ImportError: x"),
        ([READY, ("Loaded", "Unknown", "Loading", "It is being tried.")], Recent(), "deploying", "being tried"),
        ([READY, ("Loaded", "Unknown", "Deferred", "")], Recent(), "healthy", ""),
        ([READY, ("Loaded", "False", "LoadFailed", "SyntaxError")], Recent(), "degraded", "older code serves"),
        ([READY, ("WorkersStable", "False", "WorkerEnded", "Out of memory")], Recent(), "degraded", "Out of memory"),
        ([READY, ("Provisioned", "False", "ProvisionedDisabled", "")], Recent(), "healthy", ""),
        ([READY, ("SettingsHonoured", "False", "NotHonoured", "")], Recent(), "healthy", ""),
        ([READY], Recent(10, 10, has_failures=False), "healthy", ""),  # callers' own 404s
        ([READY], Recent(2000, 1000, has_failures=True), "degraded", "1,000 of 2,000 calls"),
        ([READY], Recent(1, 1, has_failures=True), "failing", "1 of 1 call in"),
    ],
)
def test_health(conditions, recent, level, words):
    status = {
        "conditions": [dict(zip(("type", "status", "reason", "message"), one, strict=True)) for one in conditions]
    }
    raw = FUNCTION.manifest("default", "f", spec=manifests.function("default", "python", "f"), status=status)
    found = health.of_function(FUNCTION.parse(raw), recent)
    assert (found.level, words in found.summary, "\n" in found.summary) == (level, True, False)


@pytest.mark.parametrize(
    ("metadata", "owner"),
    [
        ({"annotations": None, "managedFields": [{"manager": "fissile"}]}, ""),
        ({"annotations": {manifests.ORIGIN: "{}"}}, ""),
        ({"annotations": {manifests.SPEC_UID: "a"}}, "spec"),
        ({"managedFields": [{"manager": "fissile"}, {"manager": "pulumi-kubernetes-5e2b"}]}, "pulumi"),
        ({"labels": {"app.kubernetes.io/managed-by": "pulumi"}}, "pulumi"),
    ],
)
def test_ownership(metadata, owner):
    assert owner_of({"metadata": metadata}) == owner


@pytest.mark.parametrize(
    ("values", "variables", "changes"),
    [
        ({}, {}, {}),
        ({"timeout": " 5m ", "memory": "1g"}, {}, {"timeout": 300, "memory": "1024Mi"}),
        (
            {"timeout": " ", "scale.min": "0", "scale.max": "4"},
            {},
            {"timeout": None, "scale.min": None, "scale.max": 4},
        ),
        (
            {},
            {"A": None, "B": "", "C": "$A\nb"},
            {"variables.A": None, "variables.B": {"value": ""}, "variables.C": {"value": "$A\nb"}},
        ),
    ],
)
def test_an_edit_changes_only_what_it_names(values, variables, changes):
    assert settings.changes_of(settings.Edit(name="f", values=values, variables=variables)) == changes


@pytest.mark.parametrize(
    ("attempts", "kept", "state", "numbers"),
    [
        (0, 0, "queued", []),
        (3, 2, "running", [1, 2, 3]),
        (25, 3, "failed", [1, 24, 25]),
        (1, 3, "succeeded", [1, 2, 3]),  # a retry counts from zero again, and keeps the history
    ],
)
def test_attempts_are_numbered(attempts, kept, state, numbers):
    call = Description(
        invocation_id="",
        namespace="",
        function="",
        kind="async",
        created_at=0,
        state=state,
        attempts=attempts,
        history=[Attempt(started_at=1)] * kept,
        started_at=2 if state == "running" else None,
    )
    assert [one.number for one in invocations._attempts(call, str)] == numbers


def test_totals_add_up_and_have_no_infinity():
    def minute(bucket, calls, errors):
        buckets = [calls * (at == bucket) for at in range(len(BUCKETS) + 1)]
        return Statistics(namespace="", function="", minute=0, errors=errors, seconds=0, buckets=buckets)

    assert Totals.of() == Totals(0, 0, None, None)
    assert Totals.of(minute(3, 90, 1), minute(len(BUCKETS), 10, 2)) == Totals(100, 3, 0.01, 61)


@pytest.mark.parametrize(
    ("files", "size", "fits"), [(500, 1, True), (501, 1, False), (2, 2**20, True), (2, 2**20 + 1, False)]
)
def test_code_is_shown_up_to_its_limits(files, size, fits):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(files):
            archive.writestr(str(number), bytes(size))
    if fits:
        assert len(code.unpacked(content.getvalue())) == files
    else:
        with pytest.raises(UserError, match="too much to show"):
            code.unpacked(content.getvalue())
    with pytest.raises(UserError, match="cannot be read"):
        code.unpacked(content.getvalue()[:40])


def test_a_stream_that_goes_on_is_cut(monkeypatch):
    monkeypatch.setattr(documents, "STREAM_SECONDS", 0)
    endless = SimpleNamespace(read1=lambda _size: b"data: tick\n\n", status=200, reason="OK", headers={})
    assert documents.reply_of(endless, str).body == documents.Body("data: tick\n\n", 12, is_cut=True)


def test_a_memo_keeps_a_value_until_it_expires_and_no_error():
    memo = Memo()
    with pytest.raises(ZeroDivisionError):
        memo.get("a", 1000, lambda: 1 / 0)
    assert [memo.get("a", 1000, lambda one=one: one) for one in (1, 2)] == [1, 1]
    assert [memo.get("b", 0, lambda one=one: one) for one in (1, 2)] == [1, 2]


@pytest.mark.parametrize(
    ("functions", "readings"),
    [
        (3, [(0, True, [5, 15]), (1, True, []), (100, True, [1]), (200, True, [2]), (900, True, [5, 15])]),
        (300, [(0, False, [5]), (0, True, [2, *[1] * 15]), (200, True, [3]), (900, False, [5])]),
    ],
)
def test_which_steps_are_read(monkeypatch, functions, readings):
    """Each reading has its time, whether it gives the whole hour, and the steps in each of its requests."""
    monkeypatch.setattr(activity, "time", SimpleNamespace(time=lambda: now))

    def statistics(since, step, until=0):
        asked.append(len(steps := range(since, until or now + 1, step)))
        return [
            Statistics(namespace="", function=str(name), minute=at, errors=0, seconds=0, buckets=[1])
            for at in steps
            for name in range(functions)
        ]

    reader = activity._Reader()
    for later, is_whole, requests in readings:
        now, asked = 180_000_030 + 30 * (functions == 3) + later, []
        found = reader.read(SimpleNamespace(statistics=statistics, counts=list))
        minutes = sorted(one.minute for one in found.steps["0"])
        assert (found.is_whole, asked) == (is_whole, requests)
        assert minutes == list(range(found.start, now + 1, activity.STEP))[0 if is_whole else -5 :]
