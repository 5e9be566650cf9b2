"""`poetry new`, with Flask."""

from tests.support import python_projects

LANGUAGE = "python"

APP = """\
from importlib.metadata import version
from importlib.util import find_spec

from flask import Flask, redirect, url_for

app = Flask(__name__)


@app.get("/")
def home():
    return redirect(url_for("versions"))


@app.get("/versions")
def versions():
    return {"shop": version("shop"), "humanize": version("humanize"), "dev": bool(find_spec("iniconfig"))}
"""


def create(folder):
    python_projects.run(folder, "poetry", "new", "shop")
    project = folder / "shop"
    python_projects.run(project, "poetry", "add", "--lock", "flask", "humanize==4.9.0")
    python_projects.run(project, "poetry", "add", "--lock", "--group=dev", "iniconfig")
    (project / "src/shop/app.py").write_text(APP)
    return project


def check(browser, url):
    assert browser.open(f"{url}/").response.json() == {"shop": "0.1.0", "humanize": "4.9.0", "dev": False}
