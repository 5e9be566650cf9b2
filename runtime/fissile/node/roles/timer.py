"""The timer, which calls functions on a schedule."""

from fissile.services.timer.service import run

__all__ = ["run"]
