"""The tutorial and the examples' READMEs print what they show, and every link in the manual leads somewhere."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.harness.shell import ROOT
from tests.support.brokers import Redis

RUN = ["docs/start/tutorial.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("examples/*/README.md"))]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/**/README.md"))]


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", RUN)
def test_it_prints_what_it_shows(page, start_node, tmp_path):
    text, folder = (ROOT / page).read_text(), tmp_path / "folder"
    script, shown = ("".join(re.findall(rf"^```{kind}\n(.*?)^```", text, re.M | re.S)) for kind in ("sh", "text"))
    assert shown
    shutil.copytree((ROOT / page).parent, folder) if page.startswith("examples/") else folder.mkdir()
    node = start_node()
    variables = node.variables | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"}
    if "FISSION_ROUTER_URL" in script:
        variables["FISSION_ROUTER_URL"] = node.url
    with ExitStack() as running:
        if "redis-cli" in script:
            redis = running.enter_context(Redis(tmp_path))
            variables |= {"REDIS_PORT": str(redis.port), "REDISCLI_AUTH": redis.password}
        command = ["bash", "-euc", script]
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=400)
    assert (done.returncode, done.stdout) == (0, shown), done.stderr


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
