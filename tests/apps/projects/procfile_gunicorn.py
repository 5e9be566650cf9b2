"""A Flask site as it is laid out for Heroku. It knows nothing of its mount path."""

LANGUAGE = "python"

FILES = {
    "Procfile": "web: gunicorn site_app:app --workers 2\n",
    "requirements.txt": "flask==3.1.2\ngunicorn==23.0.0\n",
    "static/site.css": "body { color: teal }\n",
    "site_app.py": """\
from flask import Flask, redirect, request, url_for

app = Flask(__name__)


@app.get("/")
def home():
    return f'''<link rel="stylesheet" href="{url_for("static", filename="site.css")}">
        <p>Hello, {request.cookies.get("name", "stranger")}, from {request.environ["SERVER_SOFTWARE"]}</p>
        <a href="/about">About</a> <form method="post" action="{url_for("sign_in")}"><input name="name"></form>'''


@app.get("/about/")
def about():
    return request.host_url


@app.post("/sign-in")
def sign_in():
    response = redirect(url_for("home"))
    response.set_cookie("name", request.form["name"])
    return response
""",
}


def create(folder):
    project = folder / "procfile-site"
    for name, text in FILES.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    return project


def check(browser, url):
    home = browser.open(f"{url}/")
    assert "Hello, stranger, from gunicorn" in home.text
    style, about = (browser.open(link, home) for link in home.links)
    assert "teal" in style.text
    assert f"{url}/".startswith(about.text)
    assert "Hello, Ada" in browser.submit(home, name="Ada").text
