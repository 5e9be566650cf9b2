"""The headline figures of all parts, in three tables: with no setting, under ten times that load, and tuned."""

from collections.abc import Iterator

from benchmarks import figures
from benchmarks.figures import Figure, Results
from benchmarks.parts import PARTS

TITLES = {"defaults": "With no setting", "tenfold": "Ten times the load", "tuned": "Tuned"}


def headlines(results: Results, group: str) -> Iterator[tuple[str, Figure]]:
    """Each with its target."""
    for name, part in PARTS.items():
        for target, outcomes in results.items():
            for figure in outcomes[name].figures if name in outcomes else ():
                own = "tenfold" if figure.is_tenfold else "tuned" if part.is_tuned else "defaults"
                if figure.is_headline and own == group:
                    yield target, figure


def table(results: Results, group: str) -> str:
    rows = [[target, *figure.cells()] for target, figure in headlines(results, group)]
    return figures.table(("Target", *figures.HEADER), rows)


def text(results: Results) -> str:
    return "".join(f"\n# {title}\n\n{rows}" for group, title in TITLES.items() if (rows := table(results, group)))


def brief(results: Results) -> str:
    """For the README: the medians with no setting, and then the tuned ones."""
    rows = [
        [f"{label}, {target}", figure.name, f"{figures.number(figure.median)} {figure.unit}".strip(), figure.cells()[2]]
        for group, label in (("defaults", "Default"), ("tuned", "Tuned"))
        for target, figure in headlines(results, group)
    ]
    return figures.table(("Settings", "Figure", "Median", "Ratio"), rows)
