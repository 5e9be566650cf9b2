"""The agent's state file. It outlives a restart of the agent, so that a worker is never specialized twice."""

import json
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import NamedTuple

from fissile.agent.load import LoadConfig, LoadedRevision

_FILE = "loads.json"


class SavedState(NamedTuple):
    config: LoadConfig
    phase: str
    reason: str
    runtime_identity: str | None


def save(state_dir: Path, loads: Iterable[LoadedRevision], runtime_identity: str | None) -> None:
    # No fsync: this outlives a process, and a machine that fails takes the runtime with it.
    rows = [[asdict(load.config), load.phase, load.reason, runtime_identity] for load in loads]
    draft = state_dir / f"{_FILE}.new"
    draft.write_text(json.dumps(rows))
    draft.replace(state_dir / _FILE)


def load(state_dir: Path) -> list[SavedState]:
    try:
        rows = json.loads((state_dir / _FILE).read_text())
    except FileNotFoundError:
        return []
    return [
        SavedState(LoadConfig(**{field.name: config[field.name] for field in fields(LoadConfig)}), *rest)
        for config, *rest in rows
    ]
