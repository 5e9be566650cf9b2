"""What a measurement gives, how it is saved, and how it is shown."""

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

HEADER = ("Figure", "Median (range)", "Ratio", "Goal", "Notes")


class Figure(msgspec.Struct, omit_defaults=True):
    """The samples of one measurement.

    `at_least` or `at_most` is a goal, which `make bench` prints and the docs leave out. With a `baseline` from the same
    run, it applies to the ratio to that. Otherwise it applies to the median.
    """

    name: str
    samples: list[float]
    unit: str
    baseline: "Figure | None" = None
    at_least: float | None = None
    at_most: float | None = None
    notes: str = ""
    failed: int = 0
    """Calls that failed while it was measured. With any, its goal is missed."""
    is_headline: bool = False
    is_tenfold: bool = False

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def ratio(self) -> float | None:
        return self.median / self.baseline.median if self.baseline else None

    def tenfold(self) -> "Figure":
        """As a headline that is measured under ten times the usual load."""
        return msgspec.structs.replace(self, is_headline=True, is_tenfold=True)

    def without_goal(self) -> "Figure":
        baseline = self.baseline and self.baseline.without_goal()
        return msgspec.structs.replace(self, baseline=baseline, at_least=None, at_most=None)

    def cells(self) -> list[str]:
        value = f"{number(self.median)} {self.unit}".rstrip()
        if min(self.samples) != max(self.samples):
            value += f" ({number(min(self.samples))} to {number(max(self.samples))})"
        ratio = f"{self.ratio:.2f} of {self.baseline.name}" if self.baseline else ""
        return [self.name, value, ratio, self._goal(), self.notes]

    def _goal(self) -> str:
        judged = self.median if self.ratio is None else self.ratio
        if self.at_least is not None:
            goal, is_met = f"≥ {self.at_least:,g}", judged >= self.at_least
        elif self.at_most is not None:
            goal, is_met = f"≤ {self.at_most:,g}", judged <= self.at_most
        else:
            return ""
        return f"{goal}: {'met' if is_met and not self.failed else '**missed**'}"


class Outcome(msgspec.Struct, omit_defaults=True):
    """One part's run. If it failed, `figures` holds those that came before."""

    machine: str
    figures: list[Figure] = []
    seconds: float = 0
    error: str = ""


Results = dict[str, dict[str, Outcome]]
"""By target, then by part."""


def load(path: Path) -> Results:
    return msgspec.json.decode(path.read_bytes(), type=Results) if path.exists() else {}


def save(path: Path, results: Results) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.format(msgspec.json.encode(results), indent=1) + b"\n")


def number(value: float) -> str:
    """Three significant digits, or a whole number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """As Markdown, without the columns that are empty."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    padded = []
    for title, *cells in columns:
        width = max(map(len, (title, *cells)))
        padded.append([cell.ljust(width) for cell in (title, "-" * width, *cells)])
    return "".join(f"| {' | '.join(row)} |\n" for row in zip(*padded, strict=True))
