"""A real `fissile console`, and Chromium to look at it."""

import fcntl
import json
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from fissile.testing.node import PROGRAM
from tests.harness import install, network
from tests.harness.shell import ROOT

SOURCE = ROOT / "console"
DESKTOP, PHONE = {"width": 1280, "height": 860}, {"width": 375, "height": 740}
PATIENCE_MS = 60_000

expect.set_options(timeout=PATIENCE_MS)


class Console:
    """A context manager. `variables` choose its target."""

    def __init__(self, variables, *arguments):
        command = [*PROGRAM, "console", "--port", "0", *arguments]
        self.process = subprocess.Popen(
            command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        self.link = self.process.stdout.readline().strip()
        assert self.link, self.process.stderr.read()
        self.url, self.port = self.link.partition("/?")[0], urlsplit(self.link).port

    def stop(self):
        """Gives what it said."""
        self.process.terminate()
        return self.process.communicate()[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            said = self.stop()
            assert "Traceback" not in said, said


@contextmanager
def chromium():
    install.require("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        yield browser
        browser.close()


@contextmanager
def signed_in(browser, console, **options):
    """A page of a new profile. It fails on any error of a script, and on anything that the page's policy blocks."""
    options = {"viewport": DESKTOP, "permissions": ["clipboard-read", "clipboard-write"], **options}
    with browser.new_context(base_url=console.url, reduced_motion="reduce", **options) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on(
            "console", lambda said: said.type == "error" and "Failed to load" not in said.text and faults.append(said)
        )
        page.goto(console.link)
        expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
        yield page
        assert not faults


def npm(*arguments):
    """In the page's source, once its packages are installed."""
    install.require("node", "npm")
    with (SOURCE / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with network.outside():
            subprocess.run(["make", "--silent", "console/node_modules/.package-lock.json"], cwd=ROOT, check=True)
    return subprocess.run(["npm", *map(str, arguments)], cwd=SOURCE, capture_output=True, text=True, timeout=100)


def inaccessible(page):
    """What axe-core finds by its default rules, which are WCAG's and its best practices."""
    if not page.evaluate("'axe' in window"):
        axe = SOURCE / "node_modules" / "axe-core" / "axe.min.js"
        if not axe.exists():
            npm("--version")
        page.evaluate(axe.read_text())
    found = page.evaluate("axe.run({preload: false, resultTypes: ['violations']}).then(result => result.violations)")
    return [f"{one['id']}: {json.dumps([node['html'][:200] for node in one['nodes'][:3]])}" for one in found]


def has_loaded(page):
    """Looks often, as a benchmark times it."""
    is_done = "document.querySelector('main > :not(.heading)') && !document.querySelector('[aria-label=Loading]')"
    page.evaluate(
        f"new Promise(done => {{ const timer = setInterval(() => {is_done} && done(clearInterval(timer)), 10) }})"
    )
