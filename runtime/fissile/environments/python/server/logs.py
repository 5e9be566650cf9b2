"""Shows the function's `logging` calls, and leaves the root logger without a handler for its own configuration."""

import logging
import sys
import threading
from typing import Any

from .errors import format_exception
from .loading.importing import is_own_file


class _Level(int):
    """A level that was not the code's choice."""


_FOR_HANDLERS, _FOR_APPS = _Level(logging.DEBUG), _Level(logging.INFO)
_plain_filter, _plain_format_exception = logging.Logger.filter, logging.Formatter.formatException


def prepare() -> None:
    logging.getLogger().setLevel(_FOR_HANDLERS)  # As in Fission's environment.
    for chatty in ("asyncio", "websockets.server"):
        logging.getLogger(chatty).setLevel(logging.INFO)
    if last_resort := logging.lastResort:  # It gets the records that find no handler.
        last_resort.setLevel(logging.NOTSET)
        last_resort.addFilter(_is_worth_showing)
    logging.Formatter.formatException = _format_exception  # type: ignore[assignment, method-assign]
    threading.excepthook = _log_thread_exception


def quieten_libraries() -> None:
    """Until the code sets a level, libraries log only warnings, as under any server. Their details hold tokens."""
    root = logging.getLogger()
    if root.level is _FOR_HANDLERS:
        root.setLevel(_FOR_APPS)
    if logging.lastResort:
        logging.lastResort.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
    logging.Logger.filter = _filter  # type: ignore[assignment, method-assign]
    # These would add a root handler. It would repeat what Flask's own prints, and make `basicConfig` do nothing.
    for name in ("debug", "info", "warning", "error", "exception", "critical", "log"):
        setattr(logging, name, getattr(root, name))


def _filter(logger: logging.Logger, record: logging.LogRecord) -> Any:
    return (logger.getEffectiveLevel() is not _FOR_APPS or _is_worth_showing(record)) and _plain_filter(logger, record)


def _is_worth_showing(record: logging.LogRecord) -> bool:
    if record.levelno < logging.INFO and logging.getLogger(record.name).getEffectiveLevel() is _FOR_HANDLERS:
        return False
    return record.levelno >= logging.WARNING or is_own_file(record.pathname)


def _format_exception(formatter: logging.Formatter, exc_info: Any) -> str:
    if exc_info[1] is None:  # `logging.exception` outside an `except` block
        return _plain_format_exception(formatter, exc_info)
    return format_exception(exc_info[1]).removesuffix("\n")


def _log_thread_exception(failure: threading.ExceptHookArgs) -> None:
    if failure.exc_value and not isinstance(failure.exc_value, SystemExit):
        name = failure.thread.name if failure.thread else threading.get_ident()
        print(f"Exception in thread {name}:\n{format_exception(failure.exc_value)}", end="", file=sys.stderr)
