"""One function: why it does not serve, its charts, triggers, workers and code."""

import time
from typing import Literal

from fissile.client.inspect import code, health, progress, workers
from fissile.client.inspect.ownership import Owner, owner_of
from fissile.client.pods import is_ready
from fissile.console import activity
from fissile.console.connection import Scope
from fissile.console.documents import Document, Named, optional, seconds_of
from fissile.console.masking import mask_for
from fissile.console.screens import invocations, settings, triggers
from fissile.console.screens.overview import Totals, runtime_of
from fissile.model import names, rollback
from fissile.model.kinds import ENVIRONMENT, FUNCTION_ALIAS, PACKAGE, TRIGGER_KINDS
from fissile.model.resources.function import Function
from fissile.model.schema.fields import Json

SHOWN_FAILURES = 5
SHOWN_WORKERS = 50

Period = Literal["hour", "day", "week"]
_STEPS: dict[Period, tuple[int, int]] = {"hour": (60, 60), "day": (900, 96), "week": (7200, 84)}  # seconds, and count


class Problem(Document):
    title: str
    detail: str  # a traceback, or a build's log
    is_error: bool


class Worker(Document):
    name: str
    state: str
    is_ready: bool
    revision: str
    started: float | None
    message: str


class FunctionPage(Document):
    name: str
    runtime: str
    owner: Owner
    health: health.Level
    summary: str
    revision: str
    rollback: str  # a notice
    problems: list[Problem]
    aliases: list[str]
    triggers: triggers.Triggers
    workers: list[Worker]  # the newest
    worker_count: int
    failures: list[invocations.Row]
    settings: settings.Settings
    notes: list[str]


class SeriesQuery(Named):
    period: Period


class Series(Document):
    step: int
    times: list[int]
    points: list[Totals]
    totals: Totals


class File(Document):
    path: str
    size: int
    text: str | None  # None if it is not text


class Code(Document):
    files: list[File]


def read(scope: Scope, query: Named) -> FunctionPage:
    scope.prefetch(ENVIRONMENT, FUNCTION_ALIAS, *TRIGGER_KINDS)
    raw, function = scope.function(query.name)
    notes: list[str] = []
    recent, failures, pods = health.Recent(), list[invocations.Row](), list[Json]()
    with optional(notes, "Calls are not shown."):
        failed = scope.router.page(SHOWN_FAILURES, function=query.name, state="failed").invocations
        failures = invocations.rows_of(scope, failed)
        recent = activity.of_function(scope, query.name, failed)
    with optional(notes, "Workers are not shown."):
        pods = workers.of_function(scope.api, *function.key)
    level, summary = health.of_function(function, recent)
    return FunctionPage(
        name=query.name,
        runtime=runtime_of(function),
        owner=owner_of(raw),
        health=level,
        summary=summary,
        revision=function.status.serving_revision,
        rollback=rollback.notice(function),
        problems=_problems(scope, function),
        aliases=[one.alias for _, one in scope.all(FUNCTION_ALIAS) if one.function == function.key],
        triggers=triggers.of_function(scope, query.name),
        workers=[_worker(pod) for pod in pods[::-1][:SHOWN_WORKERS]],
        worker_count=len(pods),
        failures=failures,
        settings=settings.of_function(raw, function),
        notes=notes,
    )


def series(scope: Scope, query: SeriesQuery) -> Series:
    step, count = _STEPS[query.period]
    start = (int(time.time()) // step - count + 1) * step
    found = {one.minute: [one] for one in scope.router.statistics(start, query.name, step=step)}
    times = list(range(start, start + count * step, step))
    points = [Totals.of(*found.get(at, ())) for at in times]
    return Series(step=step, times=times, points=points, totals=Totals.of(*(one for (one,) in found.values())))


def read_code(scope: Scope, query: Named) -> Code:
    function = scope.function(query.name).view
    mask, files = mask_for(scope, function), code.files_of(scope.api, function)
    return Code(
        files=[
            File(path=path, size=len(data), text=None if b"\0" in data else mask(data.decode("utf-8-sig", "replace")))
            for path, data in sorted(files.items())
        ]
    )


def _problems(scope: Scope, function: Function) -> list[Problem]:
    """First what `fissile fn describe` gives as its state, and then the other conditions that do not hold."""
    environment = scope.api.read(ENVIRONMENT, scope.namespace, function.spec.environment.name)
    package = scope.api.read(PACKAGE, scope.namespace, function.spec.package.ref.name)
    state, message = progress.of_function(function, environment, package)
    found = []
    if state != "done":
        title, _, detail = message.partition("\n")
        if package and progress.of_build(package, environment).state != "done" and not function.status.rollback.to:
            detail = package.status.build_log
        title = f"It waits for {title}" if state == "waiting" else title.removesuffix(":")
        found.append(Problem(title=title, detail=detail, is_error=state != "waiting"))
    for condition in function.status.conditions:
        is_told = found and condition.type in ("Ready", "Loaded", "PackageReady")
        if not is_told and (health.is_trouble(condition) or condition.reason in health.IGNORED_SETTINGS):
            detail = condition.message.partition("\n")[2]
            found.append(
                Problem(title=health.first_line(condition), detail=detail, is_error=health.is_trouble(condition))
            )
    return found


def _worker(pod: Json) -> Worker:
    metadata = pod["metadata"]
    return Worker(
        name=metadata["name"],
        state=workers.state_of(pod),
        is_ready=is_ready(pod),
        revision=metadata["labels"].get(names.FUNCTION_VERSION) or min(workers.revisions_of(pod), default=""),
        started=seconds_of(metadata.get("creationTimestamp", "")),
        message=pod.get("status", {}).get("message", ""),
    )
