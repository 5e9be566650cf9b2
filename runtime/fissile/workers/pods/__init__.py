"""Workers as pods."""

from fissile.workers.pods.directory import PodDirectory
from fissile.workers.pods.workers import PodWorkers

__all__ = ["PodDirectory", "PodWorkers"]
