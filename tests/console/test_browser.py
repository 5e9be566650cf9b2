"""Each action of the console, in Chromium against a real node."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from fissile.client import manifests, releases
from fissile.client.invocations import RouterApi
from fissile.model.kinds import FUNCTION, FUNCTION_ALIAS, HTTP_TRIGGER, SECRET, TIME_TRIGGER
from tests.console import scenarios
from tests.console.scenarios import ASYNC, ECHO, MARKUP, PASSWORD, button, confirm, go, heading, region, row
from tests.support.console import PHONE, Console, inaccessible, signed_in
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.full, pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def echo(node):
    node.apply(SECRET.manifest("default", "login", stringData={"password": PASSWORD}))

    def deploy(name, **spec):
        node.function(name, ECHO, spec=scenarios.spec_of(name, "login") | spec)

    return deploy


def test_the_overview_puts_trouble_first_and_is_searched_and_sorted(node, page):
    page.get_by_role("button", name="Namespace").click()
    page.get_by_label("Name", exact=True).fill("team")
    confirm(page, "Go")
    expect(page.get_by_text("fissile deploy hello.py -n team")).to_be_visible()
    assert inaccessible(page) == []

    node.function("quiet", "def main(): return 'nothing here', 404", namespace="team")
    node.function("flaky", ECHO, namespace="team")
    node.function("broken", "import no_such_module", namespace="team", wait=False)
    for path, body in [("/quiet", None), ("/flaky", "bad"), *[("/flaky", "good")] * 3]:
        node.call(path, body=body)
    attention = region(page, "Needs attention").get_by_role("listitem")
    expect(attention).to_have_text([re.compile("Failing.*no_such_module"), re.compile("Degraded.*1 of 4 calls")])
    cells = row(page, "Functions", "flaky").get_by_role("cell")
    assert [cells.nth(at).inner_text() for at in (3, 4)] == ["4", "1"]
    assert int(cells.last.inner_text()) >= 1
    names = page.get_by_role("table").get_by_role("link")
    expect(names).to_have_text(["broken", "flaky", "quiet"])
    button(page, "Calls").click()
    expect(names).to_have_text(["flaky", "quiet", "broken"])
    button(page, "Calls").click()
    page.keyboard.press("/")
    page.keyboard.type("k")
    expect(names).to_have_text(["broken", "flaky"])
    page.reload()
    expect(names).to_have_text(["broken", "flaky"])
    expect(page.get_by_label("Search functions")).to_have_value("k")
    assert inaccessible(page) == []

    names.first.click()
    expect(page.locator(".notice.error pre")).to_contain_text("import no_such_module")
    go(page, "/functions/flaky")
    for period in ("Hour", "Day", "Week"):
        button(page, period).click()
        expect(region(page, "Calls")).to_contain_text(f"in the last {period.lower()}")
        expect(page.get_by_role("img", name="4 calls, of which 1 had errors").locator("canvas")).to_be_visible()
    expect(region(page, "Routes")).to_contain_text(f"{node.url}/flaky")
    expect(region(page, "Workers")).to_contain_text("Running")
    assert inaccessible(page) == []
    page.get_by_role("link", name="Code").click()
    expect(page.locator(".source-code")).to_contain_text("def main():")
    page.get_by_role("button", name="Namespace").click()
    page.get_by_role("dialog").get_by_role("link", name="default").click()
    expect(page).to_have_url(re.compile("/n/default$"))


def test_a_failed_build_shows_its_log(node, page, tmp_path):
    (tmp_path / "main.py").write_text("def main(): return ''")
    (tmp_path / "requirements.txt").write_text("<b>not a requirement</b>\n")
    assert node.cli("deploy", tmp_path, "--name", "unbuilt", check=False).returncode
    go(page, "/functions/unbuilt/code")
    expect(heading(page)).to_contain_text("Failing")
    expect(page.locator(".notice.error pre")).to_contain_text("error: Unexpected '<'")
    page.get_by_label("File").select_option("requirements.txt")
    expect(page.locator(".source-code")).to_contain_text("<b>not a requirement</b>")


def test_a_test_request_shows_markup_as_text_and_is_copied_as_curl(node, echo, page):
    echo("markup")
    node.call("/markup", body="another call")
    scenarios.send_markup(page, "markup")

    def run_the_copy(name):
        button(page, name).click()
        command = page.evaluate("navigator.clipboard.readText()")
        variables = node.variables | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "no_proxy": "*"}
        return subprocess.run(command, shell=True, env=variables, capture_output=True, text=True, timeout=60).stdout

    expected = f"POST|a b'c|Ada|{MARKUP}||{PASSWORD}"
    assert run_the_copy("Copy as curl") == expected
    node.api.delete(HTTP_TRIGGER, "default", "markup")
    assert run_the_copy("Copy the command") == expected
    page.get_by_label("Headers").fill("no colon")
    button(page, "Send").click()
    expect(page.get_by_role("alert")).to_contain_text("'no colon' is not a header")


def test_a_failed_call_is_mended_and_retried_and_the_edit_rolled_back(node, echo, page):
    echo("mend")
    scenarios.fail_mend_and_retry(page, "mend", node.call)
    scenarios.roll_back(page, "mend", node.call)
    button(page, "End the rollback").click()
    confirm(page, "End the rollback")
    wait_for(lambda: "mended" in node.call("/mend").text)


def test_settings_are_checked_and_only_what_changed_is_written(node, echo, page):
    echo("tuned", functionTimeout=7)
    node.api.patch(FUNCTION, "default", "tuned", {"metadata": {"annotations": {manifests.SPEC_UID: "a-folder"}}})
    go(page, "/functions/tuned/settings")
    expect(heading(page)).to_contain_text("From a spec folder")
    expect(region(page, "Variables")).to_contain_text("From Secret login, key password")
    page.get_by_label("Memory").fill("plenty")
    button(page, "Save").click()
    expect(page.get_by_role("dialog")).to_contain_text("The next fissile spec apply undoes this change")
    confirm(page, "Save anyway")
    expect(page.get_by_role("alert")).to_contain_text("memory takes MiB such as 512")

    node.api.patch(FUNCTION, "default", "tuned", {"spec": {"requestsPerPod": 9}})  # someone else's edit
    for label, text in {"Memory": "1G", "Timeout": "2m", "Fewest workers": "1", "Most workers": "3"}.items():
        page.get_by_label(label).fill(text)
    button(page, "Remove SELF").click()
    button(page, "Save").click()
    confirm(page, "Save anyway")
    spec = node.read(FUNCTION, "tuned").spec
    assert (spec.resources["limits"]["memory"], spec.call_seconds) == ("1024Mi", 120)
    assert (spec.min_workers, spec.max_workers, spec.slots) == (1, 3, 9)
    assert [one.name for one in spec.env] == ["PASSWORD"]


def test_an_alias_is_moved_and_rolled_back_and_a_canary_is_shown(node, page):
    for code in ("one", "two"):
        node.function("shop", f"def main(): return {code!r}")
        releases.publish(node.api, "default", "shop")
    node.apply(FUNCTION_ALIAS.manifest("default", "shop.prod", spec={"functionName": "shop", "version": "shop-v1"}))
    node.apply(HTTP_TRIGGER.manifest("default", "prod", spec=manifests.route("shop:prod", "/prod")))
    wait_for(lambda: node.call("/prod").text == "one")
    go(page, "/functions/shop/versions")
    expect(row(page, "Versions", "shop-v2")).to_contain_text("Code")
    button(page, "Move prod").click()
    page.get_by_label("Send every call of it to").select_option("shop-v2")
    confirm(page, "Move")
    wait_for(lambda: node.call("/prod").text == "two")
    button(page, "Roll back prod").click()
    confirm(page, "Roll back")
    wait_for(lambda: node.call("/prod").text == "one")
    node.cli("canary", "create", "--name", "next", "--function", "shop", "--alias", "prod", "--version", "v2")
    expect(region(page, "Canary next").get_by_role("progressbar")).to_have_attribute("value", "20")
    expect(row(page, "Aliases", "prod")).to_contain_text("shop-v2 20%")


def test_invocations_are_paged_cancelled_and_retried_together(node, echo, page):
    once = {"invocation": {"retry": {"maxAttempts": 1}}}
    echo("many", **once), echo("other", **once)
    for path in ["/other", *["/many"] * 53]:
        node.call(path, body="bad", headers=ASYNC)
    router = RouterApi(node.api, "default")

    def dead_letters():
        counts = (one for one in router.counts() if (one.kind, one.state) == ("async", "failed"))
        return {one.function: one.calls for one in counts if one.function in ("many", "other")}

    wait_for(lambda: dead_letters() == {"many": 53, "other": 1})
    go(page, "/invocations?state=failed")
    page.get_by_label("Function").select_option("many")
    expect(row(page, "Invocations", "many")).to_have_count(50)
    button(page, "Older").click()
    page.reload()
    expect(row(page, "Invocations", "Failed")).to_have_count(3)
    mended = [{"name": "MODE", "value": "mended"}, {"name": "SELF", "value": "many"}]
    node.api.patch(FUNCTION, "default", "many", {"spec": {"env": mended}})
    wait_for(lambda: "mended" in node.call("/many").text)
    button(page, "Retry all that failed").click()
    confirm(page, "Retry all that failed")
    expect(page.get_by_role("alert")).to_have_text("Queued 53 calls again")
    wait_for(lambda: dead_letters() == {"other": 1})

    def open_call(body):
        go(page, f"/invocations/{node.call('/many', body=body, headers=ASYNC).json()['invocationId'][-32:]}")

    open_call("spawn")
    parent = page.url
    row(page, "Calls that it spawned", "function/many").get_by_role("link").first.click()
    expect(region(page, "Input").locator("pre")).to_have_text("child")
    page.get_by_role("link", name=parent[-32:]).click()
    expect(page).to_have_url(parent)
    open_call("slow")
    expect(region(page, "Attempts")).to_contain_text("Running")
    button(page, "Cancel the call").click()
    confirm(page, "Cancel the call")
    expect(heading(page)).to_contain_text("Cancelled")


def test_the_log_is_live_until_paused_and_leads_to_a_call(node, echo, page):
    echo("talker")
    go(page, "/logs?function=talker")
    expect(page.get_by_text("Nothing has been printed yet")).to_be_visible()
    lines = page.get_by_role("log").get_by_role("listitem")
    for body in (MARKUP, "bad one"):
        node.call("/talker", body=body)
    expected = [re.escape(f"got {MARKUP} ***"), "got bad one", r"ValueError: cannot take bad one \(\d+ lines\)"]
    expect(lines).to_have_text(list(map(re.compile, expected)))
    assert "Traceback" not in lines.last.inner_text()
    lines.last.locator("summary").click()
    assert "Traceback" in lines.last.inner_text()

    button(page, "Pause").click()
    with page.expect_response("**/session?"):  # any poll that was under way has ended by then
        pass
    node.call("/talker", body="while paused")
    wait_for(lambda: "while paused" in node.logs("talker"))
    with page.expect_response("**/session?"):
        pass
    expect(lines).to_have_count(3, timeout=1)
    button(page, "Resume").click()
    expect(lines).to_have_count(4)
    page.get_by_label("Search the log").fill(PASSWORD[:8])
    expect(page.get_by_text("No line matches")).to_be_visible()
    page.get_by_label("Search the log").fill("GOT BAD")
    expect(lines.locator("mark")).to_have_text(["got bad"])
    assert inaccessible(page) == []
    lines.get_by_role("link").click()
    expect(lines).to_have_count(2)
    row(page, "In the history", "cannot take bad one").get_by_role("link").first.click()
    expect(heading(page)).to_contain_text("Synchronous call of talker")


def test_a_timer_is_run_and_a_key_made_and_revoked(node, echo, page):
    echo("guarded")
    node.api.patch(HTTP_TRIGGER, "default", "guarded", {"spec": {"auth": {"type": "apikey"}, "rateLimit": "99/s"}})
    timer = {"cron": "@every 30h", "functionref": manifests.function_ref("guarded")}
    node.apply(TIME_TRIGGER.manifest("default", "nightly", spec=timer))
    scenarios.create_and_revoke_a_key(
        page, "guarded", lambda key: node.call("/guarded", headers={"X-API-Key": key}).status
    )
    expect(row(page, "Routes", "guarded")).to_contain_text("Limit 99/s")
    expect(row(page, "Timers", "nightly")).to_contain_text("Neverin 29 h")
    button(page, "Run now: nightly").click()
    expect(page.get_by_role("dialog")).to_contain_text("got nothing ***")
    assert inaccessible(page) == []
    button(page, "Close").click()
    expect(row(page, "Timers", "nightly")).to_contain_text("Succeeded")
    row(page, "Timers", "nightly").get_by_role("link").first.click()
    expect(row(page, "Invocations", "timer/nightly")).to_have_count(1)


def test_it_works_by_keyboard_in_the_dark_at_a_phones_width(node, echo, browser, console):
    echo("keys")
    with signed_in(browser, console, viewport=PHONE, color_scheme="dark") as page:

        def press(name):
            for _ in range(80):
                page.keyboard.press("Tab")
                if page.evaluate("document.activeElement.textContent") == name:
                    return page.keyboard.press("Enter")
            pytest.fail(f"the tab key does not reach {name}")

        def check():
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
            assert inaccessible(page) == []

        expect(page.get_by_role("table")).to_contain_text("keys")
        check()
        press("keys")
        expect(region(page, "Workers")).to_be_visible()
        check()
        press("Test")
        expect(button(page, "Send")).to_be_visible()
        press("Send")
        expect(page.get_by_role("log")).to_contain_text("got nothing")
        check()
        press("Platform")
        expect(row(page, "Checks", "OK")).to_have_count(4)
        expect(region(page, "Memory budget")).to_contain_text(re.compile(r"Workers take [\d.]+ [MG]iB of"))
        expect(region(page, "Pools")).to_contain_text("builtin:python")
        check()
        press("Namespace default")
        page.keyboard.press("Escape")
        expect(page.get_by_role("button", name="Namespace")).to_be_focused()
        ground = "getComputedStyle(document.body).backgroundColor"
        dark = page.evaluate(ground)
        page.get_by_label("Theme").select_option("light")
        page.reload()
        assert (dark, page.evaluate(ground)) == ("rgb(15, 17, 21)", "rgb(247, 248, 250)")


def test_it_recovers_from_a_restart_of_the_node_and_of_itself(start_node, browser):
    node = start_node()
    node.function("before", "def main(): return ''")
    with Console(node.variables) as console, signed_in(browser, console) as page:
        names = page.get_by_role("table").get_by_role("link")
        expect(names).to_have_text(["before"])
        node.stop()
        expect(page.get_by_role("alert")).to_contain_text(re.compile("Connection lost.*is not running"))
        expect(names).to_have_text(["before"])
        assert inaccessible(page) == []
        node.start()  # on other ports
        node.function("later", "def main(): return ''")
        expect(names).to_have_text(["before", "later"])
        expect(page.get_by_role("alert")).to_have_count(0)

        console.stop()
        expect(page.get_by_role("alert")).to_contain_text("The console does not answer")
        with Console(node.variables, "--port", str(console.port)) as again:
            expect(heading(page)).to_have_text("Signed out")
            assert inaccessible(page) == []
            (other := page.context.new_page()).goto(again.link)
            expect(heading(other)).to_have_text("Overview")
            page.bring_to_front()
            expect(names).to_have_text(["before", "later"])


def test_a_functions_page_on_the_same_host_cannot_use_the_console(node, console, page):
    node.function("nosy", "from flask import request\ndef main(): return request.headers.get('Cookie', '')")
    other = page.context.new_page()
    cookie = other.goto(f"{node.url}/nosy").text()
    assert cookie.startswith("fissile-console-"), "browsers send a cookie to every port"
    assert other.evaluate("localStorage.length") == 0
    stolen = page.request.get("/api/default/overview", headers={"Cookie": cookie})
    assert (stolen.status, stolen.json()["cause"]) == (401, "signed-out")
    page.bring_to_front()
