"""The State interface. tests/state/test_contract.py holds each implementation to it.

An operation is a value, so it can be sent to another process. Its `steps` yield SQL and are sent the rows, so it does
no I/O itself. The SQL is PostgreSQL's, within what `sqlite.translate` can restate.
"""

from collections.abc import Generator, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from msgspec import Struct

T = TypeVar("T")
Row = Sequence[Any]


class Statement(NamedTuple):
    text: str
    values: Sequence[Any] = ()
    is_many: bool = False  # `values` holds the values of each of several runs


Steps = Generator[Statement, Sequence[Row], T]


class StateUnavailable(Exception):
    """The database is down, full or too slow. The operation may have been carried out all the same."""


class Operation(Struct, Generic[T]):
    """One transaction, whose result is a T. Its name and its fields are a wire format."""

    is_one_statement: ClassVar[bool] = False  # so PostgreSQL needs no round trips for BEGIN and COMMIT
    writes: ClassVar[bool] = True
    is_report: ClassVar[bool] = False  # it only reads, and may read much, so calls must not wait for it

    def steps(self) -> Steps[T]:
        """It may be run again, after a transaction that was rolled back."""
        raise NotImplementedError


class State(Protocol):
    async def run(self, operation: Operation[T]) -> T:
        """Returns once what it wrote would outlast a power cut. Raises StateUnavailable."""


def sql(text: str, *values: object) -> Statement:
    return Statement(text, values)


def sql_for_each(text: str, rows: Sequence[Row]) -> Statement:
    return Statement(text, rows, True)
