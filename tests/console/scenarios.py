"""What a user does in the browser, on a node and on a cluster. `call(path, **options)` gives a reply with a `text`."""

import re

from playwright.sync_api import expect

from tests.support.console import inaccessible
from tests.support.waiting import wait_for

MARKUP = """<img src=x onerror="alert('markup')"><script>alert('script')</script>"""
PASSWORD = "correct-horse-battery"
ASYNC = {"Prefer": "respond-async"}

# Repeats its request, and its password. It fails on the word `bad` until its variable MODE is `mended`.
ECHO = """
import os, time
import fissile_sdk
from flask import request

def main():
    body, password = request.get_data(as_text=True), os.environ.get("PASSWORD", "")
    print("got", body or "nothing", password, flush=True)
    if body.startswith("bad") and os.environ.get("MODE") != "mended":
        raise ValueError(f"cannot take {body}")
    if body == "slow":
        time.sleep(50)
    if body == "spawn":
        fissile_sdk.spawn(os.environ["SELF"], b"child")
    parts = [request.method, request.args.get("q", ""), request.headers.get("X-Who", ""), body]
    headers = {"Content-Type": "text/html", "X-Password": password}
    return "|".join([*parts, os.environ.get("MODE", ""), password]), headers
"""


def spec_of(name, secret):
    password = {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": secret, "key": "password"}}}
    return {"env": [{"name": "SELF", "value": name}, password], "invocation": {"retry": {"maxAttempts": 2}}}


def go(page, path):
    """To a screen of the namespace that it is in."""
    page.goto(re.search(r"/n/[^/?#]+", page.url)[0] + path)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def row(page, table, text):
    return page.get_by_role("table", name=table, exact=True).get_by_role("row").filter(has_text=text)


def heading(page):
    return page.locator(".heading")


def confirm(page, name):
    dialog = page.get_by_role("dialog")
    expect(dialog).to_be_visible()
    assert inaccessible(page) == []
    button(dialog, name).click()
    expect(dialog.filter(has=button(page, "Not now"))).to_have_count(0)


def send_markup(page, name):
    go(page, f"/functions/{name}/test")
    page.get_by_label("Method").select_option("POST")
    page.get_by_label("Path and query").fill("?q=a b'c")
    page.get_by_label("Headers").fill("X-Who: Ada")
    page.get_by_label("Body").fill(MARKUP)
    button(page, "Send").click()
    reply = region(page, "Reply")
    expect(reply).to_contain_text("200 OK")
    expect(reply.locator("pre")).to_have_text(re.compile(re.escape(f"POST|a b'c|Ada|{MARKUP}|") + r"\w*\|\*\*\*$"))
    expect(reply.get_by_role("log").get_by_role("listitem")).to_have_text([re.compile(re.escape(f"got {MARKUP} ***"))])
    assert page.locator("main img, main script").count() == 0
    assert PASSWORD not in page.content()


def set_variable(page, name, variable, value):
    go(page, f"/functions/{name}/settings")
    button(page, "Add a variable").click()
    page.get_by_label("New variable's name").fill(variable)
    page.get_by_label("New variable's value").fill(value)
    button(page, "Save").click()


def fail_mend_and_retry(page, name, call):
    call(f"/{name}", "POST", body="bad input", headers=ASYNC)
    go(page, f"/invocations?function={name}")
    page.get_by_label("State").select_option("failed")
    row(page, "Invocations", "ValueError: cannot take bad input").get_by_role("link").first.click()
    expect(region(page, "Attempts").get_by_role("listitem")).to_have_text([re.compile(f"#{n}500") for n in (1, 2)])
    expect(page.locator(".notice.error pre")).to_contain_text('raise ValueError(f"cannot take {body}")')
    expect(region(page, "Input").locator("pre")).to_have_text("bad input")
    expect(region(page, "Result")).to_contain_text("500")
    expect(region(page, "Logs").get_by_text("got bad input ***")).to_have_count(2)
    assert inaccessible(page) == []

    detail = page.url
    set_variable(page, name, "MODE", "mended")
    wait_for(lambda: "mended" in call(f"/{name}").text, "the variable to serve", 120)
    page.goto(detail)
    button(page, "Retry").click()
    confirm(page, "Retry")
    expect(heading(page)).to_contain_text("Succeeded")
    expect(region(page, "Result").locator("pre")).to_contain_text("bad input|mended|***")


def roll_back(page, name, call):
    """After `fail_mend_and_retry`, whose edit it undoes."""
    go(page, f"/functions/{name}/versions")
    expect(row(page, "Revisions", "Serving")).to_contain_text("Variable MODE added")
    page.get_by_role("button", name="Roll back to").click()
    confirm(page, "Roll back")
    expect(page.get_by_text("is rolled back to the code of revision")).to_be_visible()
    wait_for(lambda: "mended" not in call(f"/{name}").text, "the earlier revision to serve", 120)


def create_and_revoke_a_key(page, route, status_with):
    go(page, "/triggers")
    expect(row(page, "Routes", route)).to_contain_text("API key")
    button(page, "Create a key").click()
    page.get_by_label("Name", exact=True).fill("from-the-page")
    page.get_by_label(f"The route {route}").check()
    confirm(page, "Create a key")
    key = page.get_by_role("dialog", name="Your new key").locator("pre").inner_text()
    button(page, "Close").click()
    wait_for(lambda: status_with(key) == 200, "the key to open the route")
    expect(row(page, "API keys", "from-the-page")).to_contain_text(route)
    assert key not in page.content()
    button(page, "Revoke from-the-page").click()
    confirm(page, "Revoke")
    wait_for(lambda: status_with(key) == 401, "the key to be refused")
    expect(row(page, "API keys", "from-the-page")).to_have_count(0)


def ask(page, operation, given):
    """Writes as the page would, whatever it offers. Gives the status and the document."""
    return page.evaluate(
        """async ([operation, given]) => {
            const response = await fetch(`/api/${location.pathname.split("/")[2]}/${operation}`, {
                method: "POST",
                body: JSON.stringify(given),
                headers: {"X-Fissile-Console": localStorage.getItem("key")},
            });
            return [response.status, await response.json()];
        }""",
        [operation, given],
    )
