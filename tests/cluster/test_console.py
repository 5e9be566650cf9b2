"""The console in Chromium against `dev`, with only a tenant's deployer's token, and then only a viewer's."""

import os
import re
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect
from pulumi.automation import CommandError

from fissile.client.api import Api
from fissile.client.invocations import RouterApi
from fissile.client.router import router_client
from fissile.client.target import cluster_target
from fissile.kube.errors import NotFound
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER, SECRET
from tests.cluster.installed import OTHER_TENANT, VIEWER
from tests.console import scenarios
from tests.console.scenarios import ASYNC, ECHO, MARKUP, PASSWORD, button, confirm, go, heading, region, row
from tests.support.console import Console, chromium, inaccessible, signed_in

PROJECT = Path(__file__).parent / "projects" / "owned"


@pytest.fixture(scope="module")
def kubeconfigs(dev, tmp_path_factory):
    folder = tmp_path_factory.mktemp("users")
    dev.api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": dev.tenant, "name": VIEWER}})
    yield {name: dev.cluster.kubeconfig_for(dev.tenant, name, folder / name) for name in ("fissile-deployer", VIEWER)}
    dev.cluster.kubectl("delete", "serviceaccount", VIEWER, f"--namespace={dev.tenant}")


@contextmanager
def console_of(kubeconfig):
    variables = os.environ | {"KUBECONFIG": str(kubeconfig), "FISSILE_HOME": str(kubeconfig.with_name("no-node"))}
    with Console(variables) as console, chromium() as browser, signed_in(browser, console) as page:
        yield page
        assert inaccessible(page) == []


@pytest.fixture(scope="module")
def call(dev):
    dev.api.apply(SECRET.manifest(dev.tenant, "login", stringData={"password": PASSWORD}))
    dev.deploy("echo", ECHO, dev.tenant, **scenarios.spec_of("echo", "login"))
    dev.answer("/echo")
    return lambda path, method="GET", body=None, **options: dev.call(path, method, content=body, **options)


def test_a_viewer_sees_why_a_call_failed_and_can_change_nothing(dev, call, kubeconfigs):
    failed = call("/echo", "POST", f"bad {MARKUP}", headers=ASYNC).json()["invocationId"][-32:]
    with console_of(kubeconfigs[VIEWER]) as page:
        expect(page.get_by_text("Read only")).to_be_visible()
        dev.fissile("invocation", "result", failed, "-n", dev.tenant, check=False)  # until it is given up
        expect(region(page, "Needs attention")).to_contain_text(re.compile(r"\d async call"))
        with Api(cluster_target(kubeconfigs[VIEWER].read_text())) as api:
            (counted,) = RouterApi(api, dev.tenant).statistics(time.time() - 3000, "echo")
        assert counted.errors >= 2
        expect(row(page, "Functions", "echo").get_by_role("cell").nth(4)).to_have_text(str(counted.errors))
        go(page, f"/invocations/{failed}")
        expect(page.locator(".notice.error pre")).to_contain_text(f"ValueError: cannot take bad {MARKUP}")
        expect(page.get_by_text("Its input and result are not shown")).to_be_visible()
        expect(region(page, "Logs")).to_contain_text(f"got bad {MARKUP}")
        expect(page.locator("main").get_by_role("button")).to_have_count(0)
        for screen, text in {
            "/functions/echo/test": "You do not have permission to call functions",
            "/functions/echo/settings": "You do not have permission to change these",
            "/functions/echo/versions": "Serving",
            "/functions/echo/code": "def main():",
            "/triggers": "There is no API key",
            "/platform": "No permission",
        }.items():
            go(page, screen)
            expect(page.locator("main")).to_contain_text(text)
            expect(page.locator("main").get_by_role("button")).to_have_count(0)
        writes = {
            "send": {"name": "echo"},
            "edit": {"name": "echo", "values": {"timeout": "9"}},
            "roll-back": {"name": "echo", "to": None},
            "retry": {"id": failed},
            "retry-all": {},
            "cancel": {"id": failed},
            "create-key": {"name": "mine", "routes": ["echo"]},
            "revoke-key": {"name": "any"},
        }
        assert {name: scenarios.ask(page, name, given)[0] for name, given in writes.items()} == dict.fromkeys(
            writes, 403
        )
        page.goto(f"/n/{OTHER_TENANT}")
        expect(page.get_by_text("You do not have permission to see this")).to_be_visible()

    with (
        Api(cluster_target(kubeconfigs[VIEWER].read_text())) as api,
        pytest.raises(NotFound, match="open to deployers"),
    ):
        router_client(api).open("POST", "/echo").__enter__()


def test_a_deployer_calls_mends_retries_rolls_back_and_makes_keys(dev, call, kubeconfigs):
    with console_of(kubeconfigs["fissile-deployer"]) as page:
        row(page, "Functions", "echo").get_by_role("link").click()
        expect(region(page, "Workers")).to_contain_text("Running")
        scenarios.send_markup(page, "echo")
        scenarios.fail_mend_and_retry(page, "echo", call)
        scenarios.roll_back(page, "echo", call)
        go(page, "/logs?function=echo")
        call("/echo", "POST", "just now")
        expect(page.get_by_role("log")).to_contain_text("got just now ***")
        dev.api.patch(HTTP_TRIGGER.path(dev.tenant, "echo"), {"spec": {"auth": {"type": "apikey"}}})
        scenarios.create_and_revoke_a_key(
            page, "echo", lambda key: call("/echo", headers={"X-API-Key": key}).status_code
        )
        go(page, "/platform")
        expect(row(page, "Checks", "OK")).to_have_count(4)
        expect(region(page, "Memory budget")).to_contain_text("of 16 GiB")
        expect(row(page, "Pools", "python")).to_contain_text("Ready")


@pytest.mark.long
def test_pulumis_function_says_so_and_warns_before_an_edit(dev, kubeconfigs, pulumi_stack):
    stack = pulumi_stack("team", PROJECT, env={"KUBECONFIG": os.fspath(kubeconfigs["fissile-deployer"])})
    stack.up()
    with console_of(kubeconfigs["fissile-deployer"]) as page:
        go(page, "/functions/owned/settings")
        expect(heading(page)).to_contain_text("Managed by Pulumi")
        page.get_by_label("Timeout").fill("30")
        button(page, "Save").click()
        expect(page.get_by_role("dialog")).to_contain_text("Pulumi owns this function")
        confirm(page, "Save anyway")
        assert dev.api.get(FUNCTION.path(dev.tenant, "owned"))["spec"]["functionTimeout"] == 30
        page.reload()
        expect(heading(page)).to_contain_text("Managed by Pulumi")
    with pytest.raises(CommandError, match='conflict with "fissile"'):
        stack.up(refresh=True)
    stack.workspace.env_vars["PULUMI_K8S_ENABLE_PATCH_FORCE"] = "true"
    stack.up(refresh=True)
    assert dev.api.get(FUNCTION.path(dev.tenant, "owned"))["spec"]["functionTimeout"] == 20
    stack.destroy()
