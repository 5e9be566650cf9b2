"""Starting, stopping, limits, logs and traces."""

import asyncio
import logging
import subprocess
import sys

import aiohttp
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from fissile.base.errors import UserError
from fissile.http.web import listening
from fissile.settings.router import RouterLimits, Tracing
from tests.support.waiting import eventually


@pytest.fixture
async def worker(site):
    await site.route("/hello")
    return await site.deploy(slots=5)


async def unsynced_router(site, **limits):
    synced = asyncio.Event()
    site.directory.synced = synced.wait
    router = await site.start_router(wait=False, limits=RouterLimits(**limits))
    await eventually(lambda: router.service.internal_port)
    return router, synced


async def test_until_it_has_synced_a_router_is_alive_but_not_ready(site, worker):
    router, synced = await unsynced_router(site, waiting_seconds=0.2)
    assert [(await router.ask(path)).status for path in ("/router-healthz", "/readyz", "/hello")] == [200, 503, 503]
    synced.set()
    await router.wait_for_status("/readyz")
    assert (await router.ask("/hello")).status == 200


@pytest.mark.parametrize(("path", "internal", "status"), [("/hello", False, 200), ("/fission-function/x", True, 401)])
async def test_calls_wait_for_the_first_sync_as_far_as_there_is_room(site, worker, path, internal, status):
    router, synced = await unsynced_router(site, waiting_in_all=2)
    calls = [asyncio.create_task(router.ask(path, internal=internal)) for _ in range(3)]
    refused, waiting = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    assert [call.result().status for call in refused] == [503]
    synced.set()
    assert [reply.status for reply in await asyncio.gather(*waiting)] == [status, status]


async def test_a_fault_in_routing_a_call_that_waited_gives_500(site, worker, monkeypatch):
    router, synced = await unsynced_router(site, waiting_in_all=1)
    calls = [asyncio.create_task(router.ask("/hello")) for _ in range(2)]
    _, (waiting,) = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    monkeypatch.setattr("fissile.services.router.listeners.public.destination_of", None)
    synced.set()
    assert (await waiting).status == 500


async def test_a_taken_port_is_a_user_error(site, router):
    with pytest.raises(UserError, match=f"{router.service.port} is taken.*--port"):
        await site.start_router(site.context("router", port=router.service.port))


async def test_draining_turns_unready_then_stops_listening_and_finishes_open_calls(site, worker, router):
    held = router.begin("/hello?hold=a")
    await eventually(lambda: worker.open)
    router.context.stopping.set()
    assert [(await router.ask(path)).status for path in ("/readyz", "/hello")] == [503, 200]
    drained = asyncio.gather(*(drain() for drain in router.context.drains))

    async def refuses():
        try:
            await router.ask("/router-healthz")
        except aiohttp.ClientConnectionError:
            return True
        return False

    await eventually(refuses)
    assert not drained.done()
    site.release("a")
    assert (await held).status == 200
    await drained


async def test_clients_are_told_to_leave_before_their_connections_are_closed(site, worker):
    router = await site.start_router(site.context("router", embedded=False), drain_delay_seconds=60)
    assert "Connection" not in (await router.wait_for_status("/hello")).headers
    delay = asyncio.create_task(router.context.drains[0]())
    for _ in range(2):
        reply = await router.ask("/hello")
    assert (reply.status, reply.headers["Connection"]) == (200, "close")
    delay.cancel()


async def test_limits_on_clients(site, worker):
    router = await site.start_router(limits=RouterLimits(header_bytes=2048, body_bytes=10, header_seconds=0.5))
    assert (await router.ask("/hello", headers={"X-Long": "x" * 2048})).status == 431
    assert (await router.ask("/hello", "POST", data=b"x" * 11)).status == 413
    for sent, status in {b"GET /hello HTTP/1.1\r\n": b" 408 ", b"nonsense\r\n\r\n": b" 400 "}.items():
        reader, writer = await router.connect(sent)
        assert status in await reader.readline()
        writer.close()
    assert (await router.ask("/hello", "POST", data=b"x" * 10)).status == 200


async def test_the_access_log_has_the_request_id_and_not_the_query(site, worker, caplog):
    router = await site.start_router(access_log=True)
    with caplog.at_level(logging.INFO, "fissile.router.access"):
        replies = [await router.ask("/hello?token=secret"), await router.ask("/nowhere")]
    lines = [(line.request_id, line.path, line.status) for line in caplog.records if line.msg == "request"]
    ids = [reply.headers["X-Fission-Request-Id"] for reply in replies]
    assert lines == [(ids[0], "/hello", 200), (ids[1], "/nowhere", 404)]


async def test_a_trace_runs_from_the_client_through_the_router_to_the_function(site, worker):
    spans, scopes = [], set()

    async def collect(request):
        export = ExportTraceServiceRequest.FromString(await request.read())
        spans.extend(span for one in export.resource_spans for scope in one.scope_spans for span in scope.spans)
        scopes.update(scope.scope.name for one in export.resource_spans for scope in one.scope_spans)
        return web.Response()

    collector = web.Application()
    collector.router.add_post("/v1/traces", collect)
    async with listening(collector, "127.0.0.1", 0) as port:
        router = await site.start_router(tracing=Tracing(endpoint=f"http://127.0.0.1:{port}", sample_ratio=0))
        trace, parent = "ab" * 16, "cd" * 8
        reply = await router.ask("/hello?status=500", headers={"traceparent": f"00-{trace}-{parent}-01"})
        unsampled = await router.ask("/hello")
        await router.context.drains[0]()
    [span] = spans
    assert scopes == {"fissile.router"}
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("GET /hello", trace, parent)
    assert span.status.code == span.status.STATUS_CODE_ERROR
    assert reply.seen("traceparent") == [f"00-{trace}-{span.span_id.hex()}-01"]
    assert not int(unsampled.seen("traceparent")[0][-2:], 16) & 1


def test_what_is_off_is_not_imported():
    code = "import sys, fissile.services.router.service; print(*{'opentelemetry', 'jwt', 're2'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""
