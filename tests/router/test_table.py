import random
import re
from unittest import mock

import pytest

from fissile.model.path_templates import parse_template
from fissile.services.router.messages import paths
from fissile.services.router.routing.pattern import Pattern
from fissile.services.router.routing.table import Entry, RouteConflict, RouteTable


def entry(text, age=0, namespace="a", methods="GET", name=None):
    """`host/path`, with a final `...` for a prefix."""
    host, slash, path = text.removesuffix("...").partition("/")
    pattern = Pattern(parse_template(slash + path), is_prefix=text.endswith("..."))
    return Entry(
        (namespace, name or text), host.encode(), pattern, frozenset(methods.encode().split()), ("", age), text
    )


def table_of(*entries):
    table = RouteTable()
    for each in entries:
        table.put(each)
    return table


def winner(table, url):
    host, slash, path = url.encode().partition(b"/")
    matches = table.match(host, slash + path)
    return matches[0][0].route if matches else None


@pytest.mark.parametrize(
    ("route", "path", "values", "rest"),
    [
        ("/a", "/a", [], ""),
        ("/a", "/a/", None, None),
        ("/a/", "/a", None, None),
        ("/a/", "/a/", [], ""),
        ("/a...", "/a", [], ""),
        ("/a...", "/a/b/c", [], "/b/c"),
        ("/a...", "/ab", None, None),
        ("/a/...", "/a", None, None),
        ("/a/...", "/a/", [], ""),
        ("/a/...", "/a/b", [], "b"),
        ("/u/{id}", "/u/7", ["7"], ""),
        ("/u/{id}", "/u/", None, None),
        ("/u/{id}", "/u/7/8", None, None),
        ("/u/{id}...", "/u/7/8", ["7"], "/8"),
        ("/{a}-{b}.json", "/x-y.json", ["x", "y"], ""),
        ("/{a}.json", "/x_json", None, None),
        ("/n/{n:[0-9]{2}}", "/n/42", ["42"], ""),
        ("/n/{n:[0-9]{2}}", "/n/421", None, None),
        ("/n/{n:[0-9]+}...", "/n/4/x", ["4"], "/x"),
        ("/n/{n:[0-9]+}...", "/n/4x", None, None),
        ("/n/{n:[0-9]+}/...", "/n/4/x", ["4"], "x"),
        ("/f/{p:.*}/raw", "/f/a/b/raw", ["a/b"], ""),
        ("/f/{p:a/b|c}", "/f/a/b", ["a/b"], ""),
        ("/{v:(a|b)(c)}/{w}", "/bc/d", ["bc", "d"], ""),
        ("/caf\u00e9/{x:.}", "/caf\u00e9/\u00fc", ["\u00fc"], ""),
    ],
)
def test_what_a_template_matches(route, path, values, rest):
    matches = table_of(entry(route)).match(b"", path.encode())
    found = [([value.decode() for value in one.values], path.encode()[one.end :].decode()) for _, one in matches]
    assert found == ([] if values is None else [(values, rest)])


def test_a_regex_that_would_backtrack_for_ever_ends():
    assert winner(table_of(entry("/{x:(a+)+b}")), "/" + "a" * 5000) is None


def test_precedence_within_a_namespace_ignores_age():
    best_first = [
        "h/a...",
        "/a/b/c",
        "/a/b/c...",
        "/a/b/{x:[a-z]}",
        "/a/b/{x}",
        "/a/b/{x:.*}",
        "/a/b/...",
        "/a/b...",
        "/a/{x}/c",
        "/a...",
        "/{x}/b/c",
        "/{x:.*}",
    ]
    table = table_of(*(entry(text, age=-rank) for rank, text in enumerate(best_first)))
    assert [found.route for found, _ in table.match(b"h", b"/a/b/c")] == best_first


def test_a_host_that_has_an_owner_is_matched_by_its_routes_alone():
    table = table_of(entry("/api/login", 1, "a"), entry("h/api...", 2, "b"), entry("/own", 3, "b"))
    assert [found.route for found, _ in table.match(b"h", b"/api/login", ["b"])] == ["h/api..."]
    assert [found.route for found, _ in table.match(b"h", b"/own", ["b"])] == ["/own"]


@pytest.mark.parametrize(
    ("older", "newer", "lost"),
    [
        (entry("/a"), entry("/a", 1, name="new"), "GET"),
        (entry("/a", methods="GET PUT"), entry("/a", 1, methods="GET POST", name="new"), "GET"),
        (entry("/a"), entry("/a", 1, methods="POST", name="new"), None),
        (entry("/a/{x}"), entry("/a/{y}", 1), "GET"),
        (entry("/a..."), entry("/a/b", 1), None),
        (entry("h/a"), entry("/a", 1), None),
    ],
    ids=lambda value: f"{value.key[0]}:{value.route}" if isinstance(value, Entry) else str(value),
)
def test_conflicts(older, newer, lost):
    table = table_of(newer, older)
    assert table.conflict(older) is None
    assert table.conflict(newer) == (lost and RouteConflict(older.key, frozenset([lost.encode()])))


SEGMENTS = {"a": "a", "b": "b", "{%s}": "[^/]+", "{%s:[ab]}": "[ab]", "{%s:.+}": ".+", "a{%s}": "a[^/]+"}


def random_route(rng):
    """A route, and a regex for it that owes nothing to the router's own matching."""
    chosen = rng.choices(list(SEGMENTS), k=rng.randint(1, 3))
    host, slash, is_prefix = rng.choice(["", "", "h"]), rng.choice(["", "", "/"]), rng.random() < 0.4
    text = "".join("/" + segment.replace("%s", f"v{index}") for index, segment in enumerate(chosen)) + slash
    regex = "".join("/" + SEGMENTS[segment] for segment in chosen) + slash
    ending = (".*" if slash else "(/.*)?") if is_prefix else ""
    return host + text + "..." * is_prefix, re.compile((host or "[^/]*") + regex + ending)


@pytest.mark.parametrize("seed", range(5))
def test_after_any_changes_the_table_agrees_with_a_linear_scan(seed):
    rng, table, live = random.Random(seed), RouteTable(), {}
    for age in range(120):
        key = rng.choice("xy"), str(rng.randrange(12))
        if rng.random() < 0.25:
            table.remove(key)
            live.pop(key, None)
        else:
            text, regex = random_route(rng)
            table.put(entry(text, age, key[0], name=key[1]))
            live[key] = regex
        for _ in range(5):
            host = rng.choice(["h", "g"])
            path = "/" + "/".join(rng.choices(["a", "b", "ab", "c"], k=rng.randint(1, 4))) + rng.choice(["", "", "/"])
            expected = {key for key, regex in live.items() if regex.fullmatch(host + path)}
            assert {found.key for found, _ in table.match(host.encode(), path.encode())} == expected
    for key in live:
        table.remove(key)
    assert not table._root.children


@pytest.mark.parametrize(
    ("route", "url"),
    [
        ("/r%d", "/r7"),
        ("/r%d...", "/r7/x"),
        ("/{tenant}/r%d/{id}", "/t/r7/1"),
        ("/{id:[0-9]+}/r%d", "/1/r7"),
        ("h%d/same", "h7/same"),
    ],
)
def test_a_match_and_a_change_look_at_no_unrelated_route(route, url):
    table = table_of(*(entry(route % number, number) for number in range(300)))
    with mock.patch.object(Pattern, "capture", autospec=True, side_effect=Pattern.capture) as capture:
        table.put(changed := entry(route % 7, 1000))
        assert winner(table, url) == route % 7
        assert table.conflict(changed) is None
    assert {call.args[0] for call in capture.call_args_list} == {changed.pattern}


@pytest.mark.parametrize(
    ("path", "clean"),
    [("/", "/"), ("//", "/"), ("/a//b/", "/a/b/"), ("/a/./b", "/a/b"), ("/a/../../b", "/b"), ("/.a/..b", "/.a/..b")],
)
def test_cleaning(path, clean):
    assert paths.cleaned(path.encode()) == clean.encode()


def test_an_offset_in_a_decoded_path_is_found_in_the_escaped_one():
    rng = random.Random(1)
    for _ in range(500):
        path = b"".join(rng.choices([b"a", b"/", b"%41", b"%2f", b"%25", b"%", b"%z"], k=6))
        offset = rng.randint(0, len(paths.decoded(path)))
        assert paths.decoded(path[paths.escaped_offset(path, offset) :]) == paths.decoded(path)[offset:]
