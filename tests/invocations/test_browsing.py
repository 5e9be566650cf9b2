"""What the history tells of a call, and what a viewer may read of it, on the embedded node."""

import base64
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from fissile.auth.keys import Keyring, PurposeKeys
from fissile.client import manifests
from fissile.client import router as router_client
from fissile.client.api import read_key
from fissile.client.invocations import Refused, RouterApi, invocation_path
from fissile.client.router import call_function, find_install
from fissile.kube.errors import Forbidden
from fissile.model.invoking import API_PREFIX, INSTALL_KEY_SECRET, VIEWER_KEY_SECRET
from fissile.model.kinds import TIME_TRIGGER
from fissile.model.resources.delivery import RETRIES_ANNOTATION
from fissile.model.schema.fields import Json
from fissile.protocol.invocations import MAX_LISTED, Description, Input
from tests.invocations.jobs import ASYNC, Jobs, held, job
from tests.support.site import Site

LATER = {"X-Fissile-Delay": "1h"}
ONCE = {"retry": {"maxAttempts": 1}}


@pytest.fixture(scope="module")
def jobs(node):
    with Site(node.api, [node.url], namespace="browsed") as site:
        yield Jobs(site, site.environment(poolsize=2))


@pytest.fixture(scope="module")
def name(jobs):
    return jobs.deploy(requestsPerPod=8, concurrency=1, invocation=ONCE)


def children(jobs, parent):
    found = list(jobs.api.invocations(100, parent=parent))
    assert {one.parent for one in found} <= {parent}
    return {one.invocation_id for one in found}


def test_siblings_that_share_a_worker_and_a_request_id_have_each_their_own_children(jobs, name):
    with jobs.site.gate() as gate:
        sibling = held(gate, "return sdk.spawn(me).id")
        root = jobs.accept(name, job("return [sdk.spawn(me, sibling).id for _ in range(3)]", sibling=sibling))
        gate.wait_for(3)
        siblings = root.value()
        running = jobs.describe(siblings[0])
        assert (running.state, running.started_at >= running.created_at) == ("running", True)
        gate.let_through()
        for one in siblings:
            with jobs.api.open("GET", f"{invocation_path(one)}/result", wait=30) as reply:
                assert children(jobs, one) == {reply.read().decode()}
    assert children(jobs, root.id) == set(siblings)
    assert (root.describe().parent, root.describe().started_at) == ("", None)
    assert len(jobs.history(name, log_id=root.describe().log_id)) == 7


def test_a_failed_synchronous_call_is_a_parent_and_one_that_succeeded_is_none(jobs, name):
    inner = job("raise ValueError(sdk.spawn(me).id)")
    chosen = {"X-Fission-Request-Id": "order/7"}
    assert jobs.post(name, job("sdk.call(me, inner)", inner=inner), chosen).status_code == 500
    outer, failed = jobs.history(name, kind="sync")[:2]
    assert (outer.parent, children(jobs, outer.invocation_id)) == ("", {failed.invocation_id})
    assert children(jobs, failed.invocation_id) == {failed.error.removeprefix("ValueError: ")}
    assert len(jobs.history(name, log_id=outer.log_id)) == 3
    assert jobs.describe(jobs.run(name, "return sdk.spawn(me).id")).parent == ""


def test_a_destination_is_the_child_of_its_call(jobs, name):
    call = jobs.accept(jobs.deploy(invocation={"onSuccess": {"function": manifests.function_ref(name)}}))
    (destination,) = jobs.site.until(lambda: children(jobs, call.id))
    assert json.loads(jobs.api.input(destination).body)["requestContext"]["invocationId"] == call.id


def test_a_timers_run_has_the_children_and_the_log_lines_of_all_its_attempts(jobs, name):
    code = f"import fissile_sdk\n\ndef main():\n    fissile_sdk.spawn({name!r})\n    raise KeyError\n"
    ticks = jobs.deploy(code, route=False)
    timer = {"cron": "@every 2s", "functionref": manifests.function_ref(ticks)}
    jobs.site.create(TIME_TRIGGER, ticks, {"annotations": {RETRIES_ANNOTATION: "1"}}, spec=timer)
    run = jobs.site.until(lambda: [one for one in jobs.history(ticks) if one.attempts == 2])[0]
    jobs.site.api.delete(TIME_TRIGGER, jobs.site.namespace, ticks)
    assert len(children(jobs, run.invocation_id)) == 2
    for attempt in run.history:
        assert jobs.history(ticks, log_id=attempt.request_id) == [run]


@pytest.mark.parametrize("size", [0, 5000, 300_000])
def test_an_input_is_shown_without_secrets_and_its_start_outlasts_the_call(jobs, name, size):
    body, url = os.urandom(size), f"{jobs.url}/{name}?a=1&access_%74oken=hush&sig=hush&b"
    headers = {"Content-Type": "image/png", "Cookie": "hush", "X-Api-Token": "hush", "Referer": "/x?key=hush&c=2"}
    waiting, done = (
        jobs.site.http.post(url, content=body, headers=ASYNC | headers | more).json()["invocationId"]
        for more in (LATER, {})
    )
    shown = jobs.api.input(waiting)
    assert (shown.query, shown.body, shown.size) == ("a=1&access_%74oken=***&sig=***&b", body[:65536], size)
    assert (shown.headers["Referer"], "hush" in str(shown.headers)) == ("/x?key=***&c=2", False)
    jobs.api.ask(Description, "DELETE", invocation_path(waiting))
    jobs.site.until(lambda: jobs.describe(done).state == "succeeded")
    for one in (waiting, done):
        assert jobs.api.input(one) == Input(
            query="", headers={"Content-Type": "image/png"}, body=body[:4096], size=size
        )
        with pytest.raises(Refused, match="can be retried"):
            jobs.api.ask(Json, "POST", f"{invocation_path(one)}/retry")


def test_the_cli_shows_a_calls_input_and_parent(jobs, name, node):
    call = jobs.accept(name, job("return sdk.spawn(me, {'order': 7}).id"))
    get = ("invocation", "get", call.value(), "--namespace", jobs.site.namespace)
    shown = node.cli(*get).stdout
    assert (f"Parent:     {call.id}" in shown, '"order"' in shown.partition("Input:")[2]) == (True, True)
    assert json.loads(base64.b64decode(json.loads(node.cli(*get, "-o", "json").stdout)["input"]["body"])) == {
        "order": 7
    }


def test_every_dead_letter_is_retried_once_though_it_fails_again(jobs, name, node):
    failing = jobs.deploy("def main():\n    return '', 400\n", requestsPerPod=16)
    other, count = jobs.accept(name, job("return '', 400")), MAX_LISTED + 5

    def dead():
        counts = [(one.state, one.calls) for one in jobs.api.counts() if one.function == failing]
        return counts == [("failed", count)]

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: jobs.accept(failing), range(count)))
    jobs.site.until(dead)
    retry = ("invocation", "retry", "--all", "--namespace", jobs.site.namespace, "--function", failing)
    done = node.cli(*retry, "--since", "1h")
    assert f"Queued {count} again" in done.stdout + done.stderr
    jobs.site.until(dead)
    calls = list(jobs.api.invocations(2 * count, function=failing))
    assert ({len(one.history) for one in calls}, len(other.describe().history)) == ({2}, 1)
    assert jobs.api.retry_all(function=failing, since=calls[0].finished_at + 1) == 0


@pytest.mark.parametrize(
    ("ask", "said"),
    [
        (lambda api: api.statistics(0, step=90), "multiple of 60"),
        (lambda api: api.page(1, parent="mother"), "not an invocation's id"),
        (lambda api: api.page(1, parent="a" * 32, timer="t"), "only one of"),
        (lambda api: api.retry_all(timer="t"), "not by `timer`"),
        (lambda api: api.input("a" * 32), "no such invocation"),
    ],
)
def test_a_bad_question_is_refused(jobs, ask, said):
    with pytest.raises(Refused, match=said):
        ask(jobs.api)


class TestViewer:
    @pytest.fixture
    def key(self, jobs):
        install = read_key(jobs.site.api, find_install(jobs.site.api).namespace, INSTALL_KEY_SECRET)
        return PurposeKeys("invoke", install).for_viewers(jobs.site.namespace)

    @pytest.fixture
    def viewer(self, jobs, key, monkeypatch):
        """A node has no RBAC, so this is what the viewer's Role lets a client read."""
        monkeypatch.setattr(router_client, "read_key", lambda _api, _, name: key if name == VIEWER_KEY_SECRET else None)
        return RouterApi(jobs.site.api, jobs.site.namespace)

    def test_it_reads_the_history_and_nothing_else(self, jobs, name, viewer):
        call = jobs.accept(name, job("return 'hush', 400"))
        call.result()
        path = invocation_path(call.id)
        assert viewer.page(1, function=name, state="failed").invocations == [call.describe()]
        assert viewer.ask(Description, "GET", path) == call.describe()
        assert viewer.counts() and viewer.statistics(0, name, step=60)
        for request in (
            *(f"GET {path}/input", f"GET {path}/result", f"DELETE {path}", f"POST {path}/retry"),
            *("POST /v1/invocations/retry", "POST /v1/skipped", f"GET /v1/call/{name}", "GET /v1/state/k"),
            *(f"POST /v1/versions/{name}/named", "GET /v1/async/dlq/list", "GET /v1/async/dlq/show"),
            *("POST /v1/async/dlq/redrive", "POST /v1/async/dlq/purge", "PUT /v1/state/k"),
        ):
            with pytest.raises(Refused, match="A viewer may only read") as refused:
                viewer.ask(Json, *request.split(), function=name)
            assert refused.value.status == 403
        with pytest.raises(Forbidden, match="'fissile-key-invoke' in namespace"):
            call_function(jobs.site.api, jobs.site.namespace, name)

    def test_its_key_signs_no_call_and_nothing_in_another_namespace(self, jobs, name, key, monkeypatch):
        def status(keys: Keyring, target):
            monkeypatch.setattr(router_client, "read_key", lambda *_: keys)
            with router_client.SignedClient(jobs.site.api, space).open("GET", target, b"", None, 30) as reply:
                return reply.status

        space, counts = jobs.site.namespace, f"{API_PREFIX}/v1/counts?namespace="
        assert status(key, counts + space) == 200
        targets = counts, counts + "default", f"/fission-function/{space}/{name}"
        assert {status(key, target) for target in targets} == {status(Keyring(bytes(32)), counts + space)} != {200}
