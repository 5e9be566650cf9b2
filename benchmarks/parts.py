"""The measurements, by name.

A part is a function `(Install, Options) -> Iterator[Figure]`. It gets an install with nothing deployed, and what it
deploys is removed afterwards. Its figures go between `<!-- figures NAME -->` and `<!-- end -->` in a page of docs/.
"""

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.figures import Figure
from benchmarks.installs import Install

TARGETS = ("embedded", "cluster", "external")
OURS = ("embedded", "cluster")


@dataclass(frozen=True)
class Options:
    runs: int = 3
    seconds: int = 2
    full: bool = False
    """Also the sizes that take minutes."""


@dataclass(frozen=True)
class Part:
    function: str
    targets: tuple[str, ...] = TARGETS
    by_default: bool = True

    def run(self, install: Install, options: Options) -> Iterator[Figure]:
        """It is imported only now, so that a missing library fails this part alone."""
        return pkgutil.resolve_name(f"benchmarks.{self.function}")(install, options)


PARTS = {
    "memory": Part("memory:run", ("cluster",)),
    "roles": Part("memory:roles", ("cluster",), by_default=False),
    "start": Part("cold:start", ("embedded",)),
    "cold": Part("cold:run"),
    "heavy": Part("heavy:run", OURS),
    "warm": Part("warm:run"),
    "bodies": Part("bodies:run"),
    "growth": Part("growth:run"),
    "cores": Part("cores:run", ("cluster",), by_default=False),
    "runners": Part("runners:run", ("embedded",)),
    "commands": Part("commands:run", ("embedded",)),
    "profile": Part("profile:run", OURS, by_default=False),
    "queues": Part("queues:run", ("embedded",)),
    "idle": Part("idle:run", OURS, by_default=False),
}
