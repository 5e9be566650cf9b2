"""What an MCP tool yields while it works."""

from typing import NamedTuple


class Progress(NamedTuple):
    """`done` must rise from one to the next. `total` is in the same unit, if it is known."""

    done: float
    total: float | None = None
    message: str | None = None
