"""The timer, which calls functions on a schedule."""

from fissile.triggers.timer.service import run

__all__ = ["run"]
