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
NODE, CLUSTER = ("embedded",), ("cluster",)
OURS = NODE + CLUSTER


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
    by_default: tuple[str, ...] = ()
    """The targets on which it runs with no `--full`."""
    is_tuned: bool = True
    seconds: int = 240
    """After which it is given up."""

    def run(self, install: Install, options: Options) -> Iterator[Figure]:
        """It is imported only now, so that a missing library fails this part alone."""
        return pkgutil.resolve_name(f"benchmarks.{self.function}")(install, options)


PARTS = {
    "apps": Part("apps:run", NODE, NODE, is_tuned=False),
    "handlers": Part("handlers:run", OURS, OURS, is_tuned=False),
    "spin": Part("handlers:spin", NODE, NODE, is_tuned=False),
    "bursts": Part("bursts:run", NODE, NODE, is_tuned=False),
    "libraries": Part("bursts:with_libraries", NODE, NODE, is_tuned=False),
    "functions": Part("functions:run", NODE, NODE, is_tuned=False, seconds=900),
    "simulated": Part("simulated:run", NODE, NODE, is_tuned=False),
    "memory": Part("memory:run", CLUSTER),
    "roles": Part("memory:roles", CLUSTER),
    "start": Part("cold:start", NODE),
    "warm": Part("warm:run", TARGETS, ("cluster", "external")),
    "guards": Part("guards:run", OURS),
    "tools": Part("tools:run", NODE, NODE, is_tuned=False),
    "cold": Part("cold:run", TARGETS, ("cluster", "external")),
    "heavy": Part("heavy:run", OURS),
    "bodies": Part("bodies:run"),
    "growth": Part("growth:run"),
    "cores": Part("cores:run", CLUSTER),
    "runners": Part("runners:run", NODE),
    "commands": Part("commands:run", NODE),
    "profile": Part("profile:run", OURS),
    "queues": Part("queues:run", NODE, NODE),
    "durable": Part("durable:run", NODE, NODE, is_tuned=False, seconds=600),
    "backlog": Part("durable:backlog", NODE, seconds=1200),
    "console": Part("console:run", NODE, seconds=1500),
    "idle": Part("idle:run", OURS),
}
