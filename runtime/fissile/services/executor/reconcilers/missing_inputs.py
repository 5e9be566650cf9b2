"""The grace that a function or a version gets when one of its Secrets or ConfigMaps goes missing."""

import asyncio

from fissile.model.schema.fields import Key
from fissile.services.executor.inputs import Blocked

# A Secret or ConfigMap is often replaced by deleting it and making it again. Within the first time that is an ordinary
# change of its values. After it no worker that has them takes a call, and until the second time calls wait.
REPLACEMENT_SECONDS, MISSING_INPUT_SECONDS = 2.0, 15.0


class MissingInputs:
    def __init__(self) -> None:
        self._since: dict[Key, float] = {}
        self._now = asyncio.get_running_loop().time

    def note(self, key: Key, blocked: Blocked | None) -> None:
        if blocked and blocked.missing_input:
            self._since.setdefault(key, self._now())
        else:
            self._since.pop(key, None)

    def left(self, key: Key, seconds: float) -> float:
        """What is left of that time since an input went missing."""
        since = self._since.get(key)
        return 0 if since is None else max(since + seconds - self._now(), 0)
