"""Workers as processes and containers on this machine."""

from fissile.workers.local.logfiles import function_logs
from fissile.workers.local.workers import LocalWorkers

__all__ = ["LocalWorkers", "function_logs"]
