"""The management API of `fissile start`: its store, served as Kubernetes' REST API.

Every route of the application needs the bearer token, also those that other parts add, unless its handler is
marked `public`.
"""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from fissile.auth import bearer
from fissile.kube.errors import ApiError, Invalid
from fissile.kube.rest import MERGE_PATCH, Selector, failure, parse_selector, status_of
from fissile.model import unsupported
from fissile.model.kinds import EMBEDDED_KINDS, Kind
from fissile.model.schema.fields import Json
from fissile.model.schema.rules import quoted, summary
from fissile.model.validation import unknown_fields, write_violations
from fissile.store.base import Event
from fissile.store.sqlite import SqliteStore

MAX_BODY_BYTES = 3 * 1024 * 1024  # of a body that is read whole; a handler that streams sets its own
BODY_SECONDS = 30
MAX_WATCH_SECONDS = 1800

H = TypeVar("H", bound=Handler)


def api_app(store: SqliteStore, token: str, *others: str) -> web.Application:
    """`others` are tokens that are as good as `token`."""
    if not (token and all(others)):
        raise ValueError("the API needs a token")
    app = web.Application(middlewares=[_errors_as_status, _bearer(token, *others)], client_max_size=MAX_BODY_BYTES)
    for kind in EMBEDDED_KINDS:
        routes = _Routes(store, kind)
        collection = f"{kind.path().removesuffix(kind.plural)}namespaces/{{namespace}}/{kind.plural}"
        app.router.add_get(kind.path(), routes.read_many, allow_head=False)
        app.router.add_get(collection, routes.read_many, allow_head=False)
        app.router.add_post(collection, routes.create)
        app.router.add_delete(collection + "/{name}", routes.delete)
        for path in (collection + "/{name}", collection + "/{name}/{status:status}"):
            app.router.add_get(path, routes.get)
            app.router.add_put(path, routes.replace)
            app.router.add_patch(path, routes.patch)
        app.on_shutdown.append(routes.end_watches)
    return app


def public(handler: H) -> H:
    """Marks a handler that checks its callers in its own way, such as by a presigned URL."""
    handler.needs_no_token = True  # type: ignore[attr-defined]
    return handler


def _bearer(*tokens: str) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if bearer.is_one_of(request.headers, *tokens) or getattr(request.match_info.handler, "needs_no_token", False):
            return await handler(request)
        raise web.HTTPUnauthorized(
            text="the token is missing or wrong: send the one in the file `token` in the node's FISSILE_HOME",
            headers={"WWW-Authenticate": "Bearer"},
        )

    return check


@web.middleware
async def _errors_as_status(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        status = status_of(error)
        if "name" in request.match_info:
            # Clients tell a missing object from a missing kind by this.
            status["details"] = {"name": request.match_info["name"]}
        return _reply(status, status["code"])
    except web.HTTPError as error:
        if error.content_type != "text/plain":
            raise
        message = error.text or error.reason
        if error is request.match_info.http_exception:
            message = f"the embedded node does not serve {request.method} {quoted(request.path)}"
            if request.path.startswith("/apis/fission.io/"):
                causes = filter(None, map(unsupported.of_kind, request.path.split("/")))
                message = ": ".join([message, *causes][:2])
        reply = _reply(failure(error.status, error.reason.replace(" ", ""), message), error.status)
        reply.headers.update({name: value for name, value in error.headers.items() if name not in reply.headers})
        return reply


class _Routes:
    def __init__(self, store: SqliteStore, kind: Kind[Any]) -> None:
        self._store = store
        self._kind = kind
        self._watches: set[asyncio.Timeout] = set()

    async def get(self, request: web.Request) -> web.Response:
        return _reply(await self._store.get(self._kind, *_key(request)))

    async def read_many(self, request: web.Request) -> web.StreamResponse:
        """A list is one page whatever its `limit`, as the API allows."""
        namespace = request.match_info.get("namespace")
        labels = parse_selector(request.query.get("labelSelector", ""))
        wanted = _field_filter(request.query.get("fieldSelector", ""))
        if request.query.get("watch", "").lower() not in ("", "0", "false"):
            return await self._watch(request, namespace, labels, wanted)
        listing = await self._store.list(self._kind, namespace, labels)
        return _reply(
            {
                "apiVersion": self._kind.api_version,
                "kind": f"{self._kind.name}List",
                "metadata": {"resourceVersion": listing.resource_version},
                "items": list(filter(wanted, listing.items)),
            }
        )

    async def create(self, request: web.Request) -> web.Response:
        raw = _addressed(await _body(request), request)
        return self._written(await self._store.create(self._kind, raw, **self._options(request)), 201)

    async def replace(self, request: web.Request) -> web.Response:
        raw = _addressed(await _body(request), request)
        status = "status" in request.match_info
        return self._written(await self._store.replace(self._kind, raw, status=status, **self._options(request)))

    async def patch(self, request: web.Request) -> web.Response:
        if request.content_type != MERGE_PATCH:
            raise web.HTTPUnsupportedMediaType(text=f"the embedded node takes only merge patches: send {MERGE_PATCH}")
        change, status = await _body(request), "status" in request.match_info
        return self._written(
            await self._store.patch(self._kind, *_key(request), change, status=status, **self._options(request))
        )

    async def delete(self, request: web.Request) -> web.Response:
        options = await _body(request, optional=True)
        if "Orphan" in (options.get("propagationPolicy"), request.query.get("propagationPolicy")):
            raise web.HTTPBadRequest(text="the embedded node cannot orphan: remove the dependents' ownerReferences")
        preconditions = options.get("preconditions") or {}
        if not isinstance(preconditions, dict):
            raise web.HTTPBadRequest(text="preconditions must be an object with a uid, a resourceVersion or both")
        await self._store.delete(
            self._kind,
            *_key(request),
            uid=preconditions.get("uid"),
            resource_version=preconditions.get("resourceVersion"),
            dry_run=_dry_run(request) or bool(options.get("dryRun")),
        )
        return _reply({"apiVersion": "v1", "kind": "Status", "status": "Success"})

    async def end_watches(self, _: web.Application) -> None:
        for deadline in self._watches:
            if not deadline.expired():
                deadline.reschedule(0)

    async def _watch(
        self, request: web.Request, namespace: str | None, labels: Selector, wanted: Callable[[Json], bool]
    ) -> web.StreamResponse:
        seconds = request.query.get("timeoutSeconds", "0")
        if not (seconds.isascii() and seconds.isdigit() and len(seconds) < 20):
            raise web.HTTPBadRequest(text="timeoutSeconds must be a whole number")
        bookmarks = request.query.get("allowWatchBookmarks", "").lower() in ("1", "true")
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        with suppress(TimeoutError, ConnectionError):
            await response.prepare(request)
            async with (
                asyncio.timeout(min(int(seconds) or MAX_WATCH_SECONDS, MAX_WATCH_SECONDS)) as deadline,
                aclosing(self._events(namespace, request.query.get("resourceVersion", ""), labels)) as events,
            ):
                self._watches.add(deadline)
                try:
                    async for event in events:
                        if bookmarks if event.type == "BOOKMARK" else wanted(event.object):
                            await response.write(msgspec.json.encode(event) + b"\n")
                except ApiError as error:
                    await response.write(msgspec.json.encode({"type": "ERROR", "object": status_of(error)}) + b"\n")
                finally:
                    self._watches.discard(deadline)
        return response

    async def _events(self, namespace: str | None, since: str, labels: Selector) -> AsyncGenerator[Event, None]:
        if since in ("", "0"):
            listing = await self._store.list(self._kind, namespace, labels)
            since = listing.resource_version
            while listing.items:
                yield Event("ADDED", listing.items.pop(0))
        async with aclosing(self._store.watch(self._kind, namespace, since, labels)) as events:
            async for event in events:
                yield event

    def _options(self, request: web.Request) -> dict[str, Any]:
        return {"dry_run": _dry_run(request), "admit": self._admit}

    def _admit(self, new: Json, old: Json | None) -> None:
        if violations := write_violations(self._kind, new, old):
            raise Invalid(summary(self._kind.name, new["metadata"]["name"], violations))

    def _written(self, raw: Json, code: int = 200) -> web.Response:
        reply = _reply(raw, code)
        for field in unknown_fields(self._kind, raw)[:10]:
            reply.headers.add("Warning", f"299 - {json.dumps(str(field))}")
        return reply


def _key(request: web.Request) -> tuple[str, str]:
    return request.match_info["namespace"], request.match_info["name"]


def _dry_run(request: web.Request) -> bool:
    if request.query.get("dryRun", "All") != "All":
        raise web.HTTPBadRequest(text="dryRun must be All, or left out")
    return "dryRun" in request.query


async def _body(request: web.Request, *, optional: bool = False) -> Json:
    too_large = web.HTTPRequestEntityTooLarge(
        MAX_BODY_BYTES, 0, text=f"the body is over the limit of {MAX_BODY_BYTES} bytes: make the object smaller"
    )
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise too_large
    try:
        async with asyncio.timeout(BODY_SECONDS):
            body = await request.read()
        return {} if optional and not body else msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=Json)
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"the body took more than {BODY_SECONDS} s to arrive") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError, web.RequestPayloadError) as error:
        raise web.HTTPBadRequest(text=f"the body must be a JSON object in UTF-8: {error}") from None


def _addressed(raw: Json, request: web.Request) -> Json:
    """`raw` with the namespace and name of the request's path, which it may repeat but not contradict."""
    metadata = raw.get("metadata") or {}
    if not isinstance(metadata, dict):
        raise web.HTTPBadRequest(text="metadata must be an object")
    for field in request.match_info.keys() & {"namespace", "name"}:
        in_path = request.match_info[field]
        if (metadata.get(field) or in_path) != in_path:
            raise web.HTTPBadRequest(
                text=f"metadata.{field} differs from the path's {quoted(in_path)}: make them agree"
            )
        metadata[field] = in_path
    return raw | {"metadata": metadata}


def _field_filter(selector: str) -> Callable[[Json], bool]:
    terms = [term.replace("==", "=", 1).partition("=") for term in selector.split(",") if term]
    if any(field not in ("metadata.name", "metadata.namespace") or not equals for field, equals, _ in terms):
        raise web.HTTPBadRequest(text="fieldSelector may hold only metadata.name=... and metadata.namespace=...")
    return lambda raw: all(raw["metadata"][field.removeprefix("metadata.")] == value for field, _, value in terms)


def _reply(raw: Json, code: int = 200) -> web.Response:
    return web.Response(status=code, body=msgspec.json.encode(raw), content_type="application/json")
