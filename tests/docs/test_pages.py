"""The how-to pages and the examples' READMEs print what they show, and every link in the manual leads somewhere.

tests/support/pages.py says how a page is read. tests/release/test_installed.py follows the tutorial.
"""

import os
import re
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.harness import install, network
from tests.harness.shell import ROOT
from tests.support import pages
from tests.support.brokers import Redis
from tests.support.environments import PROGRAMS
from tests.support.marks import long_but
from tests.support.node import Node

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/**/README.md"))]
GUIDES = [*ROOT.glob("docs/functions/**/*.md"), *ROOT.glob("docs/triggers/*.md"), *ROOT.glob("examples/*/README.md")]
RUN = sorted(str(page.relative_to(ROOT)) for page in GUIDES if pages.parse(page)[1])
# These need another language, a build, a broker or a node of their own, or repeat what a quicker page runs.
LONG = re.compile(
    r"docs/.*/(django|fastapi|flask|express|fastify|hono|typescript)\.md|"
    r"docs/.*/(node|go|ruby|php|bash|dependencies|queues|testing|specs|timers|logs|rollback)\.md|.*/canary/.*"
)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """One for every page, as a reader has, so no two pages may take the same name or path."""
    install.extend_path()
    with network.outside(), Node(tmp_path_factory.mktemp("home")) as running:  # Builds download packages.
        yield running
    print(running.output())


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", long_but(RUN, *(name for name in RUN if not LONG.fullmatch(name))))
def test_it_prints_what_it_shows(name, node, tmp_path):
    page, folder = ROOT / name, tmp_path / "folder"
    shutil.copytree(page.parent, folder) if name.startswith("examples/") else folder.mkdir()
    install.require(*PROGRAMS.get(page.stem, ()))
    variables = node.variables | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"}
    with ExitStack() as running:
        if "redis-cli" in page.read_text():
            redis = running.enter_context(Redis(tmp_path))
            variables |= {"REDIS_PORT": str(redis.port), "REDISCLI_AUTH": redis.password}
        pages.follow(page, folder, variables, node.url)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_a_file_and_its_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"(?<!!)\[[^]]*\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert broken == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = {str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/*/**/*.md")}
    assert pages - set(re.findall(r"\]\(([^)#]+)", index)) == set()
