"""The errors of the Kubernetes API, raised alike by the async client, the blocking client and the SQLite store."""

from fissile.base.errors import UserError


class ApiError(UserError):
    """A failed API request. `status` and `reason` are those of the response, or else the usual ones for the class."""

    status = 503
    reason = "ServiceUnavailable"
    retry_after: str | None = None  # the response's Retry-After header

    def __init__(self, message: str, hint: str = "", *, status: int = 0, reason: str | None = None) -> None:
        super().__init__(message, hint)
        self.status = status or self.status
        self.reason = self.reason if reason is None else reason


class NotFound(ApiError):
    """`reason` is empty if the server does not know the path at all, as when a CRD is not installed."""

    status, reason = 404, "NotFound"


class AlreadyExists(ApiError):
    status, reason = 409, "AlreadyExists"


class Conflict(ApiError):
    """The resource version or uid that a write named is no longer the object's."""

    status, reason = 409, "Conflict"


class Invalid(ApiError):
    status, reason = 422, "Invalid"


class Forbidden(ApiError):
    status, reason = 403, "Forbidden"


class Expired(ApiError):
    """A watch or a page asked for a resource version that is no longer kept: list again."""

    status, reason = 410, "Expired"


class Unavailable(ApiError):
    """No response, or one that may differ on a retry."""
