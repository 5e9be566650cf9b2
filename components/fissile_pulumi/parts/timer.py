"""The `Timer` component."""

from fissile.settings.triggers import TIMER, TimerSettings
from fissile_pulumi.parts.part import PlainPart
from fissile_pulumi.settings.workload import WorkloadArgs


class TimerArgs(WorkloadArgs, frozen=True, kw_only=True):
    options: TimerSettings = TimerSettings()


class Timer(PlainPart[TimerArgs]):
    """The timer, which calls functions on a schedule."""

    declaration, args_type = TIMER, TimerArgs
