"""The HTTP handlers of Fn's `/v2` API."""

import asyncio
import base64
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from fissile import __version__
from fissile.control.informer import Informer
from fissile.kube.errors import ApiError, Forbidden, Invalid
from fissile.model.fn import INVOKE_PREFIX, stored
from fissile.model.fn.objects import HTTP_ENDPOINT, INVOKE_ENDPOINT, App, Fn, FnApiError, FnObject, Trigger
from fissile.model.fn.stored import F
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER, Kind
from fissile.model.path_templates import parse_template
from fissile.model.resources.httptrigger import HTTPTrigger
from fissile.model.routes.overlaps import Paths, paths_of
from fissile.model.schema.fields import Json
from fissile.model.schema.rules import quoted
from fissile.services.api.fn.changes import Changes
from fissile.services.api.fn.records import Records, await_effects
from fissile.services.context import Context

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 1024 * 1024
BODY_SECONDS = 30

_TYPES: dict[str, type[FnObject]] = {"apps": App, "fns": Fn, "triggers": Trigger}
_WRITES: dict[type[FnObject], tuple[Any, Any, Any]] = {
    App: (Changes.create_app, Changes.update_app, Changes.delete_app),
    Fn: (Changes.create_fn, Changes.update_fn, Changes.delete_fn),
    Trigger: (Changes.create_trigger, Changes.update_trigger, Changes.delete_trigger),
}

T = TypeVar("T")

USUAL_PAGE = 30
LARGEST_PAGE = 100


class FnApi:
    """Fn's `/v2` API. `namespace_of` may refuse the caller. `base_of` gives the caller's URL for functions."""

    def __init__(
        self,
        context: Context,
        namespace_of: Callable[[web.Request], str],
        base_of: Callable[[web.Request], Awaitable[str]],
    ) -> None:
        self._store = context.store
        self._namespace_of, self._base_of = namespace_of, base_of
        self._caches: dict[Kind[Any], Informer[Any]] = {
            FUNCTION: context.informer(FUNCTION),
            HTTP_TRIGGER: context.informer(HTTP_TRIGGER),
        }
        self._routes_at = context.informer(HTTP_TRIGGER).index(lambda one: [(one.spec.host, one.spec.path)])
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._writing: set[asyncio.Task[Any]] = set()  # the loop holds tasks only weakly

    def add_routes(self, app: web.Application) -> None:
        app.router.add_route("*", "/v2/{rest:.*}", self._handle)

    async def _handle(self, request: web.Request) -> web.Response:
        try:
            return await self._route(request, Records(self._store, self._namespace_of(request)))
        except FnApiError as error:
            return error_reply(error.status, str(error))
        except RecursionError:
            return error_reply(400, "The body is nested too deeply. Flatten it.")
        except (Invalid, Forbidden) as error:
            return error_reply(400 if isinstance(error, Invalid) else 403, str(error))
        except ApiError as error:
            log.warning("the store failed", extra={"error": str(error)})
            return error_reply(500, "The store could not be reached, or changed meanwhile. Try again.")

    async def _route(self, request: web.Request, records: Records) -> web.Response:
        collection, *below = request.match_info["rest"].removesuffix("/").split("/")
        if collection == "fns" and below[1:2] == ["calls"]:
            raise FnApiError("Calls are not recorded.", "See `fissile fn log`.", status=410)
        if collection not in _TYPES or len(below) > 1:
            raise FnApiError(f"There is nothing at {quoted(request.path)}.", status=404)
        type_ = _TYPES[collection]
        create, update, delete = _WRITES[type_]
        match request.method, below:
            case "GET", []:
                return await self._list(request, records, type_)
            case "GET", [id_]:
                found = (await records.get(type_, id_)).value
            case "POST", []:
                given = type_.parse(await _body(request))
                found = await self._write(records, lambda changes: create(changes, given))
            case "PUT", [id_]:
                given = type_.parse(await _body(request))
                found = await self._write(records, lambda changes: update(changes, id_, given))
            case "DELETE", [id_]:
                await self._write(records, lambda changes: delete(changes, id_))
                return web.Response(status=204)
            case _:
                allowed = "GET, PUT, DELETE" if below else "GET, POST"
                return error_reply(405, f"This path takes {allowed}.", Allow=allowed)
        return _reply((await self._shown(request, records, [found]))[0])

    async def _list(self, request: web.Request, records: Records, type_: type[F]) -> web.Response:
        query = request.query
        if type_ is not App and not query.get("app_id"):
            raise FnApiError("The list needs an app.", "Add ?app_id= and its id.")
        filters = {
            field: query[field] for field in ("name", "fn_id") if query.get(field) and field in type_.__struct_fields__
        }
        found = (record.value for record in await records.all(type_, None if type_ is App else query["app_id"]))
        wanted = (item for item in found if all(getattr(item, field) == value for field, value in filters.items()))
        page, cursor = _page_of(wanted, query.get("cursor", ""), query.get("per_page", ""))
        return _reply(
            {"items": await self._shown(request, records, page)} | ({"next_cursor": cursor} if cursor else {})
        )

    def _routes_over(self, template: str, namespace: str) -> list[HTTPTrigger]:
        """Those with that very path, and those of other namespaces for which the router would refuse it."""
        found, ours = self._routes_at(("", template)), Paths(parse_template(template), is_prefix=False)
        for route in self._caches[HTTP_TRIGGER].all():
            is_foreign = route.key[0] != namespace and not (route.spec.host or route.status.claim.refused)
            is_near = is_foreign and template.startswith(route.spec.path.partition("{")[0])
            if is_near and (theirs := paths_of(route.spec)) and theirs.overlaps(ours):
                found.append(route)
        return found

    async def _write(self, records: Records, change: Callable[[Changes], Awaitable[T]]) -> T:
        """A client that hangs up does not stop a change halfway."""
        changes = Changes(records, lambda path: self._routes_over(path, records.namespace))

        async def locked() -> T:
            async with self._locks[records.namespace]:
                return await change(changes)

        task = asyncio.create_task(locked(), name="change through Fn's API")
        self._writing.add(task)
        task.add_done_callback(self._writing.discard)
        result = await asyncio.shield(task)
        await await_effects(self._caches, records.writes)
        return result

    async def _shown(self, request: web.Request, records: Records, items: list[F]) -> list[Json]:
        """All are of one app."""
        base, app, shown = (await self._base_of(request)).rstrip("/"), None, []
        for item in items:
            raw: Json = msgspec.to_builtins(item)
            if isinstance(item, Fn):
                raw.setdefault("config", {})
                raw["annotations"] = item.annotations | {INVOKE_ENDPOINT: base + INVOKE_PREFIX + item.id}
            elif isinstance(item, Trigger):
                app = app or (await records.get(App, item.app_id)).value
                raw["annotations"] = item.annotations | {HTTP_ENDPOINT: base + stored.url_path_of(app, item)}
            shown.append(raw)
        return shown


async def version(_: web.Request) -> web.Response:
    return _reply({"version": __version__})


def error_reply(status: int, message: str, **headers: str) -> web.Response:
    reply = _reply({"message": message}, status)
    reply.headers.update(headers | ({"WWW-Authenticate": "Bearer"} if status == 401 else {}))
    return reply


def _reply(body: Json, status: int = 200) -> web.Response:
    return web.Response(status=status, body=msgspec.json.encode(body), content_type="application/json")


async def _body(request: web.Request) -> Json:
    too_large = FnApiError(
        f"The body is over the limit of {MAX_BODY_BYTES} bytes.", "Make the object smaller.", status=413
    )
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for piece in request.content.iter_any():
                body += piece
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=Json)
    except TimeoutError:
        raise FnApiError(f"The body took more than {BODY_SECONDS} s to arrive.", status=408) from None
    except (msgspec.DecodeError, UnicodeError, web.RequestPayloadError) as error:
        raise FnApiError(f"The body must be a JSON object in UTF-8: {error}.") from None


def _page_of(found: Iterable[F], cursor: str, per_page: str) -> tuple[list[F], str]:
    """One page by ascending name, and the next cursor if the page is full."""
    asked = int(per_page) if per_page.isascii() and per_page.isdigit() and len(per_page) < 20 else 0
    size = min(asked or USUAL_PAGE, LARGEST_PAGE)
    ordered = sorted(found, key=_position)
    after = _position_in(cursor)
    rest = (item for item in ordered if _position(item) > after)
    page = list(islice(rest, size))
    if len(page) < size:
        return page, ""
    # Triggers of different functions may share a name, and a page may end between them.
    last, following = page[-1], next(rest, None)
    text = f"{last.name} {last.id}" if following and following.name == last.name else last.name
    return page, base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


def _position(item: FnObject) -> tuple[str, str]:
    return item.name, item.id


def _position_in(cursor: str) -> tuple[str, str]:
    try:
        text = base64.b64decode(cursor + "=" * (-len(cursor) % 4), b"-_", validate=True).decode()
    except ValueError:
        raise FnApiError("The cursor is not valid.", "Send the next_cursor of the page before.") from None
    name, _, id_ = text.partition(" ")
    return name, id_ or "~"
