"""`startproject`, with the database and the superuser that Django's tutorial makes."""

import os
import subprocess
import sys

from tests.support.libraries import DJANGO, install

LANGUAGE = "python"
PASSWORD = "tea-at-five"


def create(folder):
    project = folder / "mysite"
    variables = {"PYTHONPATH": str(install(folder / "libraries", DJANGO)), "DJANGO_SUPERUSER_PASSWORD": PASSWORD}

    def run(*words, cwd=project):
        subprocess.run([sys.executable, *words], cwd=cwd, env=os.environ | variables, check=True, timeout=120)

    run("-m", "django", "startproject", "mysite", cwd=folder)
    run("manage.py", "migrate", "--verbosity=0")
    run("manage.py", "createsuperuser", "--noinput", "--username=ada", "--email=ada@example.com")
    (project / "requirements.txt").write_text(f"{DJANGO}\n")
    return project


def check(browser, url):
    assert "The install worked" in browser.open(f"{url}/").text
    login = browser.open(f"{url}/admin")
    assert login.url.startswith(f"{url}/admin/login/?next=")
    assert f"{url}/static/admin/css/base.css" in browser.crawl(login)

    admin = browser.submit(login, username="ada", password=PASSWORD)
    assert (admin.url, "Site administration" in admin.text) == (f"{url}/admin/", True)
    form = browser.open(f"{url}/admin/auth/group/add/", admin)
    for link in form.links:
        assert link.startswith(url)
        if "/static/" in link:
            browser.open(link, form)
    assert "was added successfully" in browser.submit(form, -1, name=url).text
