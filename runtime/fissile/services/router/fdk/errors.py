"""The platform's errors in Fn's format, for calls that came to `/invoke` or `/t`."""

import json

from fissile.services.router.messages.failures import START_FAILED, Failure

_RETRY_LATER = b"Retry-After: 15\r\n"


class FnFailure(Failure):
    @classmethod
    def of(cls, failure: Failure) -> "FnFailure":
        if failure.message == START_FAILED.message:
            return cls(502, failure.component, failure.message)
        if failure.status in (429, 503):
            return cls(503, failure.component, failure.message, _RETRY_LATER)
        return cls(failure.status, failure.component, failure.message, failure.fields)

    def _body(self, error: str, request_id: bytes) -> bytes:
        return error_body(error)


def error_body(message: str) -> bytes:
    return json.dumps({"message": message}).encode() + b"\n"


NO_SUCH_FUNCTION = FnFailure(404, "router", "there is no function with this id")
NO_SUCH_TRIGGER = FnFailure(404, "router", "there is no trigger with this app and source")
ONLY_POST = FnFailure(405, "router", "a function is invoked with POST", b"Allow: POST\r\n")
