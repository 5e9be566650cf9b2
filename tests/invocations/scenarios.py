"""What async calls, the SDK and history promise on every target. A subclass supplies `site`, `neighbour` and `env`."""

import base64
import hashlib
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fissile.client import manifests
from fissile.client.invocations import Refused, invocation_path
from fissile.model.kinds import FUNCTION, TIME_TRIGGER
from fissile.model.resources.delivery import MODE_ANNOTATION
from fissile.model.schema.fields import Json
from tests.invocations.jobs import ASYNC, QUICK, RUNNER, Jobs, held, job

SQUARE = "from flask import request\n\ndef main():\n    return 1 // (request.json - 13) * 0 + request.json ** 2\n"


class Base:
    @pytest.fixture
    def jobs(self, site, env):
        return Jobs(site, env)


class Delivery(Base):
    def test_the_function_gets_the_whole_request_and_the_caller_the_whole_response(self, jobs):
        name = jobs.deploy(route={"invocationMode": "async"})
        sent = {"Authorization": "Bearer hush", "Cookie": "a=hush", "X-Own": "kept"}
        forged = {"X-Fission-Invocation-Depth": "9", "X-Fissile-Cancellable": "1"}
        for body in (b"small", os.urandom(3_000_000)):
            reply = jobs.site.http.put(f"{jobs.url}/{name}/a%2Fb/c?x=1&y=%20", content=body, headers=sent | forged)
            assert (reply.status_code, reply.json()["invocationId"]) == (202, reply.headers["X-Fission-Invocation-Id"])
            seen = jobs.site.until(lambda reply=reply: _result(jobs, reply)).json()
            assert (seen["method"], seen["path"], seen["query"]) == ("PUT", "/a/b/c", "x=1&y=%20")
            assert seen["sha256"] == hashlib.sha256(body).hexdigest()
            ours = {"id": reply.json()["invocationId"], "attempt": "1", "depth": "0"}
            wanted = {key.lower(): value for key, value in sent.items()}
            wanted |= {f"x-fission-invocation-{key}": value for key, value in ours.items()}
            assert seen["headers"].items() >= wanted.items()
        large = jobs.accept(name, job("return 'x' * 2_000_000, 201, {'X-Made': 'here'}")).result()
        assert (large.status_code, large.headers["X-Made"], large.text) == (201, "here", "x" * 2_000_000)
        assert jobs.accept(name, job("return None")).result().status_code == 204

    def test_a_failure_is_retried_then_kept_with_its_traceback_and_can_be_sent_again(self, jobs):
        hears = jobs.deploy(route=False)
        to_hears = {"function": manifests.function_ref(hears)}
        policy = {"retry": {"maxAttempts": 3, **QUICK}, "onSuccess": to_hears, "onFailure": to_hears}
        name = jobs.deploy(invocation=policy)
        sent = job("if sdk.state.increment('tries') < 5:\n    raise KeyError('not yet')\nreturn {'attempt': attempt}")
        call = jobs.accept(name, sent, {"Authorization": "Bearer hush", "X-Api-Token": "hush"})
        assert (call.result().status_code, call.status()["state"], call.status()["attempts"]) == (500, "failed", 3)
        assert "not yet" not in call.result().text + json.dumps(call.status()) + str(call.result().headers)
        found = call.describe()
        assert (found.reason, found.error) == ("retries exhausted", "KeyError: 'not yet'")
        assert all("in job" in one.traceback and one.revision.startswith(name) for one in found.history)

        (letter,) = jobs.api.ask(Json, "GET", "/v1/async/dlq/list", function=name)["messages"]
        shown = jobs.api.ask(Json, "GET", "/v1/async/dlq/show", id=letter["id"])
        assert json.loads(base64.b64decode(shown["envelope"]["body"])) == sent
        assert "hush" not in json.dumps(shown)
        assert jobs.api.ask(Json, "POST", "/v1/async/dlq/redrive", {"ids": [call.id]}) == {"count": 1}
        assert call.value() == {"attempt": 2}

        def told():
            ids = [one.invocation_id for one in jobs.history(hears, state="succeeded")]
            results = [jobs.api.ask(Json, "GET", f"{invocation_path(one)}/result")["value"] for one in ids]
            return len(results) == 2 and sorted(results, key=lambda one: one["requestContext"]["condition"])

        failure, success = jobs.site.until(told)
        assert (failure["requestContext"]["condition"], failure["requestContext"]["attempts"]) == (
            "RetriesExhausted",
            3,
        )
        assert json.loads(base64.b64decode(success["responsePayload"])) == {"attempt": 2}

    def test_cancelling_stops_the_code_and_a_delayed_call_never_starts(self, jobs):
        name = jobs.deploy()
        later = jobs.accept(name, job("sdk.state.set('ran', 1)"), {"X-Fissile-Delay": "1h"})
        assert later.status()["nextAttemptAt"] == pytest.approx(time.time() + 3600, abs=120)
        with jobs.site.gate() as gate:
            running = jobs.accept(name, held(gate))
            gate.wait_for(1)
            assert [one.cancel().json()["state"] for one in (later, running)] == ["cancelled"] * 2
            jobs.site.until(lambda: not gate.holding(), "the code to stop")
        assert (running.result().status_code, running.cancel().status_code) == (410, 200)
        assert jobs.run(name, "return sdk.state.keys()") == []


class Queueing(Base):
    def test_a_dedup_key_is_the_functions_own_and_opens_nothing_to_a_stranger(self, jobs):
        one, other = jobs.deploy(), jobs.deploy()
        keyed, count = {"X-Fission-Dedup-Key": "order-1", "Cookie": "me"}, job("return sdk.state.increment('n')")
        with ThreadPoolExecutor(8) as threads:
            calls = list(threads.map(lambda _: jobs.accept(one, count, keyed), range(8)))
        assert ({call.id for call in calls}, {call.value() for call in calls}) == ({calls[0].id}, {1})
        assert jobs.accept(one, count, keyed).id == calls[0].id != jobs.accept(other, count, keyed).id
        assert "Location" not in jobs.accept(one, count, keyed | {"Cookie": "stranger"}).reply.headers

    def test_a_location_opens_only_its_own_call(self, jobs):
        name = jobs.deploy()
        first, second = jobs.accept(name), jobs.accept(name)
        mixed = first.url[:-64] + second.url[-64:-32] + first.url[-32:]
        for url in (mixed, first.url[:-32] + "0" * 32, first.url.replace(f"/{name}/", f"/{name}/other/")):
            assert [jobs.site.http.request(method, url).status_code for method in ("GET", "DELETE")] == [404, 404]
        assert first.status(wait=30)["state"] == "succeeded"

    def test_retry_after_is_obeyed_and_a_client_error_is_final(self, jobs):
        name = jobs.deploy(invocation={"retry": QUICK})
        later = jobs.accept(name, job("return 'busy', 503, {'Retry-After': '900'}"))
        jobs.site.until(lambda: later.describe().history)
        assert later.status()["nextAttemptAt"] > time.time() + 800
        refused = jobs.accept(name, job("return 'no such order', 404"))
        assert (refused.result().text, refused.describe().reason, refused.status()["attempts"]) == (
            "no such order",
            "http_4xx",
            1,
        )

    def test_a_backlog_uses_no_attempts_and_leaves_room_for_a_synchronous_call(self, jobs):
        name = jobs.deploy(concurrency=1, requestsPerPod=3, invocation={"retry": {"maxAttempts": 1}})
        with jobs.site.gate() as gate:
            calls = [jobs.accept(name, held(gate)) for _ in range(12)]
            gate.wait_for(2)
            assert jobs.run(name, "return 'at once'") == "at once"
            assert len(gate.holding()) == 2
            jobs.site.until(lambda: not gate.let_through() and len(jobs.history(name, state="succeeded")) == 12)
        assert [(call.value(), call.status()["attempts"]) for call in calls] == [("let go", 1)] * 12

    def test_a_worker_that_dies_costs_one_attempt(self, jobs):
        call = jobs.accept(jobs.deploy(invocation={"retry": QUICK}), job("return attempt > 1 or os._exit(3)"))
        assert call.value() is True
        assert [one.status for one in call.describe().history] == [502, 200]


class Sdk(Base):
    def test_call_spawn_and_map_reach_a_function_that_has_no_route(self, jobs):
        name, square = jobs.deploy(), jobs.deploy(SQUARE, route=False, requestsPerPod=4, concurrency=2)
        code = """
        async def later():
            waiting = await sdk.aspawn(square, 6)
            return [await sdk.acall(square, 5), await waiting.aresult(), await sdk.amap(square, [7, 8])]
        found = [sdk.call(square, 3), sdk.spawn(square, 4).result(timeout=60), *asyncio.run(later())]
        try:
            sdk.map(square, range(20), concurrency=4)
        except sdk.MapError as error:
            (index, one), = error.errors.items()
            return [found, error.results[:4], error.results[-1], index, one.cause, one.invocation_id, one.traceback]
        """
        found, first, last, index, cause, invocation_id, traceback = jobs.run(name, code, square=square)
        assert (found, first, last, index) == ([9, 16, 25, 36, [49, 64]], [0, 1, 4, 9], 361, 13)
        assert cause.startswith("ZeroDivisionError")
        assert jobs.site.until(lambda: jobs.failures(square))[0].invocation_id == invocation_id
        assert jobs.describe(invocation_id).history[0].traceback == traceback

    def test_the_request_id_and_the_trace_follow_a_call(self, jobs):
        name, trace = jobs.deploy(requestsPerPod=4), f"00-{'a1' * 16}-{'b2' * 8}-01"
        sent = job("return [sdk.call(me, path='/x?y=1'), sdk.spawn(me).result()]")
        reply = jobs.post(name, sent, {"traceparent": trace})
        for seen in (one["headers"] for one in reply.json()):
            assert seen["x-fission-request-id"] == reply.headers["X-Fission-Request-Id"]
            assert (seen["traceparent"][:35], seen["x-fission-invocation-depth"]) == (trace[:35], "1")
        assert (reply.json()[0]["path"], reply.json()[0]["query"]) == ("/x", "y=1")

    def test_a_callers_request_id_is_kept_through_every_hop_and_tells_no_call_from_another(self, jobs):
        name, chosen = jobs.deploy(requestsPerPod=4), {"X-Fission-Request-ID": 'order/7@"a"'}
        sent = job("return [sdk.call(me), sdk.spawn(me).result()]")
        accepted, log_ids = jobs.accept(name, sent, chosen), []
        assert accepted.reply.headers["X-Fission-Request-Id"] == 'order/7@"a"'
        for hops in (accepted.value(), jobs.post(name, sent, chosen).json()):
            assert [one["headers"]["x-fission-request-id"] for one in hops] == ['order/7@"a"'] * 2
            (log_id,) = {one["headers"]["x-fissile-log-id"] for one in hops}
            log_ids.append(log_id)
        assert log_ids[0] != log_ids[1]
        assert (accepted.describe().request_id, accepted.describe().log_id) == ('order/7@"a"', log_ids[0])

    def test_state_outlives_workers_and_deploys(self, jobs):
        name, other = jobs.deploy(requestsPerPod=4, concurrency=2), jobs.deploy()
        count = "sdk.state.update('list', lambda old: [*old, 1], [])\nreturn sdk.state.increment('n')"
        with ThreadPoolExecutor(8) as threads:
            assert sorted(threads.map(lambda _: jobs.run(name, count), range(24))) == list(range(1, 25))
        jobs.site.set_code(name, RUNNER + "# the next version")
        jobs.site.loaded(name)
        code = """
        state = sdk.state
        version = state.set("a/é.", {"x": 1})
        swaps = [state.compare_and_swap("a/é.", version, 2), state.compare_and_swap("a/é.", version, 3)]
        state.set("brief", 1, ttl=0.05)
        while state.get("brief"):
            pass
        return [state.get("n"), len(state.get("list")), swaps, state.get("a/é."), state.keys()]
        """
        assert jobs.run(name, code) == [24, 24, [True, False], 2, ["a/é.", "list", "n"]]
        peek = (
            "try:\n    sdk.State(name).get('n')\nexcept sdk.Error as error:\n    return [error.code, sdk.state.keys()]"
        )
        assert jobs.post(other, job(peek, name=name)).json() == ["forbidden", []]


class Recursion(Base):
    def test_a_runaway_recursion_is_stopped(self, jobs):
        name = jobs.deploy(requestsPerPod=20, concurrency=1, invocation={"retry": {"maxAttempts": 1}})
        assert jobs.post(name, job("return sdk.call(me, request.json)")).status_code == 500
        jobs.site.until(lambda: len(jobs.failures(name)) == 17)
        assert all("the limit is 16" in one.error for one in jobs.failures(name))
        jobs.accept(name, job("sdk.spawn(me, request.json)"))
        (last,) = jobs.site.until(lambda: jobs.history(name, kind="async", state="failed"))
        assert (last.depth, len(jobs.history(name, kind="async"))) == (16, 17)

    @pytest.mark.parametrize("waiting", ["sdk.call(me)", "sdk.spawn(me).result()"])
    def test_waiting_for_itself_at_its_concurrency_is_an_error(self, jobs, waiting):
        code = f"try:\n    {waiting}\nexcept sdk.Error as error:\n    return [error.code, str(error)]"
        error, message = jobs.run(jobs.deploy(concurrency=1), code)
        assert (error, "Raise its concurrency" in message) == ("deadlock", True)


class Tenants(Base):
    def test_a_neighbour_can_neither_call_list_read_nor_cancel(self, jobs, neighbour):
        name, theirs = jobs.deploy(), Jobs(neighbour, neighbour.environment())
        call = jobs.accept(name, job("return 1"), {"X-Fissile-Delay": "1h"})
        jobs.run(name, "return sdk.state.set('hush', 1)")
        code = """
        codes = []
        for reach in (
            lambda: sdk.call(name), lambda: sdk.spawn(name), lambda: sdk.call(me, path=f"/../../{space}/{name}")["x"],
            sdk.Invocation(id).status, sdk.Invocation(id).cancel, sdk.Invocation(id).result, sdk.State(name).keys,
        ):
            try:
                codes.append(reach())
            except (sdk.Error, KeyError) as error:
                codes.append(getattr(error, "status", "itself"))
        return codes
        """
        spy = job(code, name=name, id=call.id, space=jobs.site.namespace)
        assert theirs.post(theirs.deploy(), spy).json() == [404, 404, "itself", 404, 404, 404, 403]
        assert theirs.history(name) == theirs.api.statistics(0, name) == []
        assert theirs.api.page(9, log_id=call.describe().log_id).invocations == []
        assert name not in {one.function for one in theirs.api.counts()}
        asks = ("GET", ""), ("GET", "/result"), ("GET", "/input"), ("DELETE", ""), ("POST", "/retry")
        for method, suffix in asks:
            with pytest.raises(Refused, match="no such invocation"):
                theirs.api.ask(Json, method, invocation_path(call.id) + suffix)
        assert call.status()["state"] == "queued"


class History(Base):
    def test_failures_are_kept_and_successes_only_counted(self, jobs):
        name = jobs.deploy()
        for _ in range(5):
            jobs.run(name, "return 'fine'")
        reply = jobs.post(name, job("raise ValueError('hush')"))
        assert "hush" not in reply.text + str(reply.headers)
        (failed,) = jobs.site.until(lambda: jobs.history(name))
        assert (failed.kind, failed.error) == ("sync", "ValueError: hush")
        assert failed.request_id == reply.headers["X-Fission-Request-Id"]
        jobs.site.until(lambda: [(one.calls, one.errors) for one in jobs.api.statistics(0, name)] == [(6, 1)])
        for function in (name, ""):
            steps = [one for one in jobs.api.statistics(time.time() - 3600, function, step=180) if one.function == name]
            assert (sum(one.calls for one in steps), {one.minute % 180 for one in steps}) == (6, {0})
        counts = [(one.kind, one.state, one.calls) for one in jobs.api.counts() if one.function == name]
        assert (counts, jobs.api.input(failed.invocation_id)) == ([("sync", "failed", 1)], None)

    def test_each_run_of_a_timer_is_kept_and_an_async_one_is_retried(self, jobs):
        flaky = "import fissile_sdk\n\ndef main():\n    return 1 / (fissile_sdk.state.increment('runs') > 2)\n"
        plain, stored = (jobs.deploy(flaky, route=False, invocation={"retry": QUICK}) for _ in range(2))
        for name, marks in ((plain, {}), (stored, {MODE_ANNOTATION: "async"})):
            timer = {"cron": "@every 1s", "functionref": manifests.function_ref(name)}
            jobs.site.create(TIME_TRIGGER, name, {"annotations": marks}, spec=timer)
        for name in (plain, stored):
            jobs.site.until(lambda name=name: jobs.history(name, timer=name, state="succeeded"))
        assert [one.error for one in jobs.failures(plain)] == ["ZeroDivisionError: division by zero"] * 2
        assert "ZeroDivisionError" in jobs.failures(plain)[0].history[0].traceback
        assert jobs.failures(stored) == []
        jobs.site.until(lambda: any(one.attempts > 1 for one in jobs.history(stored, state="succeeded")))


class FissionState(Base):
    def test_fissions_state_client_works_with_the_workers_token_alone(self, jobs):
        name = jobs.deploy(state={"keyspace": "cart", "maxValueBytes": 10})
        code = """
        import json, urllib.error, urllib.request
        scope = json.load(open(os.environ["FISSION_STATE_TOKEN_PATH"]))
        def ask(method, body=None, token=scope["token"]):
            headers = {"Authorization": f"Bearer {token}", "X-Fission-State-Namespace": scope["namespace"]}
            headers["X-Fission-State-Keyspace"] = scope["keyspace"]
            url = os.environ["FISSION_STATE_URL"] + "/v1/state/k"
            asked = urllib.request.Request(url, body, headers, method=method)
            try:
                reply = urllib.request.urlopen(asked)
            except urllib.error.HTTPError as error:
                return [error.status, json.load(error)["code"]]
            return [reply.status, reply.read().decode(), reply.headers["X-Fission-State-Version"]]
        return [ask("GET"), ask("PUT", b"raw"), ask("GET"), ask("PUT", b"x" * 11), ask("GET", token="other")]
        """
        assert jobs.run(name, code) == [
            [404, "not_found"],
            [204, "", "1"],
            [200, "raw", "1"],
            [413, "quota_value_bytes"],
            [403, "forbidden"],
        ]
        revision = jobs.site.status(name).serving_revision
        jobs.site.patch(FUNCTION, name, spec={"state": {"maxKeys": 5}, "invocation": {"maxAge": "1h"}})
        assert jobs.site.loaded(name) == revision


def _result(jobs, accepted):
    reply = jobs.site.http.get(f"{jobs.site.routers[-1]}{accepted.headers['Location']}/result?wait=30", headers=ASYNC)
    return reply.status_code != 202 and reply
