"""The URLs of guarded routes, which no wider route may take in their place. No I/O.

Say that `/admin` is guarded, and an open `/` leads to the same app. The table would give `/` a request for `/admin`
with another method, one for `/Admin` or `/admin;x`, which some servers read as `/admin`, and all of them while the
guarded route is not valid or not admitted. A route reserves URLs only against its own namespace.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fissile.base.errors import UserError
from fissile.control.informer import latest
from fissile.model.path_templates import PathTemplate, parse_template
from fissile.model.resources.httptrigger import HTTPTrigger, HTTPTriggerSpec
from fissile.model.schema.fields import Key
from fissile.services.router.messages import paths
from fissile.services.router.routing.pattern import Pattern
from fissile.services.router.routing.routes import Route
from fissile.services.router.routing.table import Entry, RouteTable

_PATH_PARAMETERS = re.compile(rb";[^/]*")
_PLAIN_START = re.compile(r"(?:/(?!\.\.?(?:/|\Z))[^/{}\ud800-\udfff]{1,255}(?=/|\Z)){0,7}")


class Reservation(NamedTuple):
    key: Key
    spec: HTTPTriggerSpec
    methods: frozenset[bytes]
    specificity: tuple[int, ...]


class ReservedUrls:
    """Subscribe `on_trigger` to the HTTPTriggers."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()  # by namespace
        self._as_written: RouteTable[Reservation] = RouteTable()
        self._in_lower_case: RouteTable[Reservation] = RouteTable()

    def on_trigger(self, old: HTTPTrigger | None, new: HTTPTrigger | None) -> None:
        key = latest(old, new).key
        if self._as_written.get(key):
            self._counts -= Counter([key[0]])
            self._as_written.remove(key)
            self._in_lower_case.remove(key)
        if new and new.spec.is_guarded and not new.metadata.deletion_timestamp:
            self._counts[key[0]] += 1
            pattern = _pattern(new.spec)
            methods = frozenset(method.encode() for method in new.spec.all_methods)
            reservation = Reservation(key, new.spec, methods, pattern.specificity)
            for table, one in ((self._as_written, pattern), (self._in_lower_case, _in_lower_case(pattern))):
                # Under its namespace in place of its host, so that a match looks at no other's.
                table.put(Entry(key, key[0].encode(), one, methods, ("", 0), reservation))

    def against(self, chosen: Entry[Route], method: bytes, host: bytes, escaped: bytes) -> Reservation | None:
        """The guarded route that keeps this request from the route that the table has chosen."""
        if chosen.key[0] not in self._counts:
            return None
        namespace = chosen.key[0].encode()
        for index, path in enumerate(_spellings(escaped)):
            for table, spelled in ((self._as_written, path), (self._in_lower_case, path.lower())):
                for entry, _ in table.match(namespace, spelled):
                    is_exact = index == 0 and table is self._as_written
                    if entry.key != chosen.key and _outranks(entry.route, chosen, method, host, is_exact=is_exact):
                        return entry.route
        return None


def _outranks(guarded: Reservation, chosen: Entry[Route], method: bytes, host: bytes, *, is_exact: bool) -> bool:
    own_host, other, pattern = guarded.spec.host.encode(), chosen.route.spec, chosen.pattern
    if is_exact and method in guarded.methods and own_host in (b"", host):
        # The request is the guarded route's by right. Of two guarded routes with one URL, the older serves it.
        ours, theirs = (bool(own_host), guarded.specificity), (bool(chosen.host), pattern.specificity)
        if ours > theirs or (ours == theirs and not other.is_guarded):
            return True
    is_one_path = not (pattern.is_prefix or pattern.template.variables)
    return (
        guarded.specificity > pattern.specificity
        and not is_one_path
        and (own_host in (b"", host) or not chosen.host)
        and not set(guarded.spec.function_ref.functions).isdisjoint(other.function_ref.functions)
    )


def _spellings(escaped: bytes) -> Iterator[bytes]:
    """The path as the router reads it, and then as a function's server might."""
    path = paths.decoded(escaped)
    yield path
    loose = paths.decoded(_PATH_PARAMETERS.sub(b"", escaped.partition(b"#")[0])).replace(b"\\", b"/")
    loose = paths.cleaned(loose).rstrip(b"/")
    yield from (one for one in (loose, loose + b"/", escaped) if one and one != path)


def _pattern(spec: HTTPTriggerSpec) -> Pattern:
    """For a template that is not valid, all that is under its leading plain segments."""
    try:
        return Pattern(parse_template(spec.path), is_prefix=bool(spec.prefix))
    except UserError:
        start = _PLAIN_START.match(re.sub("//+", "/", spec.path))
        return Pattern(parse_template((start[0] if start else "") or "/"), is_prefix=True)


def _in_lower_case(pattern: Pattern) -> Pattern:
    segments = tuple(
        tuple(part.encode().lower().decode() if isinstance(part, str) else part for part in segment)
        for segment in pattern.template.segments
    )
    is_same = segments == pattern.template.segments
    return pattern if is_same else Pattern(PathTemplate(segments), is_prefix=pattern.is_prefix)
