"""Formats a function's exceptions without the frames of this server and of the import system."""

import sys
import traceback
from pathlib import Path

_OURS = (f"{Path(__file__).parent}/", "<frozen importlib", f"{Path(traceback.__file__).parent}/importlib/__init__.py")


class LoadError(Exception):
    """The code cannot be served as it was described. The message says why, and what to change."""


def _user_traceback(error: BaseException) -> traceback.TracebackException:
    view = traceback.TracebackException.from_exception(error)
    pending = [view]
    while pending:
        link = pending.pop()
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_OURS)]
        pending += [other for other in (link.__cause__, link.__context__, *(link.exceptions or ())) if other]
    return view


def log_exception(error: BaseException, request_id: str = "") -> None:
    """The heading is what `fn log --request-id` finds."""
    heading = f"Request {request_id} failed:\n" if request_id else ""
    text = "".join(_user_traceback(error).format())
    print(heading + text, end="", file=sys.__stderr__)  # The call may have replaced `sys.stderr`.


def describe(error: BaseException, code: str) -> dict[str, object]:
    """The body of a failed specialization. `file` and `line` are the innermost place in the user's own code."""
    view = _user_traceback(error)
    report: dict[str, object] = {"type": type(error).__name__, "message": str(error)}
    places = [(frame.filename, frame.lineno) for frame in view.stack]
    if isinstance(error, SyntaxError):
        report["message"] = error.msg
        places.append((error.filename or "", error.lineno))
    for file, line in reversed(places):
        if line and Path(file).is_relative_to(code):
            report["file"] = Path(file).name if file == code else str(Path(file).relative_to(code))
            report["line"] = line
            break
    report["traceback"] = "".join(view.format())
    return report
