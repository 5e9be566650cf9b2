"""A function's health in a word and a line, from its conditions and its latest calls. No I/O."""

from typing import Literal, NamedTuple

from fissile.model.resources.function import Function
from fissile.model.schema.fields import Condition

Level = Literal["failing", "degraded", "deploying", "healthy"]

RECENT_MINUTES = 15
_UNDER_WAY = ("Loading", "Building")
IGNORED_SETTINGS = ("UnknownFields", "NotHonoured")
_HARMLESS = ("ProvisionedDisabled", "ProvisionedWarming", "NotLoaded", *IGNORED_SETTINGS)


class Health(NamedTuple):
    level: Level
    summary: str = ""


class Recent(NamedTuple):
    """The calls of the last RECENT_MINUTES."""

    calls: int = 0
    errors: int = 0  # with a status of 400 or more
    has_failures: bool = False  # whether the history has one. A caller's 404 is an error, but no failure


def of_function(function: Function, recent: Recent) -> Health:
    status = function.status
    ready, loaded = status.condition("Ready"), status.condition("Loaded")
    if function.metadata.deletion_timestamp:
        return Health("deploying", "It is being deleted.")
    if ready is None:
        return Health("deploying", "The executor has not seen it yet.")
    if ready.status != "True":
        is_under_way = ready.status == "Unknown" or ready.reason in _UNDER_WAY
        return Health("deploying" if is_under_way else "failing", first_line(ready))
    if recent.has_failures and recent.errors:
        level: Level = "failing" if recent.errors * 2 > recent.calls else "degraded"
        counted = f"{recent.errors:,} of {recent.calls:,} {'call' if recent.calls == 1 else 'calls'}"
        return Health(level, f"Errors in {counted} in the last {RECENT_MINUTES} minutes.")
    if loaded and loaded.reason in _UNDER_WAY:
        return Health("deploying", first_line(loaded))
    if loaded and loaded.status == "False":
        return Health("degraded", f"Its update does not load, so older code serves. {first_line(loaded)}")
    if trouble := next((one for one in status.conditions if is_trouble(one)), None):
        return Health("degraded", first_line(trouble))
    return Health("healthy")


def is_trouble(condition: Condition) -> bool:
    return condition.status == "False" and condition.reason not in (*_HARMLESS, *_UNDER_WAY)


def first_line(condition: Condition) -> str:
    """The rest of a message is a traceback or a log."""
    return condition.message.partition("\n")[0].removesuffix(":") or condition.reason
