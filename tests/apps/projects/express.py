"""What express-generator makes, as it is. `npm start` runs it."""

from tests.apps.projects._npm import generate, lock

LANGUAGE = "node"


def create(folder):
    generate(folder, "express-generator@4.16.1", "express", "--view=ejs", "generated-express")
    return lock(folder / "generated-express")


def check(browser, url):
    home = browser.open(url)
    assert "Welcome to Express" in home.text
    [stylesheet] = home.links
    assert "font" in browser.crawl(home)[stylesheet].text
    assert browser.open(f"{url}/users").text == "respond with a resource"
    missing = browser.client.get(f"{url}/absent")
    assert (missing.status_code, "node_modules" in missing.text) == (404, False)
