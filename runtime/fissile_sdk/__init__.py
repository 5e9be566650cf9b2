"""Calls other functions of the namespace, and keeps state. docs/functions/sdk.md has the guide.

Every Python worker can import it. It needs only the standard library, from Python 3.10 on.
"""

from fissile_sdk._calls import Invocation, acall, amap, aspawn, call, map, spawn
from fissile_sdk._errors import CallError, Error, MapError
from fissile_sdk._progress import Progress
from fissile_sdk._state import Entry, State

state = State()

__all__ = [
    "CallError",
    "Entry",
    "Error",
    "Invocation",
    "MapError",
    "Progress",
    "State",
    "acall",
    "amap",
    "aspawn",
    "call",
    "map",
    "spawn",
    "state",
]
