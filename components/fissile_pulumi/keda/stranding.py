"""Which of KEDA's objects a change would strand or delete. No I/O."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from fissile.model.names import KEDA_FINALIZER
from fissile.model.schema.fields import Json

MOST_SHOWN = 10
_SCALERS = ("ScaledObject", "ScaledJob")


@dataclass(frozen=True)
class Scope:
    """What the operator looks after."""

    namespaces: Collection[str]  # empty for all, as in KEDA's WATCH_NAMESPACE
    scaled_jobs: bool

    def covers(self, raw: Json) -> bool:
        namespace = raw["metadata"].get("namespace")
        is_watched = not namespace or not self.namespaces or namespace in self.namespaces
        return is_watched and (self.scaled_jobs or raw["kind"] != "ScaledJob")


def abandoned(objects: Iterable[Json], scope: Scope) -> list[Json]:
    """Those with the operator's finalizer, which it will never take off."""
    return [raw for raw in objects if KEDA_FINALIZER in raw["metadata"].get("finalizers", ()) and not scope.covers(raw)]


def stranded(objects: Iterable[Json], scope: Scope, named_before: Collection[str], our_label: str | None) -> list[Json]:
    """Those that would stop scaling. Ours may, in a namespace that was taken off the list by name."""
    scalers = [raw for raw in abandoned(objects, scope) if raw["kind"] in _SCALERS]
    elsewhere = [raw for raw in scalers if raw["metadata"]["namespace"] not in named_before]
    return foreign(elsewhere, None) + foreign([raw for raw in scalers if raw not in elsewhere], our_label)


def foreign(objects: Iterable[Json], our_label: str | None) -> list[Json]:
    return [
        raw
        for raw in objects
        if our_label not in raw["metadata"].get("labels", {}) and "deletionTimestamp" not in raw["metadata"]
    ]


def listed(objects: Collection[Json]) -> str:
    titles = sorted(
        f"{raw['kind']} {'/'.join(filter(None, (raw['metadata'].get('namespace'), raw['metadata']['name'])))}"
        for raw in objects
    )
    more = f" and {len(titles) - MOST_SHOWN} more" if len(titles) > MOST_SHOWN else ""
    return ", ".join(titles[:MOST_SHOWN]) + more
