"""Calls, slots and waiting, with real agents and the test as the executor."""

import asyncio
import itertools
from collections import Counter

import pytest

from fissile.model.kinds import FUNCTION
from fissile.protocol import worker_client
from fissile.services.router.balancing import backend
from fissile.services.router.balancing import queue as request_queue
from fissile.settings.router import RouterLimits
from tests.support.waiting import eventually

HELD = b"POST /hello?hold=a HTTP/1.1\r\nHost: x\r\n\r\n"


@pytest.fixture(autouse=True)
async def route(site):
    await site.route("/hello")


def assert_failure(reply, status, component):
    assert (reply.status, reply.json["component"]) == (status, component), reply
    assert reply.headers["X-Fissile-Error"] == component
    assert reply.json["requestId"] == reply.headers["X-Fission-Request-Id"]


async def test_a_warm_call_asks_nobody_and_needs_neither_executor_nor_store(site, router):
    await site.deploy()
    await router.ask("/hello")
    assert site.capacity.demands == []
    site.capacity.is_away = True
    await site.lose_store()
    replies = await asyncio.gather(*(router.begin("/hello") for _ in range(20)))
    assert [reply.status for reply in replies] == [200] * 20


@pytest.mark.parametrize("serving", ["rev-1", None])
async def test_a_cold_call_waits_for_the_executors_reply_and_not_for_the_watch(site, router, serving):
    await site.function(serving=serving)
    call = router.begin("/hello", data=b"kept while it waits")
    await site.capacity.hears(waiting=1, running=0, function="hello", namespace="default")
    site.capacity.offer(await site.worker(listed=False))
    assert (await call).json["body"] == "kept while it waits"
    await site.capacity.hears(waiting=0)
    reports = len(site.capacity.demands)
    assert (await router.ask("/hello")).status == 200
    assert len(site.capacity.demands) == reports


async def test_the_whole_demand_is_reported_and_renewed(site, router):
    worker = await site.deploy(slots=2)
    calls = [router.begin("/hello?hold=a") for _ in range(5)]
    await site.capacity.hears(waiting=3, running=2, known={worker.name})
    last = site.capacity.demands[-1].sequence
    await eventually(lambda: site.capacity.demands[-1].sequence > last, "a renewal")
    await eventually(lambda: worker.open == 2, "the calls to arrive")
    site.release("a")
    assert {reply.status for reply in await asyncio.gather(*calls)} == {200}
    assert worker.most_open == 2
    await site.capacity.hears(waiting=0)


async def test_a_worker_that_turns_ready_takes_the_waiting_calls(site, router):
    await site.function()
    site.capacity.is_away = True
    call = router.begin("/hello")
    await router.holds(1)
    await site.worker()
    assert (await call).status == 200


async def test_waiting_calls_go_in_order(site, router):
    worker = await site.deploy()
    calls = []
    for number in range(4):
        calls.append(router.begin(f"/hello?hold={number}"))
        await router.holds(number + 1)
    for number, call in enumerate(calls):
        site.release(str(number))
        await call
    assert worker.most_open == 1


async def test_two_routers_share_one_slot_without_the_executor(site, router):
    other = await site.start_router()
    worker = await site.deploy()
    site.capacity.is_away = True
    for each in [router, other] * 10:
        assert (await each.ask("/hello")).status == 200
    assert site.capacity.demands == []
    replies = await asyncio.gather(*(each.begin("/hello") for each in [router, other] * 15))
    assert {reply.status for reply in replies} == {200}
    assert (worker.calls, worker.most_open) == (50, 1)


async def test_a_call_waits_for_a_slot_that_another_router_holds(site, router):
    other = await site.start_router()
    worker = await site.deploy()
    first = router.begin("/hello?hold=a")
    await eventually(lambda: worker.open)
    second = other.begin("/hello", data=b"x" * 200_000)
    await site.capacity.hears(router=other.context.identity, waiting=1)
    site.release("a")
    assert (await first).status == 200
    assert len((await second).json["body"]) == 200_000
    assert (worker.calls, worker.most_open) == (2, 1)


async def test_a_router_with_a_backlog_leaves_a_turn_to_another(site, router, monkeypatch):
    monkeypatch.setattr(backend, "TURN_PAUSES", 0)
    monkeypatch.setattr(backend, "BUSY_SECONDS", 600)
    other = await site.start_router()
    worker = await site.deploy()
    site.capacity.offer(worker, contended=True)
    first = router.begin("/hello?hold=a")
    await eventually(lambda: worker.open)
    backlog = router.begin("/hello")
    await eventually(lambda: site.capacity.replies, "the executor's answer")
    site.release("a")
    await first
    assert (await other.ask("/hello")).status == 200
    assert (worker.calls, backlog.done()) == (2, False)
    backlog.cancel()


async def test_an_app_s_calls_are_spread_while_they_overlap_and_the_executor_asks_for_it(site, router):
    await site.function(style="app")
    await site.serve("rev-1", style="app")
    workers = [await site.worker(slots=80) for _ in range(3)]
    site.capacity.offer(*workers, spread=2)
    held = router.begin("/hello?hold=a")

    async def overlap():
        await router.ask("/hello")
        return site.capacity.replies

    await eventually(overlap, "a report of the overlap")
    assert site.capacity.demands[0].waiting == 0
    assert site.capacity.demands[0].pace
    calls = [router.begin("/hello?hold=a") for _ in range(6)]
    await eventually(lambda: sum(worker.open for worker in workers) == 7)
    assert [worker.open for worker in workers] == [3, 3, 1]
    await site.capacity.hears(pace=None)
    site.release("a")
    await asyncio.gather(held, *calls)


async def test_a_handler_s_overlapping_calls_are_not_reported(site, router):
    worker = await site.deploy(slots=5)
    calls = [router.begin("/hello?hold=a") for _ in range(6)]
    await site.capacity.hears(waiting=1, running=5)
    assert all(demand.waiting for demand in site.capacity.demands)
    assert site.capacity.demands[-1].pace.stalled_seconds > 0
    await eventually(lambda: worker.open == 5, "the calls to arrive")
    site.release("a")
    await asyncio.gather(*calls)
    await site.capacity.hears(waiting=0, pace=None)
    assert worker.most_open == 5


async def test_spare_workers_are_left_to_go_idle(site, router):
    workers = [await site.deploy(), await site.worker(), await site.worker()]
    calls = [router.begin("/hello?hold=a") for _ in workers]
    await eventually(lambda: all(worker.open for worker in workers))
    site.release("a")
    await asyncio.gather(*calls)
    assert len({(await router.ask("/hello")).json["worker"] for _ in range(10)}) == 1


async def test_workers_without_slots_share_the_load(site, router):
    strategy = {"ExecutionStrategy": {"ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 3}}
    await site.function(InvokeStrategy=strategy)
    workers = [await site.worker(slots=0) for _ in range(3)]
    served = Counter([(await router.ask("/hello")).json["worker"] for _ in range(12)])
    assert served == {worker.name: 4 for worker in workers}


async def test_a_once_only_worker_gets_one_call(site, router):
    await site.function(onceOnly=True)
    first = await site.worker(once_only=True)
    assert (await router.ask("/hello")).json["worker"] == first.name
    call = router.begin("/hello")
    await site.capacity.hears(waiting=1, gone={first.name})
    second = await site.worker(once_only=True, listed=False)
    site.capacity.offer(second)
    assert (await call).json["worker"] == second.name


@pytest.mark.parametrize("fault", ["retired", "unreachable"])
async def test_a_call_that_was_not_delivered_goes_to_another_worker(site, router, fault):
    sound, broken = await site.deploy(), await site.worker()
    if fault == "retired":
        await broken.agent.retire("hello-rev-1")
    else:
        broken.server.close()
    reply = await router.ask("/hello", "POST", data=b"whole")
    assert (reply.json["worker"], reply.json["body"], broken.calls) == (sound.name, "whole", 0)


async def test_a_ready_worker_that_was_unreachable_is_tried_again(site, router):
    worker = await site.deploy()
    site.capacity.is_away = True
    worker.server.close()
    call = router.begin("/hello")
    await site.capacity.hears(gone={worker.name})
    await worker.listen()
    assert (await call).status == 200


async def test_a_call_that_may_have_run_is_never_sent_again_and_frees_its_slot(site, router):
    workers = [await site.deploy(), await site.worker()]
    await router.ask("/hello")
    assert_failure(await router.ask("/hello?do=die"), 502, "worker")
    assert sum(worker.calls for worker in workers) == 2
    calls = [router.begin("/hello?hold=a") for _ in workers]
    await eventually(lambda: all(worker.open for worker in workers), "both slots to be in use")
    site.release("a")
    await asyncio.gather(*calls)


async def test_a_dead_agent_costs_only_the_call_that_it_held(site, router):
    doomed = await site.deploy()
    held = router.begin("/hello?hold=a")
    await eventually(lambda: doomed.open)
    waiting = router.begin("/hello")
    await router.holds(2)
    doomed.server.close()
    assert_failure(await held, 502, "worker")
    site.capacity.offer(fresh := await site.worker(listed=False))
    assert (await waiting).json["worker"] == fresh.name
    assert fresh.calls == 1
    await router.holds(0)


async def test_a_silent_worker_leaves_rotation_until_it_responds_and_a_slow_one_stays(site, router, monkeypatch):
    monkeypatch.setattr(worker_client, "QUIET_SECONDS", 0.02)
    monkeypatch.setattr(worker_client, "PROBE_SECONDS", 0.5)
    worker = await site.deploy(slots=2)
    handle, questions = worker.server.handler, []
    worker.server.handler = lambda request: (questions.append(request.target), handle(request))
    slow = router.begin("/hello?hold=a")
    await eventually(lambda: questions.count(b"/healthz") > 2, "the slow worker to be asked")
    assert (await router.ask("/hello")).status == 200

    worker.server.handler = lambda request: None
    swallowed, waiting = router.begin("/hello"), router.begin("/hello")
    await site.capacity.hears(gone={worker.name})
    worker.server.handler = handle
    site.release("a")
    assert (await slow).status == 200
    done, (lost,) = await asyncio.wait([swallowed, waiting], return_when=asyncio.FIRST_COMPLETED)
    assert done.pop().result().json["worker"] == worker.name
    lost.cancel()


async def test_a_client_that_hangs_up_leaks_no_slot(site, router):
    worker = await site.deploy()
    _, running = await router.connect(HELD)
    await eventually(lambda: worker.open)
    _, waiting = await router.connect(HELD)
    await router.holds(2)
    waiting.transport.abort()
    running.transport.abort()
    await site.capacity.hears(waiting=0)
    site.release("a")
    await router.holds(0)
    assert (await router.ask("/hello")).status == 200
    assert (worker.calls, worker.most_open) == (2, 1)
    assert router.metric("fission_function_calls_total", code="499") >= 1


async def test_a_stream_arrives_as_it_is_written_and_holds_its_slot_to_the_end(site, router):
    worker = await site.deploy()
    async with router.session.get(router.url("/hello?do=stream&hold=a")) as events:
        assert await events.content.readuntil(b"\n\n") == b"data: first\n\n"
        second = router.begin("/hello")
        await site.capacity.hears(waiting=1, running=1)
        site.release("a")
        assert await events.content.read() == b"data: last\n\n"
    assert (await second).status == 200
    assert worker.most_open == 1


async def test_a_websocket_is_tunnelled_and_holds_its_slot_until_it_closes(site, router):
    await site.deploy()
    async with router.session.ws_connect(router.url("/hello?do=socket")) as socket:
        await socket.send_str("ping")
        assert await socket.receive_str() == "PING"
        second = router.begin("/hello")
        await site.capacity.hears(waiting=1, running=1)
    assert (await second).status == 200
    assert router.metric("fission_function_calls_total", code="101") == 1


async def test_an_upgrade_may_be_one_of_several_connection_options(site, router):
    await site.deploy()
    reader, writer = await router.connect(
        b"GET /hello?do=socket HTTP/1.1\r\nHost: x\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n"
        b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    )
    assert (await reader.readline()).startswith(b"HTTP/1.1 101")
    writer.close()


async def test_a_large_body_passes_in_both_directions(site, router):
    await site.deploy()
    piece = bytes(range(256)) * 4096

    async def pieces():
        for _ in range(24):
            yield piece

    assert (await router.ask("/hello?do=mirror", "POST", data=pieces())).body == piece * 24


async def test_a_function_that_is_too_slow_gives_504(site, router):
    await site.deploy(functionTimeout=1)
    assert_failure(await router.ask("/hello?hold=a"), 504, "function")


async def test_a_full_queue_gives_429_but_spares_another_functions_first_call(site):
    router = await site.start_router(limits=RouterLimits(waiting_per_function=2, waiting_in_all=2))
    await site.function()
    await site.function("other")
    await site.route("/other", "other")
    calls = [router.begin("/hello"), router.begin("/hello")]
    await router.holds(2)
    calls.append(router.begin("/other"))
    await router.holds(3)
    for path in ("/hello", "/other"):
        assert_failure(reply := await router.ask(path), 429, "router")
        assert reply.headers["Retry-After"] == "1"
    await site.worker()
    await site.worker("other")
    assert {reply.status for reply in await asyncio.gather(*calls)} == {200}


@pytest.mark.parametrize(
    ("concurrency", "seconds_each", "refused"), [(1, 30, True), (1, 1, False), (2, 30, False)], ids=str
)
async def test_a_call_that_would_wait_in_vain_gets_429_at_once(
    site, router, monkeypatch, concurrency, seconds_each, refused
):
    monkeypatch.setattr(request_queue, "monotonic", itertools.count(step=seconds_each).__next__)
    monkeypatch.setattr(request_queue, "FEWEST_ENDS", 3)
    worker, calls = await site.deploy(concurrency=concurrency), []
    for hold in "aaabbbbbbbbb":
        calls.append(router.begin(f"/hello?hold={hold}"))
        await router.holds(len(calls))
    site.release("a")
    await eventually(lambda: worker.calls == 4)
    last = router.begin("/hello")
    if refused:
        assert_failure(await last, 429, "router")
    else:
        await router.holds(10)
    site.release("b")
    assert {reply.status for reply in await asyncio.gather(*calls)} == {200}
    assert (await last).status == (429 if refused else 200)
    assert (await router.ask("/hello")).status == 200


@pytest.mark.parametrize(
    ("situation", "status", "component"),
    [("workers are full", 429, "router"), ("the start is slow", 504, "executor"), ("no executor", 503, "executor")],
)
async def test_a_call_that_waits_too_long_says_what_it_waited_for(site, situation, status, component):
    router = await site.start_router(limits=RouterLimits(waiting_seconds=0.3))
    await site.function()
    site.capacity.is_away = situation == "no executor"
    if situation == "workers are full":
        worker = await site.worker()
        _, writer = await router.connect(HELD)
        site.stack.callback(writer.close)
        await eventually(lambda: worker.open)
    assert_failure(await router.ask("/hello"), status, component)
    await site.capacity.hears(waiting=0)


@pytest.mark.parametrize("debug_errors", [False, True])
async def test_a_failed_start_gives_503_and_its_cause_only_if_asked(site, debug_errors):
    router = await site.start_router(debug_errors=debug_errors)
    await site.function()
    site.capacity.offer(failure="KeyError: 'password'")
    assert_failure(reply := await router.ask("/hello"), 503, "executor")
    assert ("KeyError" in reply.json["error"]) == debug_errors


async def test_deleting_a_function_ends_the_waiting_calls_and_lets_the_running_one_finish(site, router):
    worker = await site.deploy()
    running = router.begin("/hello?hold=a")
    await eventually(lambda: worker.open)
    waiting = router.begin("/hello")
    await router.holds(2)
    await site.store.delete(FUNCTION, "default", "hello")
    assert_failure(await waiting, 404, "router")
    site.release("a")
    assert (await running).status == 200


async def test_calls_follow_the_serving_revision_and_a_status_write_orphans_no_worker(site, router):
    old, new = await site.deploy(), await site.worker(revision="rev-2")
    change = {"status": {"latestRevision": "hello-rev-2"}}
    await site.seen(FUNCTION, await site.store.patch(FUNCTION, "default", "hello", change, status=True))
    assert (await router.ask("/hello")).json["worker"] == old.name
    await site.serve("rev-2")
    assert (await router.ask("/hello")).json["worker"] == new.name
    assert site.capacity.demands == []


async def test_the_executors_newer_revision_wins_until_the_watch_catches_up(site, router):
    old, new = await site.deploy(), await site.worker(revision="rev-2", listed=False)
    await old.agent.retire("hello-rev-1")
    site.capacity.offer(new)
    assert (await router.ask("/hello")).json["worker"] == new.name
    site.capacity.is_away = True
    await site.serve("rev-2")
    assert (await router.ask("/hello")).json["worker"] == new.name


async def test_a_late_reply_from_the_executor_does_not_bring_back_an_old_revision(site, router):
    await site.function()
    old, new = await site.worker(listed=False), await site.worker(revision="rev-2")
    call = router.begin("/hello")
    await site.capacity.hears(waiting=1)
    await site.serve("rev-2")
    await call
    site.capacity.offer(old)
    assert {(await router.ask("/hello")).json["worker"] for _ in range(5)} == {new.name}


async def test_a_worker_that_turns_unready_gets_no_more_calls(site, router):
    staying, leaving = await site.deploy(), await site.worker()
    site.directory.publish(leaving.entry, ready=False)
    assert (await router.ask("/hello")).json["worker"] == staying.name


async def test_same_named_functions_in_two_namespaces_share_nothing(site, router):
    ours, theirs = await site.deploy(), await site.deploy(namespace="other")
    await site.route("/theirs", namespace="other")
    held = router.begin("/hello?hold=a")
    await eventually(lambda: ours.open)
    waiting = router.begin("/hello")
    await site.capacity.hears(namespace="default", waiting=1, known={ours.name})
    reply = await router.ask("/theirs")
    assert (reply.json["worker"], reply.seen("X-Fission-Function-Namespace")) == (theirs.name, ["other"])
    site.release("a")
    assert {(await call).json["worker"] for call in (held, waiting)} == {ours.name}
    assert router.metric("fission_function_calls_total", function_namespace="other") == 1
