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
        sent = json.loads(text)
    except (ValueError, RecursionError):
        sent = None
    if not (isinstance(sent, dict) and isinstance(sent.get("type"), str) and isinstance(sent.get("message"), str)):
        return failure("SpecializeFailed", f"the environment answered {status}: {text[:MAX_TEXT] or 'no reason given'}")
    error: LoadError = {"type": sent["type"][:200], "message": sent["message"][:MAX_TEXT]}
    if isinstance(sent.get("file"), str):
        error["file"] = sent["file"][:1000]
    if isinstance(sent.get("line"), int):
        error["line"] = sent["line"]
    if isinstance(sent.get("traceback"), str):
        error["traceback"] = sent["traceback"][-MAX_TEXT:]
    return LoadFailed(error)
