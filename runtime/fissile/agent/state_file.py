"""The agent's state file. It outlives a restart of the agent, so that a worker is never specialized twice."""

import json
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import NamedTuple

from fissile.agent.load import LoadConfig, LoadedRevision
from fissile.agent.runtime.server import Runtime

_FILE = "loads.json"


class SavedState(NamedTuple):
    config: LoadConfig
    phase: str
    reason: str
    runtime_identity: str | None
    endpoint: tuple[str, int] | None = None  # of a command's server


def save(state_dir: Path, loads: Iterable[LoadedRevision], runtime: Runtime | None) -> None:
    # No fsync: this outlives a process, and a machine that fails takes the runtime with it.
    where = (runtime.identity, runtime.endpoint) if runtime else (None, None)
    rows = [[asdict(load.config), load.phase, load.reason, *where] for load in loads]
    draft = state_dir / f"{_FILE}.new"
    draft.write_text(json.dumps(rows))
    draft.replace(state_dir / _FILE)


def load(state_dir: Path) -> list[SavedState]:
    try:
        rows = json.loads((state_dir / _FILE).read_text())
    except FileNotFoundError:
        return []
    known = {field.name for field in fields(LoadConfig)}
    return [
        SavedState(LoadConfig(**{name: config[name] for name in known & config.keys()}), *rest)
        for config, *rest in rows
    ]
