"""`pipenv install`, with Flask under gunicorn from a Procfile."""

import sys

from tests.support import python_projects

LANGUAGE = "python"

APP = """\
from importlib.metadata import version

from flask import Flask, request

app = Flask(__name__)


@app.get("/")
def home():
    return {"humanize": version("humanize"), "server": request.environ["SERVER_SOFTWARE"].partition("/")[0]}
"""


def create(folder):
    (project := folder / "shop").mkdir()
    python_projects.run(
        project, "pipenv", "install", "--python", sys.executable, "flask", "gunicorn", "humanize==4.9.0"
    )
    (project / "app.py").write_text(APP)
    (project / "Procfile").write_text("web: gunicorn app:app\n")
    return project


def check(browser, url):
    assert browser.open(f"{url}/").response.json() == {"humanize": "4.9.0", "server": "gunicorn"}
