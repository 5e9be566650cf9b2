"""`uv init --package`, with FastAPI."""

from tests.support import python_projects

LANGUAGE = "python"

APP = """\
from importlib.metadata import version

from fastapi import FastAPI

app = FastAPI()


@app.get("/")
def versions():
    return {name: version(name) for name in ("shop", "humanize")}
"""


def create(folder):
    python_projects.run(folder, "uv", "init", "--package", "--vcs=none", "shop")
    project = folder / "shop"
    python_projects.run(project, "uv", "add", "--no-sync", "fastapi", "humanize>=4")
    python_projects.run(project, "uv", "lock", "--upgrade-package", "humanize==4.9.0")
    (project / "src/shop/main.py").write_text(APP)
    return project


def check(browser, url):
    assert browser.open(f"{url}/").response.json() == {"shop": "0.1.0", "humanize": "4.9.0"}
    assert "openapi.json" in browser.open(f"{url}/docs").text
