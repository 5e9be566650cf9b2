"""Formats a function's exceptions with the project's own paths, and without the frames of this server."""

import sys
import traceback
from pathlib import Path

from .connection import current

_OURS = (f"{Path(__file__).parent}/", "<frozen importlib", f"{Path(traceback.__file__).parent}/importlib/__init__.py")

_code_folders: list[str] = []


class LoadError(Exception):
    """The code cannot be served as it was described. The message says why, and what to change."""


def add_code_folder(folder: Path) -> None:
    """Tracebacks will name the files in it by their paths inside it."""
    _code_folders.append(f"{folder}/")


def _user_traceback(error: BaseException) -> traceback.TracebackException:
    view = traceback.TracebackException.from_exception(error)
    pending = [view]
    while pending:
        link = pending.pop()
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_OURS)]
        linked = (link.__cause__, link.__context__, *(getattr(link, "exceptions", None) or ()))
        pending += [other for other in linked if other]
    return view


def format_exception(error: BaseException) -> str:
    if isinstance(error, LoadError):
        return f"LoadError: {error}\n"
    text = "".join(_user_traceback(error).format())
    for folder in reversed(_code_folders):
        text = text.replace(f'File "{folder}', 'File "')
    if request := current.get():
        request.traceback = text
    return text


def log_exception(error: BaseException, request_id: str = "") -> None:
    """The heading is what `fn log --request-id` finds."""
    heading = f"Request {request_id} failed:\n" if request_id else ""
    print(heading + format_exception(error), end="", file=sys.__stderr__)  # The call may have replaced `sys.stderr`.


def describe(error: BaseException) -> dict[str, object]:
    """The body of a failed specialization. `file` and `line` are the innermost place in the user's own code."""
    report: dict[str, object] = {"type": type(error).__name__, "message": str(error)}
    places = [(frame.filename, frame.lineno) for frame in _user_traceback(error).stack]
    if isinstance(error, SyntaxError):
        report["message"] = error.msg
        places.append((error.filename or "", error.lineno))
    for file, line in places:
        if line and _code_folders and file.startswith(_code_folders[-1]):
            report["file"], report["line"] = file.removeprefix(_code_folders[-1]), line
    report["traceback"] = "" if isinstance(error, LoadError) else format_exception(error)
    return report
