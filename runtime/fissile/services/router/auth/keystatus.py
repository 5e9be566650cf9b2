"""The ApiKey controller, which the leading router runs: it says whether each key's routes exist."""

from typing import NoReturn

from fissile.control.informer import latest
from fissile.control.queue import WorkQueue
from fissile.control.status import publish
from fissile.model.conditions import condition
from fissile.model.kinds import API_KEY, HTTP_TRIGGER
from fissile.model.resources.httptrigger import HTTPTrigger
from fissile.model.schema.fields import Key
from fissile.services.context import Context


class ApiKeyController:
    def __init__(self, context: Context) -> None:
        self._store = context.store
        self._keys, self._triggers = context.informer(API_KEY), context.informer(HTTP_TRIGGER)
        self._naming = self._keys.index(lambda one: [(one.key[0], route) for route in one.spec.routes])

    async def run(self) -> NoReturn:
        """Call it for each term as leader."""
        queue: WorkQueue[Key] = WorkQueue("API keys", self._reconcile)

        def on_trigger(old: HTTPTrigger | None, new: HTTPTrigger | None) -> None:
            for key in self._naming(latest(old, new).key):
                queue.add(key.key)

        subscriptions = self._keys.subscribe_keys(queue.add), self._triggers.subscribe(on_trigger)
        try:
            await queue.run()
        finally:
            for unsubscribe in subscriptions:
                unsubscribe()

    async def _reconcile(self, key: Key) -> float | None:
        if (live := self._keys.get(*key)) is None:
            return None
        if not self._triggers.covers(key[0]):
            return 0.5
        routes = {name: self._triggers.get(key[0], name) for name in live.spec.routes}
        if missing := [name for name, route in routes.items() if route is None]:
            message = f"Namespace {key[0]} has no route {', '.join(missing)}. A new route of that name would accept it."
            ready = condition("Ready", False, "RouteNotFound", message)
        else:
            unasked = [name for name, route in routes.items() if route and route.spec.auth_type != "apikey"]
            ready = condition("Ready", True, "Active", f"These ask for no key: {', '.join(unasked)}." * bool(unasked))
        await publish(self._store, API_KEY, live, [ready])
        return None
