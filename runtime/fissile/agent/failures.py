"""Making the errors that end up in a Function's status."""

import json

from fissile.protocol.agent import LoadError, LoadFailed

MAX_TEXT = 16 * 1024


def failure(kind: str, message: str) -> LoadFailed:
    return LoadFailed({"type": kind, "message": message})


def failure_from_reply(status: int, body: bytes) -> LoadFailed:
    """Our servers describe an error in JSON, and other images in any way. The function may have written either."""
    text = body.decode(errors="replace").strip()
    try:
        told = json.loads(text)
    except (ValueError, RecursionError):
        told = None
    if not (isinstance(told, dict) and isinstance(told.get("type"), str) and isinstance(told.get("message"), str)):
        return failure("SpecializeFailed", f"the environment answered {status}: {text[:MAX_TEXT] or 'no reason given'}")
    error: LoadError = {"type": told["type"][:200], "message": told["message"][:MAX_TEXT]}
    if isinstance(told.get("file"), str):
        error["file"] = told["file"][:1000]
    if isinstance(told.get("line"), int):
        error["line"] = told["line"]
    if isinstance(told.get("traceback"), str):
        error["traceback"] = told["traceback"][-MAX_TEXT:]
    return LoadFailed(error)
