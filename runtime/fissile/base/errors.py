"""The error that is shown to users without a traceback."""


class UserError(Exception):
    """Bad input or a bad environment. `message` names the cause, and `hint`, if there is one, says what to do.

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
