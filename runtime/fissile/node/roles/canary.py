"""The canary service, which moves routes' weights."""

from fissile.canary.service import run

__all__ = ["run"]
