"""Web apps as `fissile deploy` leaves them with no flag, beside the same projects under their usual servers."""

import contextlib
import os
import shutil
import sys
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import installs
from benchmarks.figures import Figure
from benchmarks.installs import Install
from benchmarks.load import Target, measure_in_turn, rate
from benchmarks.parts import Options
from benchmarks.processes import BenchmarkError, accepts, family, free_port, running
from tests.support import libraries

PROJECTS = Path(__file__).with_name("projects")
REQUIREMENTS = "uvicorn==0.58.0", "gunicorn==27.0.1"
# Both use this Python's FastAPI, Flask, uvloop and httptools, as the node's workers do. Neither logs calls.
SERVERS = {
    "uvicorn": "uvicorn main:app --loop uvloop --http httptools --no-access-log --port {port}",
    "gunicorn": "gunicorn main:app --workers 2 --threads 4 --bind 127.0.0.1:{port}",
}
USUAL, TENFOLD = 50, 500
HOLDS = 0.8  # of the usual rate, under ten times the connections


@dataclass(frozen=True)
class App:
    name: str
    project: str
    path: str
    server: str
    goal: float


APPS = (
    App("FastAPI, `async def`", "fastapi", "/items/42?currency=EUR", "uvicorn", 0.8),
    App("FastAPI, `def`", "fastapi", "/sync/items/42?currency=EUR", "uvicorn", 0.8),
    App("Flask", "flask", "/items/42?currency=EUR", "gunicorn", 1),
)


def run(install: Install, options: Options) -> Iterator[Figure]:
    servers = libraries.install(install.folder / "servers", *REQUIREMENTS)
    for app in APPS:
        # A node for each, so that its memory has no other app's workers in it.
        with installs.embedded() as node:
            project = shutil.copytree(PROJECTS / app.project, node.folder / "shop")
            ours = node.target_at(node.cli("deploy", str(project)).strip() + app.path, "shop")
            with _served(app, project, servers) as theirs:
                if (answer := _body(ours)) != (expected := _body(theirs)):
                    raise BenchmarkError(f"{app.name} answers {answer!r}, and under {app.server} {expected!r}")
                base, usual = measure_in_turn([(theirs, USUAL), (ours, USUAL)], options.runs, options.seconds)
                # gunicorn is three times as slow in a run where one of its workers has taken every connection.
                yield (peer := rate(app.server, [max(base, key=lambda each: each.per_second)]))
                yield rate(f"{app.name}, {USUAL} connections", usual, peer, app.goal, node.workers_started())
                (crowd,) = measure_in_turn([(ours, TENFOLD)], options.runs, options.seconds)
            few = rate(str(USUAL), usual)
            yield rate(f"{app.name}, {TENFOLD} connections", crowd, few, HOLDS, node.workers_started()).tenfold()


@contextlib.contextmanager
def _served(app: App, project: Path, servers: Path) -> Iterator[Target]:
    port, log = free_port(), project.with_name(f"{app.server}.log")
    command = [sys.executable, "-m", *SERVERS[app.server].format(port=port).split()]
    variables = os.environ | {"PYTHONPATH": f"{project}{os.pathsep}{servers}"}
    with running(command, log, lambda: accepts(port), variables) as pid:
        yield Target(f"http://127.0.0.1:{port}{app.path}", find=lambda: {app.server: family(pid)})


def _body(target: Target) -> bytes:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(target.url) as response:
        return bytes(response.read())
