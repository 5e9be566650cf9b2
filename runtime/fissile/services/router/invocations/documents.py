"""What is shown of a stored invocation: to the holder of its Location, to its namespace, and in Fission's formats.

Nothing here reads the stored credentials. No I/O.
"""

import base64
import re
from typing import Any
from urllib.parse import unquote_plus

from fissile.model.conditions import timestamp
from fissile.model.schema.fields import Json
from fissile.protocol.invocations import ID_PREFIX, Description, Input, Status
from fissile.protocol.request_ids import request_id_of
from fissile.state.records import Invocation, StoredRequest

# Headers and parameters that are kept, as a retry needs them, and whose names suggest a secret.
_SECRET_NAME = re.compile(r"token|pass|pwd|secret|auth|credential|signature|session|cookie|jwt|key$|^sig$|^code$", re.I)


def status(call: Invocation) -> Status:
    return Status(**_public(call))


def description(call: Invocation, *, has_parent: bool) -> Description:
    terms, progress = call.terms, call.progress
    # The last attempt may know more, unless the call has since been cancelled or has waited in vain.
    last = progress.history[-1] if progress.attempts and progress.history else None
    shown = _public(call)
    if last and last.error and progress.error.startswith("the function responded"):
        shown["error"] = last.error
    log_id = (last and last.request_id) or terms.request_id
    return Description(
        **shown,
        namespace=call.namespace,
        function=call.function,
        qualifier=terms.qualifier,
        kind=call.kind,
        trigger=call.source,
        method=terms.method,
        path=terms.path,
        request_id=request_id_of(log_id.encode()).decode(),
        log_id=log_id,
        depth=terms.depth,
        parent=ID_PREFIX + terms.parent if has_parent else "",
        started_at=call.started if call.state == "running" else None,
        reason=progress.reason,
        history=progress.history,
    )


def input_of(request: StoredRequest, body: bytes) -> Input:
    """`body` is as much of it as is to be shown."""
    query = request.target.decode(errors="replace").partition("?")[2]
    return Input(query=_masked(query), headers=_headers(request), body=body, size=request.body.size)


def dead_letter(call: Invocation) -> Json:
    return {
        "id": ID_PREFIX + call.id,
        "namespace": call.namespace,
        "function": call.function,
        "reason": call.progress.reason,
        "attempts": call.progress.attempts,
        "enqueuedAt": timestamp(call.terms.created),
        "diedAt": timestamp(call.due),
    }


def envelope(call: Invocation) -> Json:
    request, policy = call.request, call.terms.policy
    assert request and policy
    path, _, query = request.target.decode(errors="replace").partition("?")
    body = request.body
    destinations = {"onSuccess": policy.on_success, "onFailure": policy.on_failure}
    return {
        "version": "1.0",
        "namespace": call.namespace,
        "function": call.function,
        **({"functionVersion": call.qualifier} if call.qualifier else {}),
        "method": call.terms.method,
        "path": path,
        "query": _masked(query),
        "headers": _headers(request),
        **(
            {"bodyOmitted": True, "bodyBytes": body.size}
            if body.payload
            else {"body": base64.b64encode(body.data).decode()}
        ),
        "enqueueTime": timestamp(call.terms.created),
        "depth": call.terms.depth,
        "policy": {"maxAttempts": policy.attempts, "maxAge": f"{policy.max_age:g}s"},
        **{key: {"function": name} for key, name in destinations.items() if name},
    }


def _headers(request: StoredRequest) -> dict[str, str]:
    shown: dict[str, str] = {}
    for line in filter(None, request.fields.decode(errors="replace").split("\r\n")):
        name, _, value = line.partition(":")
        start, mark, query = value.strip().partition("?")  # as in a Referer, or a proxy's copy of the URL
        value = "***" if _SECRET_NAME.search(name) else start + mark + _masked(query)
        shown[name] = f"{shown[name]}, {value}" if name in shown else value
    return shown


def _masked(query: str) -> str:
    pairs = (part.partition("=") for part in query.split("&"))
    return "&".join(
        name + mark + ("***" if value and _SECRET_NAME.search(unquote_plus(name)) else value)
        for name, mark, value in pairs
    )


def _public(call: Invocation) -> dict[str, Any]:
    progress = call.progress
    return {
        "invocation_id": ID_PREFIX + call.id,
        "state": call.state,
        "created_at": call.terms.created,
        "attempts": progress.attempts + (call.state == "running"),
        "next_attempt_at": call.due if call.state == "queued" else None,
        "finished_at": call.due if call.is_finished else None,
        "status_code": (progress.attempts and progress.history and progress.history[-1].status) or None,
        "error": progress.error or None,
    }
