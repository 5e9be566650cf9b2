"""Which schemas a tool may have, and how values are checked against one that a tenant has written."""

import random

import pytest
from jsonschema import Draft202012Validator

from fissile.model.toolschemas import Checker, OutOfTime, problem_of

DRAFT7 = "http://json-schema.org/draft-07/schema#"


def of(inner, **more):
    return {"type": "object", "properties": {"a": inner}, **more}


def nested(depth):
    return {"not": nested(depth - 1)} if depth > 1 else {}


@pytest.mark.parametrize(
    ("schema", "says"),
    [
        (of({"$ref": "#/$defs/b"}, **{"$defs": {"b": {"pattern": r"^\d+$"}}}), ""),
        (of({"items": [{"type": "string"}]}, **{"$schema": DRAFT7}), ""),
        (of({"default": {"$ref": "x", "pattern": "(?=a)"}}), ""),
        ({"type": "object", "properties": {"pattern": {}, "$ref": {}}}, ""),
        (of(nested(46)), ""),
        (of(nested(47)), "is nested more than 48 deep"),
        (of({"description": "x" * 65_000}), ""),
        (of({"description": "x" * 65_536}), "is over 64 KiB"),
        ({"properties": {}}, 'needs "type": "object"'),
        (of({"type": "text"}), "is not valid at $.properties.a.type"),
        (of({"pattern": "(?=a)"}), "has the pattern '(?=a)'"),
        ({"type": "object", "properties": {"default": {"pattern": "("}}}, "has the pattern '('"),
        (of({"$ref": "#/$defs/b"}), "refers to '#/$defs/b'"),
        (of({"$ref": "http://127.0.0.1:9/a.json"}), "refers to 'http://127.0.0.1:9/a.json'"),
        (of({"patternProperties": {"a": {}}}, unevaluatedProperties=False), "has both"),
    ],
)
def test_which_are_accepted(schema, says):
    problem = problem_of(schema)
    assert (problem[: len(says)], bool(problem)) == (says, bool(says))


def test_a_pattern_in_a_hint_that_re2_lacks_is_left_to_the_handler():
    schema = of({"pattern": "(?=a)"})
    assert (problem_of(schema, is_inferred=True), Checker(schema).errors({"a": "b"}, 1)) == ("", "")


@pytest.mark.parametrize(
    ("inner", "value"),
    [
        ({"pattern": "^(a+)+$"}, "a" * 64 + "!"),
        ({"$schema": DRAFT7, "pattern": "^(a+)+$"}, "a" * 64 + "!"),
        ({"patternProperties": {"^(a+)+$": {}}, "additionalProperties": False}, {"a" * 64 + "!": 1}),
        ({"uniqueItems": True}, [{"n": n % 20_000} for n in range(20_001)]),
        ({"$ref": "#/properties/a"}, 1),
    ],
    ids=["pattern", "pattern in a dialect", "key", "unique", "loop"],
)
def test_what_would_take_for_ever_is_judged_at_once(inner, value):
    assert 0 < len(Checker(of(inner)).errors({"a": value}, 5)) < 400


def test_a_reference_that_is_hidden_in_a_default_leads_nowhere():
    def hiding(reference):
        return Checker(of({"$ref": "#/default"}, default={"$ref": reference})).errors({"a": {"type": 1}}, 1)

    assert (hiding(DRAFT7), hiding("http://127.0.0.1:9/a.json")) == ("", "it cannot be checked against the schema")


def test_a_check_has_a_time_limit():
    doubling = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {}}
    schema = of({"$ref": "#/$defs/0"}, **{"$defs": doubling})
    assert problem_of(schema) == ""
    with pytest.raises(OutOfTime):
        Checker(schema).errors({"a": 1}, 0.02)


def test_our_keywords_agree_with_jsonschemas():
    pick = random.Random(11).choice

    def value(depth):
        inner = [value(depth - 1) for _ in range(pick([0, 1, 2, 3]))] if depth else []
        return pick([pick(["a", "ab", "b", "", 1, 1.0, True, None]), inner, {pick("abc"): one for one in inner}])

    def schema(depth):
        inner = (lambda: schema(depth - 1)) if depth else (lambda: pick([True, False, {"type": "string"}]))
        choices = [
            lambda: {"pattern": pick(["^a", "b$", "^$"])},
            lambda: {"uniqueItems": pick([True, False])},
            lambda: {"items": inner()},
            lambda: {"properties": {pick("abc"): inner()}},
            lambda: {"patternProperties": {pick(["a", "[bc]"]): inner()}},
            lambda: {"additionalProperties": inner()},
        ]
        return pick(choices)() | pick(choices)() | pick(choices)()

    verdicts = set()
    for _ in range(400):
        one = schema(1)
        ours, theirs = Checker(one), Draft202012Validator(one)
        for item in (value(2) for _ in range(8)):
            verdicts.add(is_valid := theirs.is_valid(item))
            assert (ours.errors(item, 5) == "") == is_valid, (one, item)
    assert verdicts == {True, False}
    assert Checker({"uniqueItems": True}).errors([{"a": 1}, {"a": 1.0}], 1)
