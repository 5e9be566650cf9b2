"""The one kind of error that is shown to people without a traceback."""


class UserError(Exception):
    """Bad input or a bad environment. The message names the cause and the fix."""
