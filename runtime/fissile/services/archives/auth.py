"""Authenticates requests to the storage service, in one of three ways.

- A presigned token acts for one namespace.
- Fission's signature, made with the install's key, acts for the administrator.
- So does the embedded node's token.
"""

import time
from dataclasses import dataclass

from aiohttp import web

from fissile.auth import bearer, presigned, signatures
from fissile.auth.keys import Keys
from fissile.base.errors import StatusError, UserError
from fissile.model.schema.objectmeta import is_dns_label


class ArchiveApiError(StatusError):
    """A request that fails with this HTTP status and message."""


@dataclass(frozen=True)
class Principal:
    namespace: str | None  # None only for an administrator who names none
    unverified: bool = False  # its signature covers a body that has yet to arrive


class ArchiveAuthenticator:
    def __init__(self, keys: Keys, token: str = "") -> None:
        self._keys = presigned.install_keys(keys)
        self._token = token

    def authenticate(self, request: web.Request, action: presigned.Action) -> Principal:
        namespace = request.query.get("namespace")
        if namespace is not None and not is_dns_label(namespace):
            raise UserError("`namespace` is not a namespace's name. Correct it.")
        if token := request.headers.get(presigned.HEADER) or request.query.get(presigned.PARAMETER):
            keys = presigned.namespace_keys(self._keys, namespace or "")
            if not namespace or not presigned.allows(keys, action, request.query.get("id", ""), token, time.time()):
                raise ArchiveApiError(
                    403, "The presigned token has expired, or is not for this request. Check this machine's clock."
                )
            return Principal(namespace)
        if bearer.is_one_of(request.headers, self._token):
            return Principal(namespace)
        if not signatures.is_fresh(request.headers.get(signatures.TIMESTAMP_HEADER), time.time()):
            raise _unsigned()
        if action == "write" and request.body_exists:
            return Principal(namespace, unverified=True)
        self.check_signature(request, signatures.body_hash(b""))
        return Principal(namespace)

    def check_signature(self, request: web.Request, body_sha256: str) -> None:
        """`authenticate` has checked the time, which a long upload outlasts."""
        stamp, claimed = request.headers[signatures.TIMESTAMP_HEADER], request.headers.get(signatures.SIGNATURE_HEADER)
        if not signatures.verify(self._keys, request.method, request.raw_path, body_sha256, stamp, claimed, int(stamp)):
            raise _unsigned()


def _unsigned() -> ArchiveApiError:
    return ArchiveApiError(
        401,
        "The request has no valid token or signature. Use `fissile archive`; "
        "for Fission's CLI, set FISSION_NAMESPACE to the install's namespace.",
    )
