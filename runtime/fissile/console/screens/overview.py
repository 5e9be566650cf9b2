"""Every function of a namespace, with its health and its last hour."""

import math
from collections import Counter
from typing import Self

from fissile.client.inspect import health, workers
from fissile.client.inspect.metrics import counts_of
from fissile.client.pods import is_serving
from fissile.console import activity
from fissile.console.activity import STEP, STEPS, Activity
from fissile.console.connection import Scope
from fissile.console.documents import Document, Names, Nothing, optional, readiness_of
from fissile.model import names
from fissile.model.kinds import FUNCTION, TRIGGER_KINDS
from fissile.model.resources.function import Function
from fissile.model.schema.fields import Json
from fissile.protocol.invocations import Statistics

OVER_A_MINUTE = 61  # the last bucket has no bound, and JSON has no infinity


class Totals(Document):
    calls: int
    errors: int
    # The bounds of the histogram's buckets that hold these percentiles, as `fissile top` has them.
    p50: float | None
    p99: float | None

    @classmethod
    def of(cls, *statistics: Statistics) -> Self:
        counts = counts_of(*statistics)
        p50, p99 = (OVER_A_MINUTE if bound == math.inf else bound for bound in map(counts.latency, (0.5, 0.99)))
        return cls(calls=counts.calls, errors=counts.errors, p50=p50, p99=p99)


class FunctionRow(Document):
    name: str
    runtime: str
    health: health.Level
    summary: str
    totals: Totals
    calls: list[int]  # in each step
    errors: list[int]
    workers: int
    queued: int
    dead_letters: int


class FailingTrigger(Document):
    kind: str
    name: str
    message: str


class Overview(Document):
    functions: list[FunctionRow]
    totals: Totals | None  # None if the history cannot be read
    is_counting: bool  # the health is known, and the next reading has the calls
    triggers: list[FailingTrigger]
    notes: list[str]


def read(scope: Scope, _: Nothing) -> Overview:
    scope.prefetch(FUNCTION, *TRIGGER_KINDS)
    notes: list[str] = []
    lately, pods = Activity(), list[Json]()
    with optional(notes, "Calls are not shown."):
        lately = activity.of_namespace(scope)
    with optional(notes, "Workers are not shown."):
        pods = scope.workers()
    counted = _count(pods)
    triggers = [
        FailingTrigger(kind=kind.name, name=trigger.metadata.name, message=readiness.message)
        for kind in TRIGGER_KINDS
        for _, trigger in scope.all(kind)
        if (readiness := readiness_of(trigger.status)).state == "failing"
    ]
    return Overview(
        functions=[_row(function, lately, counted) for _, function in scope.all(FUNCTION)],
        totals=Totals.of(*(one for each in lately.steps.values() for one in each)) if lately.start else None,
        is_counting=bool(lately.start) and not lately.is_whole,
        triggers=triggers,
        notes=notes,
    )


def function_names(scope: Scope, _: Nothing) -> Names:
    return Names(names=list(scope.raw(FUNCTION)))


def runtime_of(function: Function) -> str:
    return "container" if function.spec.executor == "container" else function.spec.environment.name


def _count(pods: list[Json]) -> Counter[str]:
    """A function's own by its uid, and shared ones by its `names.revision_stem`."""
    counted: Counter[str] = Counter()
    for pod in filter(is_serving, pods):
        uid = pod["metadata"].get("labels", {}).get(names.FUNCTION_UID, "")
        counted.update(workers.held_by(pod) if uid == names.SHARED else [uid])
    return counted


def _row(function: Function, lately: Activity, counted: Counter[str]) -> FunctionRow:
    name, calls, errors = function.metadata.name, [0] * STEPS, [0] * STEPS
    steps = lately.steps.get(name, ())
    for step in steps:
        index = min((step.minute - lately.start) // STEP, STEPS - 1)  # the target's clock may be ahead
        calls[index] += step.calls
        errors[index] += step.errors
    level, summary = health.of_function(function, lately.recent(name))
    return FunctionRow(
        name=name,
        runtime=runtime_of(function),
        health=level,
        summary=summary,
        totals=Totals.of(*steps),
        calls=calls,
        errors=errors,
        workers=counted[function.metadata.uid] or counted[names.revision_stem(name)],
        queued=lately.stored(name, "async", "queued"),
        dead_letters=lately.stored(name, "async", "failed"),
    )
