"""Redaction of a support dump: removes whatever may be secret."""

import re
from collections.abc import Callable, Collection
from typing import Any

REDACTED = "(left out)"
SHORTEST_SECRET = 6  # redacting `true` or `admin` everywhere would leave nothing to read

# Code, values of variables and headers, command lines, and what may quote them.
_FIELDS = {"literal", "value", "command", "args", "buildcmd", "buildlog", "traceback", "managedFields"}
_FIELDS |= {"kubectl.kubernetes.io/last-applied-configuration"}
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s\"]+@")
_URL_QUERY = re.compile(r"(://[^\s?\"]{1,2000}\?)[^\s\"]+")


def redacted(value: Any, in_spec: bool = False) -> Any:
    if isinstance(value, list):
        return [redacted(item, in_spec) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {
        key: REDACTED if key in _FIELDS else redacted(item, in_spec or key == "spec") for key, item in value.items()
    }
    if in_spec and "topic" in kept and kept.get("metadata"):  # a queue's connection settings
        kept["metadata"] = dict.fromkeys(kept["metadata"], REDACTED)
    if {"type", "status", "message"} <= kept.keys():  # a condition, whose further lines are a traceback or a log
        kept["message"] = kept["message"].partition("\n")[0]
    return kept


def scrubbed(value: Any, secrets: Collection[str], in_message: Callable[[str], str]) -> Any:
    """Every text in `value`, without these secrets and without the credentials and queries of URLs.

    A message may repeat what code raised, so `in_message` takes short and escaped secrets out of that too.
    """
    if isinstance(value, list):
        return [scrubbed(item, secrets, in_message) for item in value]
    if isinstance(value, dict):
        clean = {"message": in_message(value["message"])} if isinstance(value.get("message"), str) else {}
        return {key: scrubbed(item, secrets, in_message) for key, item in (value | clean).items()}
    if not isinstance(value, str):
        return value
    for secret in sorted(
        (one for one in secrets if len(one) >= SHORTEST_SECRET and one in value), key=len, reverse=True
    ):
        value = value.replace(secret, REDACTED)
    return _URL_QUERY.sub(rf"\1{REDACTED}", _URL_CREDENTIALS.sub(f"{REDACTED}@", value))
