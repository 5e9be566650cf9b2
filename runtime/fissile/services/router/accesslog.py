"""The Observer that logs each call when it ends."""

from time import monotonic

from fissile.services.router.balancing.call import Call
from fissile.services.router.messages.responses import access_fields, access_log


def log_call(call: Call) -> None:
    def write() -> None:
        fields = access_fields(call.request, call.id, call.status)
        fields |= {"function": "/".join(call.route_target.backend.key), "seconds": round(monotonic() - call.began, 6)}
        if call.failure:
            fields["error"] = call.failure.message
        access_log.info("request", extra=fields)

    call.at_end(write)
