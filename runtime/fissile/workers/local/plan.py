"""Decides which of a group's workers to start and stop. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from fissile.workers.base import Group


class Member(NamedTuple):
    name: str
    current: bool  # made from the group's present template
    ready: bool


class GroupPlan(NamedTuple):
    start: int
    stop: list[str]


def size_of(group: Group, present: int | None) -> int:
    """There is no autoscaler here, so the executor sets the size of an autoscaling group, within its bounds."""
    if group.size == 0:
        return 0
    if not group.autoscaling:
        return group.size or present or 0
    if group.size is None and present == 0:
        return 0
    floor = max(group.autoscaling.minimum, 1)
    return min(max(group.size or present or 0, floor), max(group.autoscaling.maximum, floor))


def plan(members: Sequence[Member], size: int) -> GroupPlan:
    """The first `members` are kept first. An outdated worker stays until a ready one can take its place."""
    current = sorted((member for member in members if member.current), key=lambda member: not member.ready)
    surge = size - sum(member.ready for member in current[:size])
    kept = [*current[:size], *[member for member in members if member.ready and not member.current][:surge]]
    return GroupPlan(max(size - len(current), 0), [member.name for member in members if member not in kept])
