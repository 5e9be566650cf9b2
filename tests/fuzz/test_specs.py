"""Spec folders with any value in any field, and with any damage to their text."""

import re
from pathlib import Path

import msgspec
import pytest

from fissile.base.errors import UserError
from fissile.cli.specs import checks, plan
from fissile.cli.specs import folder as folders
from tests.fuzz.mutations import mutated

SOUND = (Path(__file__).with_name("every_kind.yaml")).read_text()
VALUES = [
    *("null", "~", "true", "no", "0", "-1", "1.5", ".inf", "0x", "0o7", "1e999", "1_0", "1:2", "2026-01-02", "=", "''"),
    *(r'"\0"', r'"\n"', r'"\x85"', "x", "..", "*", "**", "[", "archive://", "name", "url", "*a", "&a", "!x"),
    *("9" * 30, "9" * 5000, "x" * 300, "!!binary", "!!int", "!!float", "!!bool", "!!null", "!!int ''", "!!merge a"),
    *("[]", "[null]", "[[]]", "[1]", "[{}]", "[a, a]", r'["\0"]', "[{name: []}]", "[{name: a}, {name: a}]"),
    *("{}", "{a: null}", "{1: 2}", "{name: 1}", "{<<: 1}", "{<<: [{a: 1}]}"),
    *("!!set {a}", "!!null {a: 1}", "!!null [1]", "!!str {}"),
]
PIECES = [*"\n\t :-#?&*!|>%@`'\"[]{},\0\ufeff\u2028", "\n---\n", "\n...\n", "\n  ", "<<: ", "kind: ", "%YAML 1.1\n"]


def with_other_values(chance):
    lines = SOUND.splitlines()
    for _ in range(chance.choice([1, 1, 2])):
        at = chance.choice([at for at, line in enumerate(lines) if ":" in line])
        key = lines[at].partition(":")[0]
        indent = len(key) - len(key.lstrip(" -"))
        while at + 1 < len(lines) and lines[at + 1].startswith(" " * (indent + 1)):
            del lines[at + 1]
        lines[at] = f"{key}: {chance.choice(VALUES)}"
    return "\n".join(lines)


@pytest.fixture
def check(tmp_path):
    (specs := tmp_path / "a" / "b" / "specs").mkdir(parents=True)
    (specs.parent / "hi.py").write_text("code")

    def check(text):
        (specs / "app.yaml").write_text(text)
        folder = folders.read(specs)
        checks.place_and_check(folder, "default")
        try:
            _ = folder.uid
        except UserError:
            return False
        if any("'/" in str(upload.raw) for upload in folder.uploads):
            return False  # sound, and it could pack the whole disk
        packed = None if folder.errors else plan.pack_all(folder)
        assert all(re.match(r".*app\.yaml(:\d+: | )", problem) for problem in folder.errors), folder.errors
        if folder.errors:
            return False
        changes = plan.changes(folder, None, {}, packed)
        live = {folders.key_of(change.raw): msgspec.json.decode(msgspec.json.encode(change.raw)) for change in changes}
        assert all(map(plan.diff, changes))
        assert plan.changes(folder, None, live, packed) == []
        return True

    assert check(SOUND)
    return check


def test_any_value_is_applied_once_or_refused_with_its_place(holds, check):
    holds(check, with_other_values, 60)


def test_any_damage_is_applied_once_or_refused_with_its_place(holds, check):
    holds(check, lambda chance: mutated(chance, SOUND, PIECES, most=2), 60)
