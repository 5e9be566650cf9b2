"""The blocking Kubernetes client: `kube/rest.py` over httpx, to a cluster or an embedded node."""

import base64
import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import msgspec

from fissile.auth.keys import Keyring
from fissile.base.errors import UserError
from fissile.base.retries import retry
from fissile.client.target import Target
from fissile.http.blocking import RESPONSE_SECONDS, Body, Response
from fissile.kube import rest
from fissile.kube.errors import ApiError, Conflict, Expired, Forbidden, NotFound
from fissile.kube.rest import Query, Selector, object_path
from fissile.model.kinds import SECRET, Kind
from fissile.model.schema.fields import Json, R, merge_patch

T = TypeVar("T")

USER_AGENT = "fissile"
PAGE_SIZE = 500
CONFLICT_TRIES = 10
STATUS_CONFLICT_TRIES = 5


@dataclass(eq=False)
class Api:
    """A client of one Target, with objects as raw dicts. It raises ApiError, or Unreachable if no response comes."""

    target: Target
    on_first_write: Callable[[], None] | None = None
    on_response: Callable[[str], None] | None = None  # is given a line of trace for each

    def get(self, kind: Kind[Any], namespace: str, name: str) -> Json:
        if (raw := self.find(kind, namespace, name)) is None:
            raise missing(kind, namespace, name)
        return raw

    def find(self, kind: Kind[Any], namespace: str, name: str) -> Json | None:
        try:
            return self.request("GET", object_path(kind, namespace, name))
        except NotFound:
            return None

    def read(self, kind: Kind[R], namespace: str, name: str) -> R | None:
        """`find`, as a typed view."""
        raw = self.find(kind, namespace, name)
        return None if raw is None else view(kind, raw)

    def list(self, kind: Kind[Any], namespace: str | None, labels: Selector | None = None) -> list[Json]:
        """Every page. No namespace means all."""
        return self.pages(kind, namespace, labels).items

    def pages(self, kind: Kind[Any], namespace: str | None, labels: Selector | None = None) -> rest.Pager:
        """As `list`, with the version from which to watch."""
        pager = rest.Pager(kind, labels, PAGE_SIZE)
        with self._installed(kind):
            while pager.query is not None:
                try:
                    pager.add(self.request("GET", kind.path(namespace), query=pager.query))
                except Expired as error:
                    pager.restart(error)
        return pager

    def create(self, kind: Kind[Any], raw: Json, *, dry_run: bool = False) -> Json:
        with self._installed(kind):
            return self.request("POST", kind.path(raw["metadata"]["namespace"]), raw, query=_dry(dry_run))

    def replace(self, kind: Kind[Any], raw: Json, *, status: bool = False, dry_run: bool = False) -> Json:
        path = object_path(kind, raw["metadata"]["namespace"], raw["metadata"]["name"], status)
        return self.request("PUT", path, raw, query=_dry(dry_run))

    def patch(self, kind: Kind[Any], namespace: str, name: str, change: Json, *, status: bool = False) -> Json:
        """A JSON merge patch."""
        return self.request("PATCH", object_path(kind, namespace, name, status), change)

    def update(
        self, kind: Kind[Any], namespace: str, name: str, edit: Callable[[Json], None], *, dry_run: bool = False
    ) -> Json:
        """Lets `edit` change the live object in place, again if another writer came between. No change, no write.

        A status may be written faster than this can read and write. Once nothing else has changed for some tries,
        the edit is sent as a patch, which names no version.
        """
        conflicts = status_conflicts = 0
        live = self.get(kind, namespace, name)
        while True:
            edit(edited := copy.deepcopy(live))
            if edited == live:
                return live
            try:
                if status_conflicts < STATUS_CONFLICT_TRIES:
                    return self.replace(kind, edited, dry_run=dry_run)
                change = merge_patch(live, edited)
                change.setdefault("metadata", {})["uid"] = live["metadata"]["uid"]  # not a newer object of that name
                return self.request("PATCH", object_path(kind, namespace, name), change, query=_dry(dry_run))
            except Conflict:
                before, live = live, self.get(kind, namespace, name)
                if status_conflicts < STATUS_CONFLICT_TRIES and _without_status(before) == _without_status(live):
                    status_conflicts += 1
                elif (conflicts := conflicts + 1) < CONFLICT_TRIES:
                    status_conflicts = 0
                else:
                    raise

    def delete(self, kind: Kind[Any], namespace: str, name: str) -> bool:
        """False if there was none. Waits for no finalizer."""
        try:
            self.request("DELETE", object_path(kind, namespace, name))
        except NotFound:
            return False
        return True

    def request(self, method: str, path: str, body: Json | None = None, *, query: Query | None = None) -> Json:
        """Any path that takes and gives JSON."""
        if method != "GET" and "dryRun" not in (query or {}):
            self.announce_target()
        request = rest.build_request(method, path, query, body)

        def attempt() -> bytes:
            with self.open(method, request.target, request.body, {"Accept": rest.JSON, **request.headers}) as response:
                content = response.read()
            if response.status >= 300:
                raise self.error_in(response.status, content, response.getheader("Retry-After"))
            return content

        def delay(error: Exception, attempts: int) -> float | None:
            return rest.retry_delay(method, error, attempts) if isinstance(error, ApiError) else None

        return self.decoded(retry(attempt, delay) or b"{}", Json)

    def decoded(self, content: bytes, type_: type[T]) -> T:
        try:
            return msgspec.json.decode(content, type=type_)
        except (msgspec.DecodeError, UnicodeError):
            raise UserError(f"{self.target.description} did not respond in JSON.", "Is that its API address?") from None

    @contextmanager
    def open(
        self,
        method: str,
        target: str,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = RESPONSE_SECONDS,
    ) -> Iterator[Response]:
        """For what is streamed or is not JSON: the response, whatever its status, with its body unread."""
        with self.target.transport.open(method, target, body, self.with_credentials(headers), timeout) as response:
            self.trace(method, target, response.status)
            yield response

    def trace(self, method: str, target: str, status: int) -> None:
        if self.on_response:
            self.on_response(f"{method} {target} {status}")

    def announce_target(self) -> None:
        """Calls `on_first_write`, once. The CLI prints the target there, so that a write to the wrong one is seen."""
        announce, self.on_first_write = self.on_first_write, None
        if announce:
            announce()

    def error_in(self, status: int, content: bytes, retry_after: str | None = None) -> ApiError:
        if status == 401:  # not Forbidden, which callers take as a reason to try another way
            message = f"The credentials for {self.target.description} were refused."
            return ApiError(message, self.target.credentials_hint, status=401, reason="Unauthorized")
        return rest.error_in(status, content, retry_after, self.target.description)

    def close(self) -> None:
        self.target.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def with_credentials(self, headers: Mapping[str, str] | None = None) -> dict[str, str]:
        credentials = {"Authorization": value} if (value := self.target.authorization()) else {}
        return {"User-Agent": USER_AGENT, **(headers or {}), **credentials}

    @contextmanager
    def _installed(self, kind: Kind[Any]) -> Iterator[None]:
        """A collection is missing only if its kind is, or (and then the server says so) its namespace."""
        try:
            yield
        except NotFound as error:
            if error.reason:
                raise
            hint = "Install Fissile there with `pulumi up`." if self.target.is_cluster else "Is that its API address?"
            raise NotFound(f"There is no kind {kind.name} on {self.target.description}.", hint, reason="") from None


def view(kind: Kind[R], raw: Json) -> R:
    try:
        return kind.parse(raw)
    except msgspec.ValidationError as error:
        raise UserError(f"{kind.name} {raw.get('metadata', {}).get('name')!r} is not valid: {error}.") from None


def read_key(api: Api, namespace: str, name: str, field: str = "key") -> Keyring | None:
    """The signing key in a Secret. None if it is missing, or not the caller's to read."""
    try:
        secret = api.read(SECRET, namespace, name)
    except Forbidden:
        return None
    return Keyring(base64.b64decode(secret.data[field])) if secret and field in secret.data else None


def missing(kind: Kind[Any], namespace: str, name: str) -> NotFound:
    name.encode()  # if the name is not UTF-8 text, that is the error to show
    return NotFound(f"There is no {kind.name} {name!r} in namespace {namespace!r}.", "Check the name and --namespace.")


def _without_status(raw: Json) -> Json:
    return {**raw, "status": None, "metadata": {**raw["metadata"], "resourceVersion": None, "managedFields": None}}


def _dry(dry_run: bool) -> dict[str, str]:
    return {"dryRun": "All"} if dry_run else {}
