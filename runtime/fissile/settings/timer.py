"""The timer's settings."""

from typing import Annotated, ClassVar

from msgspec import Meta

from fissile.settings import Settings


class TimerSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_TIMER_SETTINGS"

    catch_up_seconds: Annotated[int, Meta(ge=5)] = 3600  # a tick that is later than this is not fired
    attempts: Annotated[int, Meta(ge=1, le=20)] = 10  # calls for a tick that does not reach its function
