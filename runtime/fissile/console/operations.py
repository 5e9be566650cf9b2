"""The page's API. Each operation is at `/api/NAMESPACE/NAME`, and takes its parameters as a query or as JSON."""

from collections.abc import Callable
from typing import Any, get_type_hints

from fissile.console.connection import Scope
from fissile.console.documents import Document
from fissile.console.screens import (
    function,
    invocations,
    logs,
    overview,
    platform,
    requests,
    session,
    settings,
    triggers,
    versions,
)

Operation = Callable[[Scope, Any], Document]

READS: dict[str, Operation] = {
    "session": session.read,
    "namespaces": session.namespaces,
    "overview": overview.read,
    "function-names": overview.function_names,
    "function": function.read,
    "series": function.series,
    "code": function.read_code,
    "versions": versions.read,
    "invocations": invocations.read,
    "invocation": invocations.read_one,
    "logs": logs.read,
    "call-logs": logs.read_call,
    "triggers": triggers.read,
    "platform": platform.read,
}
WRITES: dict[str, Operation] = {
    "send": requests.send,
    "run-timer": requests.run_timer,
    "edit": settings.write,
    "roll-back": versions.roll_back,
    "move-alias": versions.move_alias,
    "retry": invocations.retry,
    "retry-all": invocations.retry_all,
    "cancel": invocations.cancel,
    "create-key": triggers.create_key,
    "revoke-key": triggers.revoke_key,
}


def types_of(operation: Operation) -> tuple[type[Document], type[Document]]:
    """Of its parameters, and of its result."""
    _, parameters, result = get_type_hints(operation).values()
    return parameters, result
