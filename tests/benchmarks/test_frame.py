import argparse
import contextlib
import pkgutil
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import estimate, figures, publish, summary
from benchmarks.__main__ import parts_for, run_part
from benchmarks.figures import Figure, Outcome
from benchmarks.parts import PARTS, Options
from benchmarks.processes import BenchmarkError, PeakMemory, family

NGINX = Figure("nginx", [30_000, 20_000, 40_000], "/s")


@pytest.mark.parametrize(
    ("figure", "cells"),
    [
        (NGINX, ["30,000 /s (20,000 to 40,000)", "", ""]),
        (Figure("", [15_000], "/s", NGINX, at_least=0.5), ["15,000 /s", "0.50 of nginx", "≥ 0.5: met"]),
        (Figure("", [14_000], "/s", NGINX, at_least=0.5), ["14,000 /s", "0.47 of nginx", "≥ 0.5: **missed**"]),
        (Figure("", [10.234], "ms", at_most=10), ["10.2 ms", "", "≤ 10: **missed**"]),
        (Figure("", [0], "", at_most=0), ["0", "", "≤ 0: met"]),
        (Figure("", [1], "s", at_most=3, failed=1), ["1 s", "", "≤ 3: **missed**"]),
    ],
)
def test_a_goal_is_judged_by_the_ratio_if_there_is_a_baseline(figure, cells):
    assert figure.cells()[1:4] == cells


def test_a_part_that_fails_keeps_its_earlier_figures_and_gives_back_the_install():
    class Failing:
        seconds = 60

        def run(self, install, options):
            yield NGINX
            raise BenchmarkError("no answer")

    with contextlib.ExitStack() as install:
        given_back = []
        install.callback(given_back.append, True)
        outcome = run_part(Failing(), lambda: install, Options())
        assert (outcome.figures, outcome.error, given_back) == ([NGINX], "no answer", [True])


def test_publishing_replaces_only_the_parts_that_ran_whole(tmp_path):
    def warm(rate, error=""):
        return {
            "warm": Outcome("a machine", [NGINX, Figure("<20>", [rate], "/s", NGINX, is_headline=True)], error=error)
        }

    page = tmp_path / "README.md"
    page.write_text("Before\n<!-- figures warm -->\nstale\n<!-- end -->\nAfter\n")
    publish.publish({"embedded": warm(11_111), "cluster": warm(22_222)}, tmp_path)
    publish.publish({"embedded": warm(33_333), "cluster": warm(44_444, "failed"), "external": warm(55_555)}, tmp_path)

    chart = "".join(ElementTree.parse(tmp_path / "docs/reference/performance.svg").getroot().itertext())
    for text in (page.read_text(), chart):
        assert re.findall(r"\b(\d)\1,\1\1\1", text) == ["3", "2"]
    assert re.fullmatch(r"Before\n<!-- figures warm -->\n\n(\|.*\|\n){6}\n<!-- end -->\nAfter\n", page.read_text())


def test_the_summary_keeps_default_tenfold_and_tuned_figures_apart():
    def headline(name):
        return Figure(name, [1], "s", is_headline=True)

    results = {
        "embedded": {"queues": Outcome("", [headline("queue")]), "apps": Outcome("", [NGINX, headline("app")])},
        "cluster": {"handlers": Outcome("", [headline("few"), Figure("many", [1], "s").tenfold()])},
    }
    groups = {group: [each.name for _, each in summary.headlines(results, group)] for group in summary.TITLES}
    assert groups == {"defaults": ["app", "few"], "tenfold": ["many"], "tuned": ["queue"]}
    labels = re.findall(r"^\| (\w+, \w+) +\| (\w+)", summary.brief(results), re.M)
    assert labels == [("Default, embedded", "app"), ("Default, cluster", "few"), ("Tuned, embedded", "queue")]


def test_every_part_with_no_setting_runs_by_default_and_no_part_runs_on_a_target_that_lacks_it():
    usual, full = (argparse.Namespace(parts=[], full=full, stack="dev") for full in (False, True))
    for target in ("embedded", "cluster"):
        possible = {name for name, part in PARTS.items() if target in part.targets}
        assert {name for name in possible if not PARTS[name].is_tuned} <= set(parts_for(target, usual)) <= possible
        assert set(parts_for(target, full)) == possible - {"roles"}


@pytest.mark.skipif(sys.platform != "linux", reason="children are found in /proc")
def test_peak_memory_counts_the_children_of_children():
    holds = "held = b'x' * 50_000_000; print(flush=True); input()"
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, holds]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        with PeakMemory(lambda: family(shell.pid)) as peak:
            shell.stdout.readline()
        shell.communicate(b"\n")
    peak.sample()
    assert 50 < peak.mb < 100


def test_goals_are_not_published(tmp_path):
    baseline = Figure("one", [10], "/s", at_least=5)
    page = tmp_path / "README.md"
    page.write_text("<!-- figures runners -->\n<!-- end -->\n")
    latest = {"runners": Outcome("a machine", [Figure("three", [30], "/s", baseline, at_most=4)])}
    publish.publish({"embedded": latest}, tmp_path)

    (saved,) = figures.load(tmp_path / "docs/reference/performance.json")["embedded"]["runners"].figures
    assert saved == Figure("three", [30], "/s", Figure("one", [10], "/s"))
    assert "3.00 of one" in page.read_text() and "Goal" not in page.read_text()


def test_every_part_can_be_imported_and_has_its_place_in_the_docs():
    pages = "".join(page.read_text() for page in (publish.ROOT / "docs").rglob("*.md"))
    for name, part in PARTS.items():
        assert callable(pkgutil.resolve_name(f"benchmarks.{part.function}"))
        assert pages.count(f"<!-- figures {name} -->") == 1, name


def test_the_docs_show_the_published_figures():
    results = figures.load(publish.ROOT / "docs" / "reference" / "performance.json")
    for page in (publish.ROOT / "README.md", *(publish.ROOT / "docs").rglob("*.md")):
        for place in re.finditer(r"<!-- figures \S+ -->\n\n\|.*?<!-- end -->", page.read_text(), re.S):
            assert publish.filled(place[0], results) == place[0], page.name


def test_the_estimate_follows_from_the_figures():
    given = {
        estimate.ROUTER_CPU: 70,
        estimate.WORKER_CPU: 100,
        estimate.ROUTER_MEMORY: 50,
        estimate.ROUTE_MEMORY: 10,
        estimate.FUNCTION_MEMORY: 15,
    }
    outcomes = {part: Outcome("") for part, _ in given}
    for (part, name), value in given.items():
        outcomes[part].figures.append(Figure(name, [value], ""))
    assert [figure.median for figure in estimate.figures(outcomes)] == [10, 15, 300, 3]
