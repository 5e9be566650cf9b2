"""The base classes of errors, and the hint for a missing extra."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Bad input or a bad environment, shown with no traceback. `message` names the cause, and `hint` says what to do.

    To add context or give other advice, raise a new error from these two fields. Never edit the text of `str(error)`.
    """

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message, self.hint = message, hint

    def __str__(self) -> str:
        return f"{self.message} {self.hint}" if self.hint else self.message


def with_full_stop(cause: str) -> str:
    """For a message that ends by quoting a cause, which may or may not be a whole sentence."""
    return cause if cause.endswith(".") else f"{cause}."


class ConditionError(Exception):
    """An error that is reported in a resource's status. `reason` is the condition's, in CamelCase."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class StatusError(Exception):
    """An error with an HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def extra_hint(extra: str) -> str:
    """How to install an extra, such as `s3`, for this Python. It adds only the extra's packages."""
    from importlib.util import find_spec

    python = shlex.quote(sys.executable)
    # uv comes with Fissile, and its environments have no pip.
    installer = f"{python} -m pip install" if find_spec("pip") else f"{python} -m uv pip install --python {python}"
    return f"Run `{installer} 'fissile[{extra}]'`"


@contextmanager
def os_errors(failure: str, hint: str = "") -> Iterator[None]:
    """Turns an OSError in the block into a UserError, such as "Cannot write FILE: Permission denied."."""
    try:
        yield
    except OSError as error:
        raise UserError(f"{failure}: {error.strerror}.", hint) from None
