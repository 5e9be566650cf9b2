"""The stack settings."""

from fissile_pulumi.settings.reference import page

__all__ = ["page"]
