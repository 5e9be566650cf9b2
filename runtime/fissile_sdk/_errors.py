"""The SDK's exceptions."""

import re
from typing import Any

_CALLERS = re.compile(
    r"^(?:(?:fissile_sdk\.)?(?:Call|Map)Error: (?:\d+ of \d+ calls failed; the first: )?\S+ failed"
    r"(?: \(\S+\))?: )+"
)


class Error(Exception):
    """The platform could not do what was asked. `code` is for programs."""

    __module__ = "fissile_sdk"

    def __init__(self, message: str, code: str = "", status: int = 0) -> None:
        super().__init__(message)
        self.code, self.status = code, status


class CallError(Error):
    """A call failed. `fissile invocation get` shows more of the one with that `invocation_id`."""

    __module__ = "fissile_sdk"

    def __init__(
        self,
        function: str,
        cause: str,
        code: str = "failed",
        status: int = 0,
        invocation_id: str = "",
        traceback: str = "",
        body: Any = None,
    ) -> None:
        cause = _CALLERS.sub("", cause)  # down a long chain, the first cause is the one to keep
        super().__init__(f"{function} failed{invocation_id and f' ({invocation_id})'}: {cause}", code, status)
        self.function, self.cause, self.invocation_id = function, cause, invocation_id
        self.traceback, self.body = traceback, body

    def __reduce__(self) -> tuple[Any, ...]:
        return CallError, (self.function, self.cause, self.code, self.status, self.invocation_id), vars(self)


class MapError(Error):
    """Some calls of a `map` failed. `results` has each item's value or error, and `errors` the errors by index."""

    __module__ = "fissile_sdk"

    def __init__(self, results: list[Any]) -> None:
        self.results = results
        self.errors = {index: result for index, result in enumerate(results) if isinstance(result, Error)}
        first = next(iter(self.errors.values()))
        super().__init__(f"{len(self.errors)} of {len(results)} calls failed; the first: {first}", "failed")

    def __reduce__(self) -> tuple[Any, ...]:
        return MapError, (self.results,)
