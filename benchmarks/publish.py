"""`python -m benchmarks.publish [FILE]`: puts saved figures in the docs and the README, and redraws the chart.

docs/reference/performance.json keeps what is published, so a run of one part or one target replaces only that.
"""

import re
import sys
from pathlib import Path

from benchmarks import chart, estimate, figures, summary
from benchmarks.figures import Outcome, Results

ROOT = Path(__file__).parent.parent
LATEST = ROOT / "bench-results.json"
PUBLISHED_TARGETS = ("embedded", "cluster")
_PLACE = re.compile(r"(<!-- figures (\S+) -->\n).*?(<!-- end -->)", re.S)


def merged(published: Results, latest: Results) -> Results:
    """A part that failed keeps the figures of its last whole run."""
    return {
        target: published.get(target, {})
        | {part: outcome for part, outcome in latest.get(target, {}).items() if not outcome.error}
        for target in PUBLISHED_TARGETS
    }


def filled(page: str, results: Results) -> str:
    def place(found: re.Match[str]) -> str:
        table = _table(results, found[2]) or "Not measured yet.\n"
        return f"{found[1]}\n{table}\n{found[3]}"

    return _PLACE.sub(place, page)


def _table(results: Results, name: str) -> str:
    """`name` is that of a part or of a group of headlines, or `readme`."""
    if name == "readme":
        return summary.brief(results)
    if name in summary.TITLES:
        return summary.table(results, name)
    outcomes = {target: parts[name] for target, parts in results.items() if name in parts}
    rows = [[target, *figure.cells()] for target, outcome in outcomes.items() for figure in outcome.figures]
    return figures.table(("Target", *figures.HEADER), rows)


def publish(latest: Results, root: Path) -> None:
    docs = root / "docs"
    results = merged(figures.load(docs / "reference" / "performance.json"), latest)
    if growth := results["cluster"].get("growth"):
        estimated = estimate.figures(results["embedded"] | results["cluster"])
        results["cluster"]["estimate"] = Outcome(growth.machine, list(estimated))
    for parts in results.values():
        for outcome in parts.values():
            outcome.figures = [figure.without_goal() for figure in outcome.figures]
    figures.save(docs / "reference" / "performance.json", results)
    (docs / "reference" / "performance.svg").write_text(chart.draw(results))
    for page in (*root.glob("README.md"), *docs.rglob("*.md")):
        if (text := filled(before := page.read_text(), results)) != before:
            page.write_text(text)


if __name__ == "__main__":
    source = Path(sys.argv[1]) if sys.argv[1:] else LATEST
    if not source.exists():
        sys.exit(f"There is no {source}. Run `make bench` first.")
    publish(figures.load(source), ROOT)
