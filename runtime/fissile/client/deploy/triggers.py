"""A deployed function's route and schedule. Each change is planned and checked before anything is written."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.api import Api, view
from fissile.client.deploy import applied, apply, fields, origins, tools
from fissile.client.deploy.fields import Fields
from fissile.model.kinds import HTTP_TRIGGER, TIME_TRIGGER, Kind
from fissile.model.schema.fields import Json


class Change(NamedTuple):
    kind: Kind[Any]
    live: Json | None
    wanted: Json | None
    edit: Callable[[Json], None] = lambda raw: None  # makes `wanted` of `live`

    @property
    def alters(self) -> bool:
        return (self.live and self.live["spec"]) != (self.wanted and self.wanted["spec"])

    def write(self, api: Api) -> Json | None:
        if self.live is None:
            return self.wanted and api.create(self.kind, self.wanted)
        key = self.live["metadata"]["namespace"], self.live["metadata"]["name"]
        if self.wanted is None:
            api.delete(self.kind, *key)
            return None
        return self.live if self.wanted == self.live else api.update(self.kind, *key, self.edit)


def is_own(trigger: Json, name: str, function: Json | None) -> bool:
    """Whether `deploy` made it for this function, and it calls no other."""
    live = view(apply.kind_of(trigger), trigger)
    if live.metadata.name != name or list(live.spec.function_ref.functions) != [name]:
        return False
    if origins.recorded(trigger) is not None:
        return True
    # A Function with no such record was stored with a route that has no mark.
    is_unmarked = function is not None and origins.is_deployed(function) and applied.read(function) is None
    return is_unmarked and trigger["kind"] == HTTP_TRIGGER.name and manifests.SPEC_UID not in live.metadata.annotations


@dataclass
class Triggers:
    api: Api
    namespace: str
    name: str  # the function's
    function: Json | None  # as it was before this deploy
    origin: origins.Origin
    was_app: bool  # when its route was last written

    def __post_init__(self) -> None:
        self.routes = {raw["metadata"]["name"]: raw for raw in apply.routes_to(self.api, self.namespace, self.name)}
        self._timer = self.api.find(TIME_TRIGGER, self.namespace, self.name)
        self.timer = self._timer if self._timer and is_own(self._timer, self.name, self.function) else None

    def route(self, flags: Fields, file: Fields) -> Json | None:
        """The one that settings are about: that with a flag's path, or else the one that is named like the function."""
        for path in (flags.get("route"), None if self.name in self.routes else file.get("route")):
            if isinstance(path, dict) and (found := self._at(manifests.path_of(path))):
                return next((raw for raw in found if raw["metadata"]["name"] == self.name), found[0])
        return self.routes.get(self.name) or next(iter(self.routes.values()), None)

    def mark_own_route(self) -> None:
        """One with no mark is known by its Function having no record, which a deploy is about to change."""
        if (own := self.routes.get(self.name)) and not origins.recorded(own) and is_own(own, self.name, self.function):
            self.api.update(HTTP_TRIGGER, self.namespace, self.name, lambda raw: origins.record(raw, self.origin))

    def plan_route(self, live: Json | None, is_app: bool, changes: Fields, declared: Fields) -> Change:
        changes = {key: changes[key] for key in fields.ROUTING if key in changes}
        if changes.get("route") is False:
            own = self.routes.get(self.name)
            return Change(HTTP_TRIGGER, own if own and is_own(own, self.name, self.function) else None, None)
        if live is None:
            # A tool needs a key, so it gets no open route unasked.
            is_unasked = "route" not in changes and not any(changes.values())
            if is_unasked and (self.function or declared.get(tools.EXPOSE)):
                return Change(HTTP_TRIGGER, None, None)
            if self.api.find(HTTP_TRIGGER, self.namespace, self.name):
                hint = "Choose another name, or delete that route."
                raise UserError(f"Route {self.name!r} leads to another function.", hint)
            made = self._new(HTTP_TRIGGER, fields.new_route(self.name, is_app, declared))
            apply.check_route(self.api, made)
            return Change(HTTP_TRIGGER, None, made)
        path = changes.get("route")
        is_chosen = self.name in self.routes or (isinstance(path, dict) and self._at(manifests.path_of(path)))
        if changes and not is_chosen and len(self.routes) > 1:
            hint = "Change one with `fissile route update`."
            raise UserError(f"Function {self.name!r} has the routes {', '.join(self.routes)}.", hint)
        if "methods" not in declared and self._has_outdated_methods(live, is_app):
            with suppress(UserError):  # another route may have the further methods
                return self._edited_route(live, is_app, changes | {"methods": None}, declared)
        return self._edited_route(live, is_app, changes, declared)

    def guard_first(self, change: Change) -> bool:
        """Gives an open route its new `auth` at once, as the code that is to come may rely on it."""
        if not (change.live and change.wanted) or view(HTTP_TRIGGER, change.live).spec.auth_type:
            return False
        if not view(HTTP_TRIGGER, change.wanted).spec.auth_type:
            return False
        name, auth = change.live["metadata"]["name"], change.wanted["spec"]["auth"]
        self.api.update(HTTP_TRIGGER, self.namespace, name, lambda raw: raw["spec"].update(auth=auth))
        return True

    def plan_timer(self, changes: Fields) -> Change:
        if not (schedule := changes.get("schedule")):
            return Change(TIME_TRIGGER, self.timer, None if "schedule" in changes else self.timer)
        if self.timer:
            wanted = self.timer | {"spec": self.timer["spec"] | {"cron": schedule}}
            return Change(TIME_TRIGGER, self.timer, wanted, lambda raw: raw["spec"].update(cron=schedule))
        if self._timer:
            hint = f"Delete it with `fissile timer delete --name {self.name}`, or leave out the schedule."
            raise UserError(f"TimeTrigger {self.name!r} exists, and was not made by `deploy` for this function.", hint)
        return Change(TIME_TRIGGER, None, self._new(TIME_TRIGGER, fields.timer(self.name, schedule)))

    def _edited_route(self, live: Json, is_app: bool, changes: Fields, declared: Fields) -> Change:
        def edit(raw: Json) -> None:
            fields.write_route(raw["spec"], self.name, is_app, changes, declared)
            if is_own(live, self.name, self.function):
                origins.record(raw, self.origin)

        edit(wanted := deepcopy(live))
        if wanted["spec"] != live["spec"]:
            apply.check_route(self.api, wanted)
        return Change(HTTP_TRIGGER, live, wanted, edit)

    def _has_outdated_methods(self, route: Json, is_app: bool) -> bool:
        """Whether it has the default of the other kind of code."""
        has_default = set(fields.of_route(route["spec"])["methods"]) == set(fields.default_methods(self.was_app))
        return is_app != self.was_app and has_default and is_own(route, self.name, self.function)

    def _at(self, path: str) -> list[Json]:
        return [raw for raw in self.routes.values() if manifests.path_of(raw["spec"]) == path]

    def _new(self, kind: Kind[Any], spec: Json) -> Json:
        origins.record(raw := kind.manifest(self.namespace, self.name, spec=spec), self.origin)
        return raw
