"""The table of docs/reference/limits.md, and what tests each of its rows."""

import re
from collections.abc import Callable
from typing import NamedTuple

from tests.harness.shell import ROOT

_UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "hours": 3600}


class Probe(NamedTuple):
    attempt: Callable  # takes the rig and an amount. It raises, or returns a text, if that is refused
    says: str  # in the refusal


PROBES = {}


def probes(row, says):
    def register(attempt):
        PROBES[row] = Probe(attempt, says)
        return attempt

    return register


def rows():
    """Each limit's text, by its name."""
    lines = (ROOT / "docs/reference/limits.md").read_text().splitlines()
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("| ")]
    return {what: limit for what, limit, *_ in cells[1:] if limit}


def amount(row):
    number, unit = re.match(r"([\d,.]*\d) ?(\w*)", rows()[row]).groups()
    return int(float(number.replace(",", "")) * _UNITS.get(unit, 1))
