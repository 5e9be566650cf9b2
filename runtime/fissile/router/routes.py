"""The routes, kept in step with the triggers and with which functions exist."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from itertools import accumulate
from random import randrange
from typing import NamedTuple

from fissile.control.informer import Informer, Key
from fissile.model.errors import UserError
from fissile.model.resources.httptrigger import HTTPTrigger, HTTPTriggerSpec
from fissile.model.routechecks import problem_with, weights_of
from fissile.model.templates import Template, parse_template
from fissile.router import paths
from fissile.router.backends import Backends
from fissile.router.call import Leg, Observer
from fissile.router.claims import age_of
from fissile.router.cors import Cors
from fissile.router.headers import parameter_name
from fissile.router.meters import Meters
from fissile.router.pattern import Capture, Pattern
from fissile.router.table import Entry, Table
from fissile.wire.heads import field, field_value

REMEMBERED_URLS = 2048
REMEMBERED_URL_BYTES = 512


class Route:
    """One that is not valid, or has no function, has no legs. It keeps its URLs, so no other namespace gets them."""

    __slots__ = ("_bounds", "cors", "legs", "missing", "parameter_lines", "problem", "spec")

    def __init__(self, spec: HTTPTriggerSpec, template: Template) -> None:
        self.spec = spec
        # With a %b for the value of each of the template's variables.
        self.parameter_lines = b"".join(field(parameter_name(variable.name), b"%b") for variable in template.variables)
        self.problem = problem_with(spec)
        self.cors = Cors(spec.cors_config, spec.all_methods) if spec.cors_config and not self.problem else None
        self.legs: list[Leg] = []
        self.missing: list[str] = []
        self._bounds: list[int] = []

    def lead_to(self, legs: Mapping[str, Leg]) -> None:
        weights = {name: weight for name, weight in weights_of(self.spec).items() if weight > 0}
        self.missing = sorted(weights.keys() - legs.keys())
        drawn = [] if self.problem else [name for name in weights if name in legs]
        self.legs = [legs[name] for name in drawn]
        self._bounds = list(accumulate(weights[name] for name in drawn))

    def draw(self) -> Leg:
        return self.legs[bisect_right(self._bounds, randrange(self._bounds[-1]))]


class Destination(NamedTuple):
    route: Route
    path: bytes  # as the function sees it
    parameters: bytes  # header lines


class Routes:
    def __init__(
        self,
        triggers: Informer[HTTPTrigger],
        backends: Backends,
        meters: Meters,
        observers: tuple[Observer, ...],
        *,
        explains: bool,
    ) -> None:
        self.table: Table[Route] = Table()
        self.remembered: dict[tuple[bytes, bytes, bytes], Destination] = {}  # by method, host and escaped path
        self.on_change: Callable[[Key], None] = lambda _key: None
        """Hears of each trigger whose conditions may have changed."""
        self._backends = backends
        self._meters = meters
        self._observers = observers
        self._explains = explains
        self._legs: dict[Key, dict[str, Leg]] = {}
        self._naming = triggers.index(lambda trigger: [(trigger.key[0], name) for name in weights_of(trigger.spec)])
        triggers.subscribe(self._on_trigger)
        backends.subscribe(self._on_function)

    def remember(self, url: tuple[bytes, bytes, bytes], destination: Destination) -> None:
        if len(url[1]) + len(url[2]) <= REMEMBERED_URL_BYTES:
            if len(self.remembered) >= REMEMBERED_URLS:
                self.remembered.clear()
            self.remembered[url] = destination

    def _on_trigger(self, old: HTTPTrigger | None, new: HTTPTrigger | None) -> None:
        trigger = new or old
        if trigger is None:
            return
        key, before = trigger.key, self.table.get(trigger.key)
        after = _entry_for(new, before) if new and not new.metadata.deletion_timestamp else None
        if not (before and after and before.route is after.route and before.age == after.age):
            self.remembered.clear()
            if after:
                self.table.put(after)
            else:
                self.table.remove(key)
            self._connect(key)
        self.on_change(key)

    def _on_function(self, function: Key) -> None:
        for trigger in self._naming(function):
            self._connect(trigger.key)
            self.on_change(trigger.key)

    def _connect(self, key: Key) -> None:
        namespace, former = key[0], self._legs.pop(key, {})
        if entry := self.table.get(key):
            route, legs = entry.route, self._legs.setdefault(key, {})
            for name in weights_of(route.spec):
                if backend := self._backends.get((namespace, name)):
                    meters = self._meters.hold((namespace, name, route.spec.path))
                    legs[name] = Leg(backend, route.spec.path, meters, route.cors, self._observers, self._explains)
            route.lead_to(legs)
        for name, leg in former.items():
            self._meters.release((namespace, name, leg.path))


def destination_of(entry: Entry[Route], capture: Capture, escaped_path: bytes, *, matched_escaped: bool) -> Destination:
    """The function gets the client's own escapes, whichever form was matched."""
    route, path = entry.route, b"/"
    if entry.pattern.is_prefix and route.spec.keep_prefix:
        path = escaped_path
    elif entry.pattern.is_prefix:
        rest = escaped_path[capture.end if matched_escaped else paths.escaped_offset(escaped_path, capture.end) :]
        # The slash that ended the prefix may have been escaped.
        path = b"/" + (rest[3:] if not matched_escaped and rest[:3].lower() == b"%2f" else rest.removeprefix(b"/"))
    parameters = route.parameter_lines % tuple(map(field_value, capture.values))
    return Destination(route, path, parameters)


def _entry_for(trigger: HTTPTrigger, before: Entry[Route] | None) -> Entry[Route] | None:
    spec = trigger.spec
    if before and before.route.spec == spec:
        route, pattern = before.route, before.pattern
    else:
        try:
            template = parse_template(spec.path)
            route, pattern = Route(spec, template), Pattern(template, is_prefix=bool(spec.prefix))
        except UserError:
            return None
    methods = frozenset(method.encode() for method in spec.all_methods)
    entry = Entry(trigger.key, spec.host.encode(), pattern, methods, ("", 0), route)
    entry.age = age_of(trigger, entry.address)
    return entry
