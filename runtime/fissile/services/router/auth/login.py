"""JWT login: a password is exchanged for a short-lived token, which every public route requires."""

import codecs
import hmac
import json
import logging
import time
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jwt

from fissile.auth import bearer, tool_tokens
from fissile.base.errors import UserError
from fissile.base.tasks import Background
from fissile.http.heads import JSON
from fissile.http.server.request import ClientGone, Request
from fissile.model.resources.tool import TOOLS_AUDIENCE
from fissile.services.router.messages.cors import Cors
from fissile.services.router.messages.failures import Failure
from fissile.services.router.messages.responses import LocalResponses
from fissile.settings.router import LOGIN_SECRET_KEYS, Login

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 4096
MAX_TOKEN_BYTES = 4096
FAILURES_PER_MINUTE = 20  # from one address
CACHED_TOKENS = 1024
REREAD_SECONDS = 2

_CHALLENGE = b"WWW-Authenticate: Bearer\r\n"
_NO_TOKEN = Failure(401, "router", "this route needs the header Authorization: Bearer <token>", _CHALLENGE)
_BAD_TOKEN = Failure(401, "router", "the token is not valid, or has expired; log in again", _CHALLENGE)
_BAD_JSON = Failure(400, "router", 'the body must be JSON such as {"username": "...", "password": "..."}')
_BAD_LOGIN = Failure(401, "router", "the username or the password is wrong")
_TOO_MANY = Failure(429, "router", "too many failed logins from this address", b"Retry-After: 60\r\n")
_ONLY_TIMES: "jwt.types.Options" = {"verify_aud": False, "verify_sub": False, "verify_jti": False, "verify_iat": False}


class Credentials(NamedTuple):
    username: bytes
    password: bytes
    signing_key: bytes


def read_credentials(folder: Path) -> Credentials:
    values = []
    for name in LOGIN_SECRET_KEYS:
        try:
            value = (folder / name).read_bytes().removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
        except OSError as error:
            cause = f"login needs the file {folder / name}: {error.strerror}."
            raise UserError(cause, "Add it to the Secret.") from None
        if not value:
            raise UserError(f"{folder / name} is empty, which would let anyone in.", "Give it a value.")
        values.append(value)
    return Credentials(*values)


class JwtAuthenticator:
    def __init__(self, settings: Login, responses: LocalResponses, background: Background) -> None:
        self.path = settings.path.encode()
        self._settings = settings
        self._responses = responses
        self._background = background
        self._credentials = read_credentials(Path(settings.secret_dir))
        self._read_at = time.monotonic()
        self._good_until: dict[bytes, float] = {}  # by the whole header, so a token is verified once
        self._failures: Counter[bytes] = Counter()
        self._failures_since = time.monotonic()
        if len(self._credentials.signing_key) < 32:
            log.warning("jwtSigningKey is shorter than 32 bytes, and so easier to guess")
            warnings.filterwarnings("ignore", message=".*HMAC key is.*")

    def admits(self, request: Request, cors: Cors | None) -> bool:
        """Responds with 401 if not."""
        self._refresh()
        header = request.get(b"authorization") or b""
        if time.time() < self._good_until.get(header, 0):
            return True
        if not (token := bearer.parse(header.decode("ascii", "replace"))):
            self._responses.fail(request, _NO_TOKEN, cors)
            return False
        expiry = self._expiry_of(token) if len(header) <= MAX_TOKEN_BYTES else None
        if expiry is None:
            self._responses.fail(request, _BAD_TOKEN, cors)
            return False
        if len(self._good_until) >= CACHED_TOKENS:
            self._good_until.clear()
        self._good_until[header] = expiry
        return True

    def claims_of(self, token: str) -> dict[str, Any] | None:
        """None unless the signing key has signed it and it is valid now."""
        self._refresh()
        if len(token) > MAX_TOKEN_BYTES:
            return None
        try:
            return jwt.decode(token, self._credentials.signing_key, ["HS256"], _ONLY_TIMES)
        except (jwt.PyJWTError, RecursionError, UnicodeError):
            return None

    def log_in(self, request: Request) -> None:
        self._background.spawn("log in", self._log_in(request))

    async def _log_in(self, request: Request) -> None:
        with suppress(ClientGone):
            offered = _parse_credentials(asked := await request.read(MAX_BODY_BYTES))
            if failure := self._login_failure(request.peer, offered):
                self._responses.fail(request, failure, path=self._settings.path)
                return
            now = int(time.time())
            claims = {"iss": self._settings.issuer, "nbf": now, "exp": now + self._settings.token_seconds}
            try:
                claims |= tool_tokens.claims_for(asked, self._credentials.username, now)
            except ValueError as error:
                self._responses.fail(request, Failure(400, "router", str(error)), path=self._settings.path)
                return
            token = jwt.encode(claims, self._credentials.signing_key, "HS256")
            body = json.dumps({"accesstoken": token, "tokentype": "Bearer"}).encode()
            self._responses.send(request, 201, body, JSON + b"Cache-Control: no-store\r\n", self._settings.path)

    def _login_failure(self, peer: bytes, offered: tuple[bytes, bytes] | None) -> Failure | None:
        self._refresh()
        if time.monotonic() - self._failures_since > 60:
            self._failures, self._failures_since = Counter(), time.monotonic()
        if offered is None:
            return _BAD_JSON
        if self._failures[peer] >= FAILURES_PER_MINUTE:
            return _TOO_MANY
        username, password, _ = self._credentials
        if hmac.compare_digest(offered[0], username) & hmac.compare_digest(offered[1], password):
            return None
        self._failures[peer] += 1
        return _BAD_LOGIN

    def _expiry_of(self, token: str) -> float | None:
        """A token for tools opens no route."""
        claims = self.claims_of(token)
        return None if claims is None or claims.get("aud") == TOOLS_AUDIENCE else float(claims.get("exp", "inf"))

    def _refresh(self) -> None:
        if time.monotonic() - self._read_at < REREAD_SECONDS:
            return
        self._read_at = time.monotonic()
        try:
            credentials = read_credentials(Path(self._settings.secret_dir))
        except UserError as error:
            log.warning("the last login secret stays in use", extra={"error": str(error)})
            return
        if credentials != self._credentials:
            self._credentials, self._good_until = credentials, {}


def _parse_credentials(body: bytes) -> tuple[bytes, bytes] | None:
    """Go's JSON ignores the case of keys, so Fission's clients may have relied on that."""
    try:
        offer = {key.lower(): value for key, value in json.loads(body).items()}
        return offer.get("username", "").encode(), offer.get("password", "").encode()
    except (ValueError, AttributeError, RecursionError):
        return None
