"""An installable Flask project with a factory, in a `src` layout."""

from tests.support.environments import write

LANGUAGE = "python"
FILES = {
    "pyproject.toml": """
        [project]
        name = "guestbook"
        version = "1.2.3"
        description = "A guest book"
        dependencies = ["flask==3.0.3"]

        [build-system]
        requires = ["flit_core>=3.11,<4"]
        build-backend = "flit_core.buildapi"
    """,
    "src/guestbook/__init__.py": '''
        """A guest book."""

        from flask import Flask


        def create_app(test_config=None):
            app = Flask(__name__)
            app.config.from_mapping(SECRET_KEY="dev")

            from guestbook import pages

            app.register_blueprint(pages.blueprint)
            return app
    ''',
    "src/guestbook/pages.py": """
        from importlib.metadata import version

        from flask import Blueprint, redirect, render_template, request, session, url_for

        blueprint = Blueprint("pages", __name__)


        @blueprint.get("/")
        def home():
            return render_template("home.html", version=version("guestbook"))


        @blueprint.post("/sign")
        def sign():
            session["name"] = request.form["name"]
            return redirect(url_for(".home"))


        @blueprint.get("/about/")
        def about():
            return url_for(".about", _external=True)
    """,
    "src/guestbook/static/site.css": "body { color: teal }",
    "src/guestbook/templates/home.html": """
        <link rel="stylesheet" href="{{ url_for('static', filename='site.css') }}">
        <p>Hello, {{ session.name or "stranger" }}, from version {{ version }}.</p>
        <form method="post" action="{{ url_for('.sign') }}"><input name="name"></form>
    """,
}


def create(folder):
    return write(folder / "guestbook", FILES)


def check(browser, url):
    home = browser.open(url)
    assert "Hello, stranger, from version 1.2.3." in home.text
    assert "teal" in browser.crawl(home)[f"{url}/static/site.css"].text
    signed = browser.submit(home, name="Ada")
    assert (signed.url, "Hello, Ada" in signed.text) == (f"{url}/", True)
    assert browser.open(f"{url}/about").text == f"{url}/about/"
