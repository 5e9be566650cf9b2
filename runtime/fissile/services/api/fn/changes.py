"""Creating, changing and deleting Fn's objects, with the rules that span several of them.

The caller makes one change at a time in a namespace. A change that writes several resources can be repeated if it
was cut short: an app's functions are brought into line on every update, and a parent is deleted last.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from fissile.kube.errors import AlreadyExists
from fissile.model.fn import ids, stored
from fissile.model.fn.objects import App, Fn, FnApiError, Trigger
from fissile.model.resources.httptrigger import HTTPTrigger
from fissile.model.schema.fields import Json
from fissile.model.schema.rules import quoted
from fissile.services.api.fn.records import Record, Records


class Changes:
    """The writes of one request."""

    def __init__(self, records: Records, routes_at: Callable[[str], list[HTTPTrigger]]) -> None:
        self._records = records
        self._namespace = records.namespace
        self._routes_at = routes_at

    async def create_app(self, given: App) -> App:
        app = given.created(self._namespace)
        try:
            await self._records.create(App, stored.new_app(self._namespace, app))
        except AlreadyExists:
            raise _duplicate(f"An app named {quoted(app.name)}") from None
        return app

    async def update_app(self, id_: str, change: App) -> App:
        old = await self._records.get(App, id_)
        app = old.value.merged(change)
        await self._records.edit(old, partial(stored.write_app, app=app))
        for fn in await self._records.all(Fn, id_):
            await self._records.edit(fn, partial(stored.write_function, app_raw=old.raw, app=app, fn=fn.value))
        return app

    async def delete_app(self, id_: str) -> None:
        app = await self._records.get(App, id_)
        for trigger in await self._records.all(Trigger, id_):
            await self._records.delete(trigger)
        for fn in await self._records.all(Fn, id_):
            await self._records.delete(fn)
        await self._records.delete(app)

    async def create_fn(self, given: Fn) -> Fn:
        fn = given.created(self._namespace)
        app = await self._records.get(App, fn.app_id)
        fn = fn.within(app.value)
        if any(other.value.name == fn.name for other in await self._records.all(Fn, fn.app_id)):
            raise _duplicate(f"A function named {quoted(fn.name)}")
        for name in stored.function_names(app.value, fn):
            with suppress(AlreadyExists):
                await self._records.create(Fn, stored.new_function(name, app.raw, app.value, fn))
                return fn
        raise _duplicate(f"The Function {name}")

    async def update_fn(self, id_: str, change: Fn) -> Fn:
        old = await self._records.get(Fn, id_)
        fn, app = old.value.merged(change), await self._records.get(App, old.value.app_id)

        def edit(raw: Json) -> None:
            stored.write_function(raw, app.raw, app.value, fn)
            if fn.image != old.value.image:
                stored.write_image(raw, app.value, fn)

        await self._records.edit(old, edit)
        return fn

    async def delete_fn(self, id_: str) -> None:
        fn = await self._records.get(Fn, id_)
        for trigger in await self._records.all(Trigger, fn.value.app_id):
            if trigger.value.fn_id == id_:
                await self._records.delete(trigger)
        await self._records.delete(fn)

    async def create_trigger(self, given: Trigger) -> Trigger:
        trigger = given.created(self._namespace)
        app, fn = await self._place(trigger)
        await self._records.create(Trigger, stored.new_trigger(fn.raw, app, trigger))
        return trigger

    async def update_trigger(self, id_: str, change: Trigger) -> Trigger:
        old = await self._records.get(Trigger, id_)
        trigger = old.value.merged(change)
        app, fn = await self._place(trigger)
        await self._records.edit(old, partial(stored.write_trigger, function_raw=fn.raw, app=app, trigger=trigger))
        return trigger

    async def delete_trigger(self, id_: str) -> None:
        await self._records.delete(await self._records.get(Trigger, id_))

    async def _place(self, trigger: Trigger) -> tuple[App, Record[Fn]]:
        app, fn = (await self._records.get(App, trigger.app_id)).value, await self._records.get(Fn, trigger.fn_id)
        if fn.value.app_id != app.id:
            raise FnApiError("The function belongs to another app.", "Give the ids of an app and one of its functions.")
        others = [other.value for other in await self._records.all(Trigger, app.id)]
        trigger.check_among(others)
        is_new_path = all(other.source != trigger.source for other in others)
        if is_new_path and any(map(self._is_foreign, self._routes_at(stored.template_of(app, trigger)))):
            raise FnApiError(
                f"Another route has {stored.path_of(app, trigger)}.", "Choose another app name or source.", status=409
            )
        return app, fn

    def _is_foreign(self, route: HTTPTrigger) -> bool:
        return route.metadata.namespace != self._namespace or not ids.id_of(route.metadata)


def _duplicate(what: str) -> FnApiError:
    return FnApiError(f"{what} already exists.", "Update it, or choose another name.", status=409)
