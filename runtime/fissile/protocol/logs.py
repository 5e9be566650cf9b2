"""The query that `fn log` sends to the log reader, and its reply."""

from typing import Annotated

from msgspec import Meta, Struct

from fissile.model.schema.fields import LABEL_PATTERN

SERVICE = "logreader"
PATH = "/v1/logs"
TOKEN_HEADER = "X-Fissile-Proof"  # of the body, made with the key that signs the namespace's calls
TOKEN_PURPOSE = "logs"
MAX_ENTRIES = 10_000
REQUEST_ID = r"^[!-~]{1,600}\Z"  # or a log ID


class LogQuery(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Asks for the newest `count` entries that match. With a `request_id`, those are all that have it as a word."""

    namespace: Annotated[str, Meta(pattern=LABEL_PATTERN, max_length=63)]
    function_uid: Annotated[str, Meta(pattern=r"^[A-Za-z0-9-]{1,63}\Z")]
    shared_uid: Annotated[str, Meta(pattern=r"^[a-z0-9.-]{1,80}\Z")] | None = None  # `names.shared_log_uid`
    shared_since: Annotated[int, Meta(ge=0, le=2**63 - 2)] = 0  # earlier lines there may be a namesake's
    count: Annotated[int, Meta(ge=1, le=MAX_ENTRIES)]
    since: Annotated[int, Meta(ge=0, le=2**63 - 2)] = 0  # nanoseconds since 1970
    until: Annotated[int, Meta(ge=0, le=2**63 - 2)] | None = None
    worker: Annotated[str, Meta(pattern=r"^[a-z0-9.-]{1,253}\Z")] | None = None
    request_id: Annotated[str, Meta(pattern=REQUEST_ID)] | None = None


class LogEntry(Struct, frozen=True, order=True):
    """A line, or the lines of one traceback."""

    time: int  # nanoseconds since 1970
    worker: str
    text: str
