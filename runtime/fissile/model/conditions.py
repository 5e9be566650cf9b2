"""Status conditions, merged so that an unchanged object needs no write."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

from msgspec import structs

from fissile.model.schema.fields import Condition

MAX_MESSAGE = 8192


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def condition(type_: str, holds: bool | None, reason: str, message: str = "") -> Condition:
    status: Literal["True", "False", "Unknown"] = "Unknown" if holds is None else "True" if holds else "False"
    return Condition(type=type_, status=status, reason=reason, message=clipped(message))


def clipped(text: str) -> str:
    """Keeps the start, which says what failed, and the end, where a traceback says why."""
    if len(text) <= MAX_MESSAGE:
        return text
    return f"{text[: MAX_MESSAGE // 4]}\n...\n{text[-MAX_MESSAGE * 3 // 4 + 5 :]}"


def merged(
    live: Iterable[Condition], wanted: Iterable[Condition], generation: int, now: str, drop: Iterable[str] = ()
) -> list[Condition]:
    """`live` with `wanted` set and the types in `drop` gone. Other controllers' conditions stay."""
    dropped = set(drop)
    by_type = {old.type: old for old in live}
    for new in wanted:
        old = by_type.get(new.type)
        since = old.last_transition_time if old and old.status == new.status else now
        by_type[new.type] = structs.replace(new, observed_generation=generation, last_transition_time=since)
        dropped.discard(new.type)
    return [kept for kept in by_type.values() if kept.type not in dropped]
