"""What an agent remembers across its own restart, so that a worker is never specialized twice."""

import json
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import NamedTuple

from fissile.agent.load import Load, Terms

_FILE = "loads.json"


class Remembered(NamedTuple):
    terms: Terms
    phase: str
    reason: str
    runtime_identity: str | None


def remember(state_dir: Path, loads: Iterable[Load], runtime_identity: str | None) -> None:
    # No fsync: this outlives a process, and a machine that fails takes the runtime with it.
    rows = [[asdict(load.terms), load.phase, load.reason, runtime_identity] for load in loads]
    draft = state_dir / f"{_FILE}.new"
    draft.write_text(json.dumps(rows))
    draft.replace(state_dir / _FILE)


def recall(state_dir: Path) -> list[Remembered]:
    try:
        rows = json.loads((state_dir / _FILE).read_text())
    except FileNotFoundError:
        return []
    return [
        Remembered(Terms(**{field.name: terms[field.name] for field in fields(Terms)}), *rest) for terms, *rest in rows
    ]
