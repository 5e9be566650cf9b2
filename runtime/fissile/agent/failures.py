"""Builds the LoadFailed errors that a Function's status shows."""

import json

from fissile.protocol.agent import LoadError, LoadFailed

MAX_TEXT = 16 * 1024


def failure(kind: str, message: str) -> LoadFailed:
    return LoadFailed({"type": kind, "message": message})


def failure_from_reply(status: int, body: bytes) -> LoadFailed:
    """Our servers describe an error in JSON, and other images in any way. The function may have written either."""
    text = body.decode(errors="replace").strip()
    try:
        reported = json.loads(text)
    except (ValueError, RecursionError):
        reported = None
    if not (
        isinstance(reported, dict)
        and isinstance(reported.get("type"), str)
        and isinstance(reported.get("message"), str)
    ):
        return failure("SpecializeFailed", f"the environment answered {status}: {text[:MAX_TEXT] or 'no reason given'}")
    error: LoadError = {"type": reported["type"][:200], "message": reported["message"][:MAX_TEXT]}
    if isinstance(reported.get("file"), str):
        error["file"] = reported["file"][:1000]
    if isinstance(reported.get("line"), int):
        error["line"] = reported["line"]
    if isinstance(reported.get("traceback"), str):
        error["traceback"] = reported["traceback"][-MAX_TEXT:]
    return LoadFailed(error)
