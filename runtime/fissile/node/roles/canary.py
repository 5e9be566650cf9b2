"""The canary service, which moves routes' weights."""

from fissile.services.canary.service import run

__all__ = ["run"]
