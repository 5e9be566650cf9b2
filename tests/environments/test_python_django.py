"""A project from `startproject` in the Python server, with the settings that people then change."""

import contextlib
import os
import re
import subprocess
import sys
from http.cookies import SimpleCookie
from urllib.parse import urlencode

import pytest

from tests.support.environments import start, write
from tests.support.libraries import DJANGO, install

pytestmark = pytest.mark.long

CLAIMED = {"Host": "shop.test", "X-Forwarded-Proto": "https", "X-Forwarded-Prefix": "/shop"}
KNOWN = CLAIMED | {"X-Fissile-Known-Host": "1"}
SUPERUSER = {"DJANGO_SUPERUSER_USERNAME": "ada", "DJANGO_SUPERUSER_PASSWORD": "tea"}
MANIFEST = """
DEBUG, STATIC_ROOT = False, BASE_DIR / "collected"
MIDDLEWARE.insert(1, "whitenoise.middleware.WhiteNoiseMiddleware")
STORAGES = {"staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.ManifestStaticFilesStorage"}}
"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    return install(tmp_path_factory.mktemp("libraries"), "--compile-bytecode", DJANGO, "whitenoise==6.12.0")


@pytest.fixture
def project(libraries, tmp_path):
    """Serves it with these lines at the end of its settings."""
    variables = {"PYTHONPATH": str(libraries)}
    code = write(tmp_path / "code", {})
    subprocess.run(
        [sys.executable, "-m", "django", "startproject", "site1", code], env=os.environ | variables, check=True
    )

    def serve(settings="", kind="wsgi", files=None, **more):
        with (code / "site1/settings.py").open("a") as file:
            file.write(settings)
        server = running.enter_context(start("python"))
        server.load(write(code, files or {}), f"site1.{kind}:application", style="app", variables=variables | more)
        return server

    with contextlib.ExitStack() as running:
        yield serve


def stylesheet(server, headers=KNOWN):
    return re.search(r'stylesheet" href="([^"]+)', server.call(target="/admin/login/", headers=headers).text)[1]


@pytest.mark.parametrize(
    ("kind", "settings"), [("wsgi", "DEBUG, ALLOWED_HOSTS = False, ['localhost']"), ("asgi", ""), ("wsgi", MANIFEST)]
)
def test_its_admin_has_its_styles_and_logs_in(project, kind, settings):
    server = project(settings, kind, **SUPERUSER)
    for prefix in ("/shop", "/other"):
        link = stylesheet(server, KNOWN | {"X-Forwarded-Prefix": prefix})
        assert link.startswith(f"{prefix}/static/admin/css/base.")
        styles = server.call(target=link.removeprefix(prefix), headers=KNOWN | {"X-Forwarded-Prefix": prefix})
        assert (styles.status, styles.headers.get_content_type()) == (200, "text/css")

    token = SimpleCookie(server.call(target="/admin/login/", headers=KNOWN).headers["Set-Cookie"])["csrftoken"].value
    form = urlencode({"csrfmiddlewaretoken": token, "username": "ada", "password": "tea", "next": "/shop/admin/"})
    sent = {"Origin": "https://shop.test", "Cookie": f"csrftoken={token}"}
    sent["Content-Type"] = "application/x-www-form-urlencoded"
    login = server.call("POST", "/admin/login/", form.encode(), KNOWN | sent)
    assert (login.status, login.headers["Location"]) == (302, "/shop/admin/")
    assert server.call(target="/admin/login/", headers=CLAIMED).status == 400


def test_only_static_files_are_served_and_a_failure_is_logged(project):
    files = {"assets/a.css": "teal", "assets/.env": "private"}
    files["site1/urls.py"] = "from django.urls import path\nurlpatterns = [path('fail', lambda request: 1 / 0)]"
    server = project("DEBUG = False\nSTATICFILES_DIRS = [BASE_DIR / 'assets', BASE_DIR]", files=files)
    assert server.call(target="/static/a.css", headers=KNOWN).text == "teal"
    for name in (".env", "db.sqlite3", "site1/settings.py", "../manage.py", "%2e%2e/manage.py", "admin", "a%00", ""):
        assert server.call(target=f"/static/{name}", headers=KNOWN).status == 404, name
    assert server.call(target="/fail", headers=KNOWN).status == 500
    assert server.log.count('File "site1/urls.py", line 2') == 1


def test_a_static_folder_may_have_a_prefix_or_be_a_package(project):
    files = {"lib/a.css": "teal", "static/__init__.py": "", "static/b.css": "plum"}
    folders = "[('vendor/lib', BASE_DIR / 'lib'), BASE_DIR / 'static', ('code', BASE_DIR / 'site1'), ('all', BASE_DIR)]"
    server = project(f"STATICFILES_DIRS = {folders}", files=files)
    for name, text in (("vendor/lib/a.css", "teal"), ("b.css", "plum")):
        assert server.call(target=f"/static/{name}", headers=KNOWN).text == text
    for name in ("code/settings.py", "all/db.sqlite3", "all/site1/settings.py"):
        assert server.call(target=f"/static/{name}", headers=KNOWN).status == 404, name


@pytest.mark.parametrize("kind", ["wsgi", "asgi"])
def test_only_this_machine_gets_the_pages_of_debug(project, kind):
    urls = "from django.urls import path\nurlpatterns = [path('hidden', lambda request: 1 / 0)]"
    server = project(kind=kind, files={"site1/urls.py": urls})
    local = KNOWN | {"Host": "localhost:8888", "X-Forwarded-For": "127.0.0.1"}
    remote, tunnelled = local | {"X-Forwarded-For": "203.0.113.9"}, local | {"Host": "shop.test"}
    for headers in (local, remote, tunnelled):
        for target, status in (("/hidden", 500), ("/absent", 404)):
            answer = server.call(target=target, headers=headers)
            assert (answer.status, "site1.urls" in answer.text) == (status, headers is local)
    unknown = server.call(headers=CLAIMED)
    assert (unknown.status, "site1" in unknown.text) == (400, False)
    assert server.log.count('File "site1/urls.py", line 2') == 3


def test_what_the_settings_declare_stands(project, tmp_path):
    server = project(
        f"ALLOWED_HOSTS, STATIC_URL = ['own.test'], 'https://cdn.test/'\n"
        f"DATABASES['default']['NAME'] = {str(tmp_path / 'elsewhere.sqlite3')!r}",
        **SUPERUSER,
    )
    assert server.call(target="/admin/login/", headers=KNOWN).status == 400
    assert stylesheet(server, CLAIMED | {"Host": "own.test"}) == "https://cdn.test/admin/css/base.css"
    assert not (tmp_path / "elsewhere.sqlite3").exists()
