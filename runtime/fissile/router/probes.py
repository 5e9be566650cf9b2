"""Liveness and readiness, on both listeners."""

from fissile.role.context import Context
from fissile.router import failures
from fissile.router.answers import Answers
from fissile.router.cors import preflight_method
from fissile.wire.request import Request


class Probes:
    def __init__(self, context: Context, answers: Answers) -> None:
        self.synced = False
        self._context = context
        self._answers = answers

    def takes(self, request: Request, path: bytes) -> bool:
        """Answers a probe, and any request before the first sync, when a 404 would be a lie."""
        if path not in (b"/router-healthz", b"/readyz"):
            if not self.synced:
                self._answers.fail(request, failures.NOT_SYNCED)
            return not self.synced
        if preflight_method(request) is not None:
            self._answers.preflight(request)
        else:
            is_ready = self._context.all_ready.is_set() and not self._context.stopping.is_set()
            self._answers.send(request, 200 if is_ready or path != b"/readyz" else 503, path=path.decode())
        return True
