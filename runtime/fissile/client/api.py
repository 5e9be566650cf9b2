"""The Kubernetes REST shape, which a cluster and the embedded node both speak. Objects are raw dicts."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import urlencode

import msgspec

from fissile.base.errors import UserError
from fissile.client.target import Target
from fissile.http.blocking import REPLY_SECONDS, Body
from fissile.kube.errors import ApiError, NotFound
from fissile.kube.rest import error_of
from fissile.model.kinds import Kind
from fissile.model.schema.fields import Json, Resource
from fissile.model.schema.patches import merge_patch

if TYPE_CHECKING:
    from http.client import HTTPResponse

R = TypeVar("R", bound=Resource)
T = TypeVar("T")

USER_AGENT = "fissile"
PAGE = 500
CONFLICT_TRIES = 10
STATUS_CONFLICT_TRIES = 5
THROTTLED_TRIES = 4
_NO_NAMES = ("", ".", "..")  # as a path, each would mean more than one object


class Api:
    def __init__(
        self,
        target: Target,
        *,
        on_first_write: Callable[[], None] | None = None,
        trace: Callable[[str], None] | None = None,
    ) -> None:
        self.target, self._on_first_write, self._trace = target, on_first_write, trace

    def get(self, kind: Kind[Any], namespace: str, name: str) -> Json:
        if (raw := self.find(kind, namespace, name)) is None:
            raise missing(kind, namespace, name)
        return raw

    def find(self, kind: Kind[Any], namespace: str, name: str) -> Json | None:
        try:
            return self.request("GET", kind.path(namespace, name)) if name not in _NO_NAMES else None
        except NotFound:
            return None

    def read(self, kind: Kind[R], namespace: str, name: str) -> R | None:
        """`find`, as a typed view."""
        raw = self.find(kind, namespace, name)
        return None if raw is None else view(kind, raw)

    def list(self, kind: Kind[Any], namespace: str | None, labels: Mapping[str, str] | None = None) -> list[Json]:
        """Every page. No namespace means all."""
        selector = {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())} if labels else {}
        items: list[Json] = []
        cursor: dict[str, str] = {}
        while True:
            with self._installed(kind):
                page = self.request("GET", kind.path(namespace), query={"limit": str(PAGE), **selector, **cursor})
            # The items of a list of core objects do not name their kind.
            items += [{"apiVersion": kind.api_version, "kind": kind.name, **item} for item in page.get("items") or []]
            if not (token := page.get("metadata", {}).get("continue")):
                return items
            cursor = {"continue": token}

    def create(self, kind: Kind[Any], raw: Json, *, dry_run: bool = False) -> Json:
        with self._installed(kind):
            return self.request("POST", kind.path(raw["metadata"]["namespace"]), raw, query=_dry(dry_run))

    def replace(self, kind: Kind[Any], raw: Json, *, status: bool = False, dry_run: bool = False) -> Json:
        path = kind.path(raw["metadata"]["namespace"], raw["metadata"]["name"]) + ("/status" if status else "")
        return self.request("PUT", path, raw, query=_dry(dry_run))

    def patch(self, kind: Kind[Any], namespace: str, name: str, change: Json, *, status: bool = False) -> Json:
        """A JSON merge patch."""
        return self.request("PATCH", kind.path(namespace, name) + ("/status" if status else ""), change)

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
                change.setdefault("metadata", {})["uid"] = live["metadata"]["uid"]  # never a namesake
                return self.request("PATCH", kind.path(namespace, name), change, query=_dry(dry_run))
            except ApiError as error:
                if error.reason != "Conflict":
                    raise
                before, live = live, self.get(kind, namespace, name)
                if status_conflicts < STATUS_CONFLICT_TRIES and _less_status(before) == _less_status(live):
                    status_conflicts += 1
                elif (conflicts := conflicts + 1) < CONFLICT_TRIES:
                    status_conflicts = 0
                else:
                    raise

    def delete(self, kind: Kind[Any], namespace: str, name: str) -> bool:
        """False if there was none. Waits for no finalizer."""
        if name in _NO_NAMES:
            return False
        try:
            self.request("DELETE", kind.path(namespace, name))
        except NotFound:
            return False
        return True

    def request(
        self, method: str, path: str, body: Json | None = None, *, query: Mapping[str, str] | None = None
    ) -> Json:
        """Any path that takes and gives JSON."""
        query = query or {}
        if method != "GET" and "dryRun" not in query:
            self.announce_target()
        headers = {"Accept": "application/json"}
        if body is not None:
            headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
        target = path + (f"?{urlencode(query)}" if query else "")
        encoded = None if body is None else msgspec.json.encode(body)
        for attempt in range(1, THROTTLED_TRIES + 1):
            status, content = self.target.transport.exchange(method, target, encoded, self.with_login(headers))
            self.trace(method, target, status)
            if status != 429 or attempt == THROTTLED_TRIES:
                break
            time.sleep(attempt)
        if status >= 300:
            raise self.refusal(status, content)
        return self.decoded(content or b"{}", Json)

    def decoded(self, content: bytes, type_: type[T]) -> T:
        try:
            return msgspec.json.decode(content, type=type_)
        except (msgspec.DecodeError, UnicodeError):
            raise UserError(f"{self.target.description} did not answer in JSON. Is that its API address?") from None

    @contextmanager
    def open(
        self,
        method: str,
        target: str,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = REPLY_SECONDS,
    ) -> Iterator["HTTPResponse"]:
        """For what is streamed or is not JSON: the reply whatever its status, with its body unread."""
        with self.target.transport.open(method, target, body, self.with_login(headers or {}), timeout) as reply:
            self.trace(method, target, reply.status)
            yield reply

    def trace(self, method: str, target: str, status: int) -> None:
        if self._trace:
            self._trace(f"{method} {target} {status}")

    def announce_target(self) -> None:
        announce, self._on_first_write = self._on_first_write, None
        if announce:
            announce()

    def refusal(self, status: int, content: bytes) -> ApiError:
        try:
            told = msgspec.json.decode(content, type=Json)
        except (msgspec.DecodeError, UnicodeError):
            told = {}
        message = told.get("message") if told.get("kind") == "Status" else None
        if status == 401:
            message = f"The credentials for {self.target.description} were refused."
            return ApiError(message, self.target.refused, status=401, reason="Unauthorized")
        if not message:
            text = " ".join(content[:200].decode(errors="replace").split())
            message = f"Got status {status} from {self.target.description}: {text}"
        return error_of(told | {"code": status, "message": message})

    def close(self) -> None:
        self.target.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def with_login(self, headers: Mapping[str, str]) -> dict[str, str]:
        login = self.target.authorization()
        return {"User-Agent": USER_AGENT, **headers, **({"Authorization": login} if login else {})}

    @contextmanager
    def _installed(self, kind: Kind[Any]) -> Iterator[None]:
        """A collection is missing only if its kind is, or (and then the server says so) its namespace."""
        try:
            yield
        except NotFound as error:
            if error.reason:
                raise
            fix = "Install Fissile there with `pulumi up`." if self.target.is_cluster else "Is that its API address?"
            raise NotFound(f"There is no kind {kind.name} on {self.target.description}.", fix, reason="") from None


def view(kind: Kind[R], raw: Json) -> R:
    try:
        return kind.parse(raw)
    except msgspec.ValidationError as error:
        raise UserError(f"{kind.name} {raw.get('metadata', {}).get('name')!r} is not valid: {error}.") from None


def missing(kind: Kind[Any], namespace: str, name: str) -> NotFound:
    return NotFound(f"There is no {kind.name} {name!r} in namespace {namespace!r}.", "Check the name and --namespace.")


def _less_status(raw: Json) -> Json:
    return {**raw, "status": None, "metadata": {**raw["metadata"], "resourceVersion": None, "managedFields": None}}


def _dry(dry_run: bool) -> dict[str, str]:
    return {"dryRun": "All"} if dry_run else {}
