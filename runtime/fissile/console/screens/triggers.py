"""Routes with their guards and API keys, timers, queues and watches."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fissile.auth import apikeys
from fissile.base.errors import UserError
from fissile.client.deploy import apply, urls
from fissile.client.inspect.ownership import Owner, owner_of
from fissile.client.router import router_url
from fissile.console.connection import Scope
from fissile.console.documents import Document, Named, Nothing, Readiness, readiness_of, seconds_of
from fissile.model.cron import parse_cron
from fissile.model.kinds import (
    API_KEY,
    HTTP_TRIGGER,
    QUEUE_TRIGGER,
    TIME_TRIGGER,
    TRIGGER_KINDS,
    WATCH_TRIGGER,
    Kind,
)
from fissile.model.resources.guards import NONE
from fissile.model.resources.httptrigger import HTTPTrigger, method_names
from fissile.model.resources.queuetrigger import MessageQueueTrigger
from fissile.model.resources.timetrigger import TimeTrigger
from fissile.model.schema.fields import FunctionRef
from fissile.protocol.invocations import Description

URL_SECONDS = 30
LATEST_RUNS = 100
_TICK_STATES = {"Calling": "running", "Retrying": "retrying", "Delivered": "succeeded"}


class Trigger(Document):
    name: str
    owner: Owner
    targets: dict[str, int]  # each function, with any `:ALIAS`, and its share in percent
    readiness: Readiness


class Route(Trigger):
    url: str
    is_prefix: bool
    keeps_prefix: bool
    methods: list[str]
    auth: str
    issuer: str
    rate_limit: str
    cors_origins: list[str]


class Timer(Trigger):
    cron: str
    last_run: float | None
    last_state: str
    next_run: float | None


class Queue(Trigger):
    broker: str
    topic: str
    backlog: int | None
    failures: int
    last_error: str
    last_error_time: float | None


class Watch(Trigger):
    watched: str
    skipped: int


class Triggers(Document):
    routes: list[Route]
    timers: list[Timer]
    queues: list[Queue]
    watches: list[Watch]


class ApiKey(Document):
    name: str
    owner: Owner
    routes: list[str]
    tools: bool
    created: float | None


class TriggersPage(Triggers):
    keys: list[ApiKey]


class NewKey(Named):
    routes: list[str]
    tools: bool = False


class CreatedKey(Document):
    key: str


def read(scope: Scope, _: Nothing) -> TriggersPage:
    scope.prefetch(API_KEY, *TRIGGER_KINDS)
    found = of_function(scope, "")
    keys = [
        ApiKey(
            name=key.metadata.name,
            owner=owner_of(raw),
            routes=key.spec.routes,
            tools=key.spec.tools,
            created=seconds_of(key.metadata.creation_timestamp),
        )
        for raw, key in scope.all(API_KEY)
    ]
    return TriggersPage(routes=found.routes, timers=found.timers, queues=found.queues, watches=found.watches, keys=keys)


def of_function(scope: Scope, function: str) -> Triggers:
    """With no name, every function's."""

    def calling(kind: Kind[Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
        for one in scope.all(kind):
            reference = one.view.spec.function_ref
            if not function or (reference and function in reference.functions):
                common = {"owner": owner_of(one.raw), "readiness": readiness_of(one.view.status)}
                yield one.view, common | {"name": one.view.metadata.name, "targets": _targets(reference)}

    base, timers = scope.remember("url", URL_SECONDS, lambda: router_url(scope.api)), list(calling(TIME_TRIGGER))
    runs: dict[str, Description] = {}
    with suppress(UserError):  # a status has the last tick too, but no run that was made by hand
        latest = scope.router.page(LATEST_RUNS, function=function, kind="timer").invocations if timers else []
        runs = {one.trigger.removeprefix("timer/"): one for one in reversed(latest)}
    return Triggers(
        routes=[_route(one, base, scope.api.target.is_cluster, common) for one, common in calling(HTTP_TRIGGER)],
        timers=[_timer(one, runs.get(one.metadata.name), common) for one, common in timers],
        queues=[_queue(one, common) for one, common in calling(QUEUE_TRIGGER)],
        watches=[
            Watch(watched=one.spec.type.lower(), skipped=one.status.skipped.total, **common)
            for one, common in calling(WATCH_TRIGGER)
        ],
    )


def create_key(scope: Scope, asked: NewKey) -> CreatedKey:
    key = apikeys.new_key()
    spec = {"hash": apikeys.hash_of(key), "routes": asked.routes, "tools": asked.tools}
    apply.check(raw := API_KEY.manifest(scope.namespace, asked.name, spec=spec))
    scope.api.create(API_KEY, raw)
    return CreatedKey(key=key)


def revoke_key(scope: Scope, asked: Named) -> Nothing:
    scope.api.delete(API_KEY, scope.namespace, asked.name)
    return Nothing()


def _targets(reference: FunctionRef | None) -> dict[str, int]:
    if reference is None:
        return {}
    return {reference.target: 100} if reference.type == "name" else reference.weights


def _route(route: HTTPTrigger, base: str, is_cluster: bool, common: dict[str, Any]) -> Route:
    spec = route.spec
    return Route(
        url=urls.live_url(base, route, has_ingresses=is_cluster),
        is_prefix=bool(spec.prefix),
        keeps_prefix=spec.keep_prefix,
        methods=method_names(spec.all_methods),
        auth=spec.auth_type,
        issuer=spec.auth.issuer if spec.auth else "",
        rate_limit="" if spec.rate_limit == NONE else spec.rate_limit,
        cors_origins=spec.cors_config.allow_origins if spec.cors_config else [],
        **common,
    )


def _timer(timer: TimeTrigger, run: Description | None, common: dict[str, Any]) -> Timer:
    status, now, following = timer.status, int(time.time()), None
    with suppress(UserError, ValueError, OverflowError):  # its readiness says so
        schedule, since = parse_cron(timer.spec.cron), status.since or now
        following = schedule.next_after(schedule.latest(since, now) or since)  # `@every` counts from a tick
    last: tuple[float, str] = status.last_tick.time, status.last_tick.state
    if run and run.created_at >= last[0]:
        last = run.created_at, run.state
    state = _TICK_STATES.get(last[1], last[1].lower())
    return Timer(cron=timer.spec.cron, last_run=last[0] or None, last_state=state, next_run=following, **common)


def _queue(queue: MessageQueueTrigger, common: dict[str, Any]) -> Queue:
    seen = queue.status.activity
    return Queue(
        broker=queue.spec.message_queue_type,
        topic=queue.spec.topic,
        backlog=seen.backlog,
        failures=seen.failures,
        last_error=seen.last_error,
        last_error_time=seen.last_error_time or None,
        **common,
    )
