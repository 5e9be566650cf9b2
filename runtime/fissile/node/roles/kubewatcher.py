"""The watcher of Kubernetes objects. On the embedded node it only tells each trigger that there are none."""

from fissile.services.watcher.service import run

__all__ = ["run"]
