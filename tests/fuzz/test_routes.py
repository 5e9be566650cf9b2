"""Request paths, route templates, and what a function is told of the two."""

import posixpath
import re
from urllib.parse import unquote_to_bytes

from fissile.base.errors import UserError
from fissile.model.path_templates import parse_template
from fissile.model.resources.httptrigger import HTTPTriggerSpec
from fissile.model.schema.fields import FunctionRef
from fissile.services.router.messages import paths
from fissile.services.router.routing.pattern import Pattern
from fissile.services.router.routing.routes import Route, destination_of
from fissile.services.router.routing.table import Entry, RouteTable

IN_PATHS = [*rb"/ / / a b . .. % %2 %2e %2E %2f %5c \ %25 %00 %0d%0a %20 %3F %23 ; %ff %c3%a9".split(), b"\xc3\xa9"]
IN_TEMPLATES = [
    *r"/ / a b . {x} {y} {X} {z:.*} {w:[^/]+} { } : ( ) \ * % \Q \E (?i) | ^ $ \C {v: {999}".split(),  # noqa: SIM905
    *("{u:(?P<fissile_rest>a)}", "{t:(?P<fissile0>a)}", "{s:a|b}", "\u00e9", "\udc80", "\0", "\U0001f600" * 1500),
]
# Each form of a segment, with what it matches. A variable takes any bytes, be they text or not.
SEGMENTS = {"a": b"a", "{v}": b"([^/]+)", "{v}.b": rb"([^/]+)\.b", "a{v}": b"a([^/]+)", "{v:[ab]+}": b"([ab]+)"}


def a_path(chance):
    return b"/" + b"".join(chance.choices(IN_PATHS, k=chance.randint(0, 8)))


def table_with(text, is_prefix):
    spec = HTTPTriggerSpec(function_ref=FunctionRef(type="name", name="f"), relative_url=text, methods=["GET"])
    table, pattern = RouteTable(), Pattern(parse_template(text), is_prefix=is_prefix)
    table.put(entry := Entry(("a", "a"), b"", pattern, frozenset([b"GET"]), ("", 0), Route(spec, pattern.template)))
    assert table.conflict(entry) is None
    return table


def test_a_path_is_decoded_and_cleaned_as_the_standard_library_would(holds):
    def check(escaped):
        path = paths.decoded(escaped)
        assert path == unquote_to_bytes(escaped)
        assert (paths.cleaned(path).rstrip(b"/") or b"/") == posixpath.normpath(b"/" + path.lstrip(b"/"))

    holds(check, a_path, 2000)


def test_a_redirect_stays_on_the_site_and_is_the_last(holds):
    def check(escaped):
        for is_escaped, read in ((True, bytes), (False, paths.decoded)):
            location = paths.location(paths.cleaned(read(escaped)), is_escaped=is_escaped)
            assert re.fullmatch(rb"/(?!/)[!-~]*", location) and not re.search(rb"[\\?#]", location)
            assert paths.cleaned(read(location)) == read(location)

    holds(check, a_path, 2000)


def test_a_template_that_is_accepted_can_be_served(holds):
    def draw(chance):
        text = "/" + "".join(chance.choices(IN_TEMPLATES, k=chance.randint(1, 4)))
        return text, chance.random() < 0.5, [a_path(chance) for _ in range(4)] + [b"/a", b"/a/b"]

    def check(case):
        text, is_prefix, requests = case
        try:
            parse_template(text)
        except UserError:
            return False
        table = table_with(text, is_prefix)
        for path in requests:
            for _, capture in table.match(b"", path):
                assert all(value in path for value in capture.values)
                assert is_prefix or capture.end == len(path)
        return True

    holds(check, draw, 1500)


def test_a_function_gets_the_variables_and_the_rest_of_the_path(holds):
    def draw(chance):
        forms = chance.choices(list(SEGMENTS), k=chance.randint(1, 3))
        fillings = (b"".join(chance.choices(IN_PATHS[3:], k=chance.randint(1, 2))) for _ in forms)
        path = b"".join(
            b"/" + re.sub(rb"\{.*\}", b"\0", form.encode()).replace(b"\0", next(fillings)) for form in forms
        )
        return forms, path + chance.choice([b"", a_path(chance)])

    def check(case):
        forms, escaped = case
        if paths.cleaned(path := paths.decoded(escaped)) != path:
            return False
        template = "".join("/" + form.replace("{v", f"{{v{number}") for number, form in enumerate(forms))
        expected = re.fullmatch(b"".join(b"/" + SEGMENTS[form] for form in forms) + b"(/.*)?", path, re.DOTALL)
        matches = table_with(template, is_prefix=True).match(b"", path)
        assert bool(matches) == bool(expected)
        if not expected:
            return False
        *values, rest = expected.groups()
        destination = destination_of(*matches[0], escaped, matched_escaped=False)
        assert matches[0][1].values == values
        assert paths.decoded(destination.path) == (rest or b"/")
        assert re.fullmatch(rb"(X-Fission-Params-V\d: [^\r\n\0]*\r\n){%d}" % len(values), destination.parameters)
        return True

    holds(check, draw, 1000)
