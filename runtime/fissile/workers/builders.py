"""Builders are workers of the purpose `builder`. A Workers has either those alone, or none of them."""

from typing import Protocol

from fissile.protocol.builds import BuilderControl
from fissile.workers.base import Worker, Workers


class Builders(Workers, Protocol):
    def builder(self, worker: Worker) -> BuilderControl: ...
