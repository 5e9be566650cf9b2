"""Imports libraries ahead of their function, and notes what they looked for that a function could have supplied."""

import importlib
import os
import resource
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

EVERY_VARIABLE = "*"


class _Witness:
    """A finder that finds nothing."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        self.names.add(name.partition(".")[0])


def import_watched(modules: Sequence[str]) -> dict[str, object]:
    witness, read, plain = _Witness(), set[str](), type(os.environ)

    class Watched(plain):  # type: ignore[valid-type, misc]
        def __getitem__(self, name: str) -> Any:
            read.add(name)
            return super().__getitem__(name)

        # A function's own value would have been overwritten, and would now overwrite the library's.
        def __setitem__(self, name: str, value: str) -> None:
            read.add(name)
            super().__setitem__(name, value)

        def __iter__(self) -> Iterator[str]:
            read.add(EVERY_VARIABLE)
            yield from super().__iter__()

    # The object stays the same, as a library may keep it.
    os.environ.__class__ = Watched
    sys.meta_path.insert(0, witness)
    try:
        for module in modules:
            importlib.import_module(module)
    finally:
        sys.meta_path.remove(witness)
        os.environ.__class__ = plain
    return {
        "memory": _resident_bytes(),
        "variables": sorted(read),
        "names": sorted(witness.names - sys.stdlib_module_names),
    }


def _resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    except OSError:  # macOS. On Linux this figure would start from that of the process that started us.
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
