import copy
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fissile.model.kinds import EMBEDDED_KINDS, ENVIRONMENT, FUNCTION, SECRET
from fissile.model.schema.rules import AdmissionRule, summary
from fissile.model.validation import (
    admission_violations,
    as_stored,
    schema_violations,
    unknown_fields,
    write_violations,
)
from tests.support.objects import ADMISSION, SCHEMA, ZERO_VALUES, build

UNSAFE = {"spec.environment.namespace": "elsewhere", "metadata.finalizers": ["example.com/hold"]}


def judged(row):
    return schema_violations(row.kind, row.new("team"), row.old("team"))


def wrong_paths(rows, judge):
    paths = [{violation.path for violation in judge(row)} for row in rows]
    return [f"{row}: {found}" for row, found in zip(rows, paths, strict=True) if found != {row.fault} - {None}]


def test_each_bad_object_is_faulted_at_its_field_and_nowhere_else():
    assert wrong_paths(SCHEMA, judged) == []
    assert wrong_paths(ADMISSION, lambda row: admission_violations(row.kind, row.new("team"))) == []


def test_admission_rows_are_beyond_the_schema():
    assert [str(row) for row in ADMISSION if judged(row)] == []


@pytest.mark.parametrize("kind", [kind for kind in EMBEDDED_KINDS if kind.rules], ids=lambda kind: kind.name)
def test_the_tables_break_every_rule(kind):
    broken = {(found.path.split("[")[0], found.message) for row in SCHEMA if row.kind is kind for found in judged(row)}
    views = [kind.parse(row.new("team")) for row in ADMISSION if row.kind is kind]
    for rule in kind.rules:
        if isinstance(rule, AdmissionRule):
            assert any(list(rule.check(view)) for view in views)
        else:
            assert (rule.path.split("[")[0], rule.message) in broken


def test_no_pattern_lacks_its_advice():
    for row in SCHEMA:
        for violation in judged(row):
            assert not violation.message.endswith(": "), row


def test_a_secrets_value_is_never_in_a_message():
    (violation,) = schema_violations(SECRET, build(SECRET, "team", {"data.password": "hunter 2"}))
    assert "hunter" not in str(violation)


def test_a_summary_is_one_short_line_whatever_the_object_holds():
    raw = build(FUNCTION, "team", {"spec.resources.limits": {f"a\n{n}": "much" for n in range(500)}})
    line = summary("Function", "two\nlines", schema_violations(FUNCTION, raw))
    assert line.startswith(r'Function "two\nlines" is invalid: spec.resources.limits.a\n0: ')
    assert line.endswith("; and 490 more")


def test_an_update_answers_only_for_what_it_changes():
    old = build(ENVIRONMENT, "team", {"spec.poolsize": -1})
    assert schema_violations(ENVIRONMENT, old | {"status": {"observedGeneration": 1}}, old) == []
    assert schema_violations(ENVIRONMENT, build(ENVIRONMENT, "team", {"spec.poolsize": -2}), old)


@pytest.mark.parametrize(
    ("before", "change", "refused"),
    [
        ({}, {"metadata.finalizers": []}, False),
        ({}, {"metadata.labels.a": "b"}, False),
        ({"metadata.deletionTimestamp": "2026-01-01T00:00:00Z"}, {"spec.concurrency": 2}, False),
        ({}, {"spec.concurrency": 2}, True),
        ({}, {"spec.concurrency": 2, "metadata.deletionTimestamp": "2026-01-01T00:00:00Z"}, True),
        ({}, {"spec.environment.namespace": ""}, False),
    ],
)
def test_an_unsafe_object_can_always_be_mended_or_removed(before, change, refused):
    old, new = build(FUNCTION, "team", UNSAFE | before), build(FUNCTION, "team", UNSAFE | before | change)
    assert bool(write_violations(FUNCTION, new, old)) == refused


def test_a_controller_gets_the_same_verdict_from_its_typed_view():
    raw = build(FUNCTION, "team", UNSAFE)
    assert admission_violations(FUNCTION, FUNCTION.parse(raw)) == admission_violations(FUNCTION, raw) != []


def test_only_unknown_fields_of_our_own_types_are_pointed_out():
    assert [found for row in ZERO_VALUES for found in unknown_fields(row.kind, row.new("team"))] == []
    raw = build(FUNCTION, "team", {"spec.env": [{"name": "A", "Value": "1"}], "spec.podspec.dnsPolicy": "Default"})
    (found,) = unknown_fields(FUNCTION, raw)
    assert (found.path, found.message.endswith("write it as value")) == ("spec.env[0].Value", True)


def _slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


_ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    2**70,
    "",
    "x",
    "\n",
    [],
    [None],
    [[]],
    ["x"],
    [{}],
    {},
    {"name": None},
    {"x": {"y": 1}},
]
_SMALL = [row for row in SCHEMA + ADMISSION if len(str(row.change)) < 1000]


@settings(max_examples=300, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(st.randoms(use_true_random=True))
def test_any_json_gets_a_verdict_and_what_the_schema_accepts_can_be_read(random):
    for row in random.sample(_SMALL, 10):
        raw = row.new("team")
        holder, key = random.choice(list(_slots(raw)))
        holder[key] = copy.deepcopy(random.choice(_ODD))
        before = copy.deepcopy(raw)
        admission_violations(row.kind, raw), unknown_fields(row.kind, raw)
        if not schema_violations(row.kind, raw):
            row.kind.parse(as_stored(row.kind, raw))
        assert raw == before


def test_the_kinds_load_no_more_than_their_types():
    """Every command of the CLI pays for this import."""
    script = "import sys, fissile.model.kinds; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {
        "asyncio",
        "aiohttp",
        "yaml",
        "sqlite3",
        "fissile.model.schema.shapes",
        "fissile.model.crds",
    } & set(loaded)
