"""Provisioned concurrency in the Function reconciler: each function's target within the limits, and its status."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from fissile.model.conditions import condition
from fissile.model.names import function_of
from fissile.model.resources.function import Function
from fissile.model.resources.provisioned import PROVISIONED, window_violations
from fissile.model.schema.fields import Condition, Key
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.reconcilers import windows
from fissile.services.executor.reconcilers.cache import InformerCache
from fissile.services.executor.reconcilers.windows import Wanted
from fissile.settings.executor import ExecutorSettings

# Timers do not follow the wall clock when that is set, or when the machine sleeps.
RECHECK_SECONDS = 30.0
MIN_POLL_SECONDS = 0.2


class Provision(NamedTuple):
    """What a function is to keep now."""

    wanted: Wanted
    workers: int = 0  # within the limits
    limit: str = ""  # the one that leaves it fewer
    error: str = ""  # why it gets none


class _Warming(NamedTuple):
    since: float
    missing: int  # the most at any time


class Provisioner:
    def __init__(self, settings: ExecutorSettings, cache: InformerCache, now: Callable[[], float] = time.time) -> None:
        self._settings, self._cache, self._now = settings, cache, now
        self._asked: dict[str, dict[str, int]] = defaultdict(dict)  # by namespace and function
        self._shares: dict[str, dict[str, int]] = {}  # likewise, for the namespaces that are over their limit
        self._warming: dict[Key, _Warming] = {}
        self._trials: dict[Key, tuple[str, float]] = {}  # the revision, and since when
        self._restored = False

    def provision(self, function: Function, serving: RevisionPlan | None) -> Provision | None:
        """The spec decides, and not the serving revision, so a rollback or a failed deploy changes nothing."""
        spec, (namespace, name) = function.spec.provisioned_concurrency, function.key
        self._restore()
        error = _error(function, serving) if spec else ""
        if spec is None or error:
            self._ask(function.key, 0)
            return Provision(Wanted(0), error=error) if error else None
        most, limit = self._settings.provisioned_per_function, "the executor's provisionedPerFunction"
        if (concurrency := (serving.spec.function if serving else function.spec).max_workers) < most:
            most, limit = concurrency, "its concurrency"
        lead = windows.lead_seconds(function.status.start_seconds, min(spec.peak, most))
        wanted = windows.wanted(spec, int(self._now()), lead)
        workers = min(wanted.workers, most)
        self._ask(function.key, workers if serving else 0)
        if (share := self._shares.get(namespace, {}).get(name, workers)) < workers:
            workers, limit = share, "its share of the executor's provisionedPerNamespace"
        return Provision(wanted, workers, limit if workers < wanted.workers else "")

    def start_seconds(self, function: Function, tried: str, loaded: str, missing: int | None) -> int:
        """The longest that a worker of `loaded` has taken, in its trial or in a warm-up that still lacks `missing`.

        `tried` is the revision that is being tried now, if any is. The time never falls for one revision: a shorter
        lead would stop the workers that were just warmed.
        """
        key, now, seconds = function.key, self._now(), function.status.start_seconds
        revision, since = self._trials.get(key, ("", now))
        if revision and revision == loaded != function.status.loaded_revision:
            # Provisioned workers are all replaced before the calls move.
            seconds = max(math.ceil((now - since) / max(function.status.provisioned_ready, 1)), 1)
        elif not tried:  # not before, as the write of the status may fail
            self._trials.pop(key, None)
        elif tried != revision:
            self._trials[key] = tried, now
        warming = self._warming.pop(key, _Warming(now, 0))
        if missing:
            self._warming[key] = warming._replace(missing=max(missing, warming.missing))
        elif missing == 0 and warming.missing:
            seconds = max(seconds, math.ceil((now - warming.since) / warming.missing))
        return seconds

    def recheck_after(self, key: Key, provision: Provision) -> float:
        """Workers that come are counted by polling, less and less often, so that a warm-up costs few writes."""
        now, seconds = self._now(), RECHECK_SECONDS
        if warming := self._warming.get(key):
            seconds = min(seconds, max((now - warming.since) / 4, MIN_POLL_SECONDS))
        return min(seconds, max((provision.wanted.until or math.inf) - now, 0.01))

    def forget(self, key: Key) -> None:
        self._ask(key, 0)
        self._warming.pop(key, None)
        self._trials.pop(key, None)

    def _restore(self) -> None:
        """Until each function has been reconciled, its status says what it asks for."""
        if not self._restored:
            self._restored, most = True, self._settings.provisioned_per_function
            for function in self._cache.functions.all():
                if workers := min(function.status.provisioned_spec_target, most):
                    self._asked[function.metadata.namespace][function.metadata.name] = workers
            for namespace in self._asked:
                self._divide(namespace)

    def _ask(self, key: Key, workers: int) -> None:
        namespace, name = key
        if self._asked.get(namespace, {}).get(name, 0) != workers:
            self._asked[namespace][name] = workers
            if not workers:
                del self._asked[namespace][name]
            self._divide(namespace)

    def _divide(self, namespace: str) -> None:
        """Has each function whose share changes reconciled again."""
        asked, limit = self._asked[namespace], self._settings.provisioned_per_namespace
        before = self._shares.pop(namespace, asked)
        if sum(asked.values()) > limit:
            self._shares[namespace] = windows.fair_shares(dict(sorted(asked.items())), limit)
        if (after := self._shares.get(namespace, asked)) is not before:
            for name in [name for name, share in after.items() if share != before.get(name)]:
                self._cache.on_function((namespace, function_of(name)))


def provisioned_condition(provision: Provision, ready: int, blocker: str) -> Condition:
    """`blocker` is why the function's workers do not start, if that is known."""
    wanted, workers = provision.wanted, provision.workers
    if provision.error:
        return condition(PROVISIONED, False, "ProvisionedInvalid", provision.error)
    window = f" {'ahead of' if wanted.ahead else 'in'} window {wanted.window!r}" if wanted.window else ""
    if not wanted.workers:
        return condition(PROVISIONED, False, "ProvisionedDisabled", f"No worker is asked for{window or ' now'}.")
    met, message = 0 < workers <= ready, f"{min(ready, workers)} of {workers} workers are ready{window}."
    if provision.limit:
        message += f" It asks for {wanted.workers}, which is more than {provision.limit}."
    reason = "ProvisionedClamped" if provision.limit else "ProvisionedSatisfied" if met else "ProvisionedWarming"
    return condition(PROVISIONED, met, reason, message if met else f"{message} {blocker}".rstrip())


def _error(function: Function, serving: RevisionPlan | None) -> str:
    """For what was stored without admission, or is served by a revision of another executor type."""
    executor = (serving.spec.function if serving else function.spec).executor
    if executor != "poolmgr":
        return f"Only poolmgr has provisioned concurrency, and what serves is {executor}. Set its MinScale."
    return "; ".join(map(str, window_violations(function.spec.provisioned_concurrency)))
