"""The canary service's settings."""

from typing import Annotated, ClassVar

from msgspec import Meta

from fissile.settings import Settings


class CanarySettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_CANARY_SETTINGS"

    poll_seconds: Annotated[int, Meta(ge=1)] = 5  # between readings of the routers' counters
