"""The routes, kept in step with the triggers and with which functions exist."""

from collections.abc import Callable, Collection
from typing import NamedTuple
from urllib.parse import urlencode

from fissile.base.errors import UserError
from fissile.control.informer import Informer, latest
from fissile.http.heads import field, field_value
from fissile.http.server.request import Request
from fissile.model.names import function_of
from fissile.model.path_templates import PathTemplate, parse_template
from fissile.model.resources.httptrigger import HTTPTrigger, HTTPTriggerSpec, route_error, weights_of
from fissile.model.routes.admission import Admission
from fissile.model.routes.claims import RouteClaim, route_claim
from fissile.model.routes.host_owners import HostPolicy
from fissile.model.schema.fields import UNSUPPORTED_FIELD, Key
from fissile.model.schema.rules import ResourceError
from fissile.services.router.balancing.backends import Backends, series_of
from fissile.services.router.balancing.call import RouteTarget
from fissile.services.router.balancing.weighted import Weighted
from fissile.services.router.messages import paths
from fissile.services.router.messages.cors import Cors
from fissile.services.router.messages.headers import parameter_name
from fissile.services.router.metrics import ByMethod, SeriesKey
from fissile.services.router.routing.pattern import Capture, Pattern
from fissile.services.router.routing.table import Entry, RouteTable

CACHED_URLS = 2048
CACHED_URL_BYTES = 512


class MissingTarget(NamedTuple):
    """The share of a function that is missing. Its calls fail, and are counted so that a canary sees it."""

    metrics: ByMethod


class Route:
    """A trigger's route. If it is not valid or has no function, it has no targets, and still keeps its URLs."""

    __slots__ = (
        "_choice",
        "cors",
        "error",
        "is_async",
        "is_guarded",
        "key",
        "lambda_line",
        "missing",
        "parameter_lines",
        "spec",
        "targets",
        "unsupported",
    )

    def __init__(
        self, spec: HTTPTriggerSpec, template: PathTemplate, unsupported: str = "", key: Key = ("", "")
    ) -> None:
        self.key, self.spec, self.is_guarded = key, spec, spec.is_guarded
        self.unsupported = unsupported
        self.is_async = spec.invocation_mode == "async"
        # With a %b for the value of each of the template's variables.
        self.parameter_lines = b"".join(field(parameter_name(variable.name), b"%b") for variable in template.variables)
        # A Lambda handler's event has the variables' names in their own case, and the template of a route for one path.
        shape = {"names": " ".join(one.name for one in template.variables), "url": "" if spec.prefix else spec.path}
        self.lambda_line = field(b"X-Fissile-Route", urlencode(shape).encode())
        self.error = ResourceError(UNSUPPORTED_FIELD, unsupported) if unsupported else route_error(spec)
        self.cors = (
            Cors(spec.cors_config, spec.all_methods, spec.auth_type) if spec.cors_config and not self.error else None
        )
        self.targets: list[RouteTarget | MissingTarget] = []
        self.missing: list[str] = []
        self._choice: Weighted[RouteTarget | MissingTarget] = Weighted()

    def set_targets(self, choice: Weighted[RouteTarget | MissingTarget], missing: list[str]) -> None:
        self._choice, self.missing = choice, missing
        self.targets = [] if self.error else choice.targets

    def pick(self, request: Request | None = None) -> RouteTarget | MissingTarget:
        return self._choice.pick(request)


class Destination(NamedTuple):
    route: Route
    path: bytes  # as the function sees it
    parameters: bytes  # header lines


class Routes:
    def __init__(self, triggers: Informer[HTTPTrigger], backends: Backends) -> None:
        self.entries: dict[Key, Entry[Route]] = {}
        self.admission = Admission(HostPolicy())
        self.table: RouteTable[Route] = RouteTable()  # of the entries that are admitted
        self.cache: dict[tuple[bytes, bytes, bytes], Destination] = {}  # by method, host and escaped path
        self.version = 0  # rises with each change to the routes or the hosts' policy
        self.router_url = ""  # the install's, once it is known
        self.on_change: Callable[[Key], None] = lambda _key: None
        """Called with each trigger whose conditions may have changed."""
        self._backends, self._metrics = backends, backends.metrics
        self._series_keys: dict[Key, list[SeriesKey]] = {}
        self._using = triggers.index(lambda one: [(one.key[0], function_of(name)) for name in weights_of(one.spec)])
        triggers.subscribe(self._on_trigger)
        backends.subscribe(self._on_function)

    def cache_match(self, url: tuple[bytes, bytes, bytes], destination: Destination) -> None:
        if len(url[1]) + len(url[2]) <= CACHED_URL_BYTES:
            if len(self.cache) >= CACHED_URLS:
                self.cache.clear()
            self.cache[url] = destination

    def owners_of(self, host: bytes) -> Collection[str] | None:
        """`host` is a name as `paths.host_name` gives it."""
        return self.admission.hosts.of(host.decode("latin-1"))

    def specs_to(self, function: Key) -> list[HTTPTriggerSpec]:
        """Of the routes that serve it."""
        entries = (self.table.get(trigger.key) for trigger in self._using(function))
        return [entry.route.spec for entry in entries if entry and not entry.route.error]

    def is_whole_host(self, host: bytes) -> bool:
        """Whether a route has every path of that host, which is not one of the router's own."""
        matches = self.table.match(host, b"/", self.owners_of(host))
        is_taken = any(entry.host and entry.pattern.is_prefix for entry, _ in matches)
        return is_taken and not self.admission.policy.is_shared(host.decode("latin-1"))

    def set_policy(self, policy: HostPolicy) -> None:
        if policy != self.admission.policy:
            self.admission = Admission(policy, self.admission.claims.values())
            self._update_table(self.admission.claims)

    def _on_trigger(self, old: HTTPTrigger | None, new: HTTPTrigger | None) -> None:
        trigger = latest(old, new)
        key, claim = trigger.key, None
        before = self.entries.pop(key, None)
        if new and not new.metadata.deletion_timestamp:
            claim, entry = _compile(new, before)
            if entry:
                self.entries[key] = entry
        self._update_table(self.admission.put(key, claim))

    def _update_table(self, keys: Collection[Key]) -> None:
        self.cache.clear()
        self.version += 1
        for key in keys:
            entry = self.entries.get(key) if self.admission.admits(key) else None
            if entry is not self.table.get(key):
                if entry:
                    self.table.put(entry)
                else:
                    self.table.remove(key)
                self._update_targets(key)
        for key in keys:
            self.on_change(key)

    def _on_function(self, function: Key) -> None:
        for trigger in self._using(function):
            self._update_targets(trigger.key)
            self.on_change(trigger.key)

    def _update_targets(self, key: Key) -> None:
        namespace, former = key[0], self._series_keys.pop(key, [])
        if entry := self.table.get(key):
            route, reference, held, missing = entry.route, entry.route.spec.function_ref, [], []
            targets: list[tuple[RouteTarget | MissingTarget, int]] = []
            for name, weight in weights_of(route.spec).items():
                made = self._backends.make_targets((namespace, name), route.spec.path, route.cors)
                targets += [(target, weight * share) for target, share in made]
                held += [series_of(target) for target, _ in made]
                missing += [name] if weight > 0 and not made else []
                if not made and reference.type != "name":
                    held.append((namespace, name, route.spec.path))
                    targets.append((MissingTarget(self._metrics.hold(held[-1])), weight * 100))
            self._series_keys[key] = held
            route.set_targets(Weighted(targets, self._backends.sticky((namespace, reference.name))), sorted(missing))
        for series_key in former:
            self._metrics.release(series_key)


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


def _compile(trigger: HTTPTrigger, before: Entry[Route] | None) -> tuple[RouteClaim, Entry[Route] | None]:
    """There is no entry if the template is not valid."""
    spec = trigger.spec
    if before and (before.route.spec, before.route.unsupported) == (spec, trigger.unsupported):
        route, pattern = before.route, before.pattern
    else:
        try:
            template = parse_template(spec.path)
            route, pattern = (
                Route(spec, template, trigger.unsupported, trigger.key),
                Pattern(template, is_prefix=bool(spec.prefix)),
            )
        except UserError:
            return route_claim(trigger, None), None
    claim = route_claim(trigger, pattern.paths)
    if before and before.route is route and before.age == claim.on_urls.age:
        return claim, before
    methods = frozenset(method.encode() for method in spec.all_methods)
    return claim, Entry(trigger.key, spec.host.encode(), pattern, methods, claim.on_urls.age, route)
