"""RestStore against servers that misbehave in ways that a real one does only now and then."""

import asyncio
import base64
import json
import ssl
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from fissile.base.errors import UserError
from fissile.http.web import listening
from fissile.kube import kubeconfig as access
from fissile.kube import rest
from fissile.kube.errors import Expired, Forbidden, Invalid, Unavailable
from fissile.kube.rest import Throttle, format_selector, parse_selector
from fissile.model.kinds import CONFIG_MAP
from fissile.store.rest import RestStore
from tests.support.certificates import write_pair
from tests.support.stores import config_map, take


@asynccontextmanager
async def answering(answer, tls=None):
    """Yields the port, and the requests that have come."""
    requests = []

    async def handle(request):
        requests.append(request)
        return await answer(request)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    async with listening(app, "127.0.0.1", 0, tls=tls) as port:
        yield port, requests


@asynccontextmanager
async def scripted(*replies, **tuning):
    """A store whose server gives these replies in turn, and then the last again."""

    async def answer(_):
        return web.Response(**replies[min(len(requests), len(replies)) - 1])

    async with answering(answer) as (port, requests), RestStore(f"http://127.0.0.1:{port}", **tuning) as store:
        yield store, requests


def serving(folder):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    return context


async def test_a_list_whose_pages_expire_is_read_again_in_one_piece():
    def page(name, **metadata):
        return {"text": json.dumps({"metadata": {"resourceVersion": name, **metadata}, "items": [{"is": name}]})}

    async with scripted(page("old", **{"continue": "more"}), {"status": 410}, page("new")) as (store, requests):
        listing = await store.list(CONFIG_MAP, "team", {"app": "shop"})
    assert ([raw["is"] for raw in listing.items], dict(requests[2].query)) == (["new"], {"labelSelector": "app=shop"})


async def test_a_response_that_is_no_list_is_not_taken_for_an_empty_one():
    async with scripted({"text": "{}"}) as (store, _):
        with pytest.raises(Unavailable, match="did not respond with a list"):
            await store.list(CONFIG_MAP)


async def test_a_5xx_that_names_a_pause_is_tried_again_for_a_read_alone():
    away = {"status": 503, "headers": {"Retry-After": "0"}}
    async with scripted(away, {"text": "{}"}, away, {"text": "{}"}) as (store, _):
        assert await store.get(CONFIG_MAP, "team", "one") == {}
        with pytest.raises(Unavailable):
            await store.create(CONFIG_MAP, config_map("team"))


def test_a_pod_takes_the_authorities_that_kubectl_does_on_any_python(tmp_path, monkeypatch):
    def strict(**_):
        (context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)).verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    (tmp_path / "ca.crt").write_text(write_pair(tmp_path))
    (tmp_path / "token").write_text("token")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setattr(ssl, "create_default_context", strict)
    assert not access.in_cluster(tmp_path).tls.verify_flags & ssl.VERIFY_X509_STRICT


async def test_429_is_tried_again_after_the_pause_that_it_names():
    async with scripted({"status": 429, "headers": {"Retry-After": "1"}}, {"text": '{"a": 1}'}) as (store, _):
        began = asyncio.get_running_loop().time()
        assert await store.create(CONFIG_MAP, config_map("team")) == {"a": 1}
        assert asyncio.get_running_loop().time() - began >= 0.99


async def test_429_is_not_tried_for_ever():
    async with scripted({"status": 429, "headers": {"Retry-After": "0"}}) as (store, requests):
        with pytest.raises(Unavailable):
            await store.list(CONFIG_MAP)
        assert len(requests) == rest.MAX_ATTEMPTS


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        ({"status": 500, "text": '{"message": "etcd is down"}'}, Unavailable, "etcd is down"),
        ({"status": 502, "text": "<h1>Bad Gateway</h1>"}, Unavailable, "502"),
        ({"status": 200, "text": "<h1>Welcome</h1>"}, Unavailable, "did not respond in JSON"),
        ({"status": 307, "headers": {"Location": "/elsewhere"}}, Unavailable, "307"),
        ({"status": 401, "text": '{"message": "Unauthorized"}'}, Forbidden, "Unauthorized"),
        ({"status": 410, "text": '{"message": "too old"}'}, Expired, "too old"),
        ({"status": 504, "text": '{"message": "Timeout: Too large resource version: 9"}'}, Expired, "Too large"),
    ],
)
async def test_any_other_failure_is_raised_with_the_servers_words_and_not_repeated(reply, error, message):
    async with scripted(reply) as (store, requests):
        with pytest.raises(error, match=message):
            await store.create(CONFIG_MAP, config_map("team"))
        assert len(requests) == 1


async def test_a_server_that_is_silent_or_gone_is_unavailable():
    async def answer(request):
        await web.StreamResponse().prepare(request)
        await asyncio.Event().wait()

    async with (
        answering(answer) as (port, _),
        RestStore(f"http://127.0.0.1:{port}", timeout=0.3, watch_seconds=1) as store,
    ):
        for call in (store.list(CONFIG_MAP), take(store.watch(CONFIG_MAP, None, "1"), 1)):
            with pytest.raises(Unavailable, match="did not respond in time"):
                await call
    async with RestStore(f"http://127.0.0.1:{port}") as store:
        with pytest.raises(Unavailable, match="cannot reach"):
            await store.list(CONFIG_MAP)


async def test_a_watch_reads_events_however_the_bytes_are_split():
    events = [{"type": "BOOKMARK", "object": {"n": "é" * size}} for size in range(4)]
    stream = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in events).encode() + b'{"type": "ADD'

    async def answer(request):
        await (response := web.StreamResponse()).prepare(request)
        size = int(request.query["resourceVersion"])
        for start in range(0, len(stream), size):
            await response.write(stream[start : start + size])
            await asyncio.sleep(0)
        return response

    async with answering(answer) as (port, _), RestStore(f"http://127.0.0.1:{port}") as store:
        for size in ("1", "7", "60", "1000"):
            assert [vars(event) async for event in store.watch(CONFIG_MAP, None, size)] == events


@pytest.mark.parametrize(
    ("qps", "burst", "times", "pauses"),
    [
        (10, 3, [0] * 5, [0, 0, 0, 0.1, 0.2]),
        (10, 2, [0, 0, 0, 60, 60, 60], [0, 0, 0.1, 0, 0, 0.1]),
        (10, 1, [0, 0.1, 0.2, 0.25], [0, 0, 0, 0.05]),
        (0, 0, [0] * 3, [0] * 3),
    ],
)
def test_the_throttle_allows_a_burst_and_then_the_rate(qps, burst, times, pauses):
    throttle = Throttle(qps, burst)
    assert [throttle.reserve(now) for now in times] == pytest.approx(pauses)


async def test_requests_wait_their_turn():
    async with scripted({"text": "{}"}, qps=20, burst=2) as (store, _):
        began = asyncio.get_running_loop().time()
        await asyncio.gather(*(store.get(CONFIG_MAP, "team", "a") for _ in range(6)))
        assert asyncio.get_running_loop().time() - began >= 0.19


def test_a_selector_survives_the_wire_and_a_value_cannot_add_a_term():
    selector = {"a.io/b": "c", "present": None, "empty": ""}
    assert parse_selector(format_selector(selector)) == selector
    with pytest.raises(Invalid):
        format_selector({"a": "b,c"})


async def test_a_pod_follows_its_rotating_token_and_trusts_only_its_authority(tmp_path, monkeypatch):
    (tmp_path / "ca.crt").write_text(write_pair(tmp_path))
    (tmp_path / "token").write_text("first\n")
    valid = {"Bearer first"}

    async def answer(request):
        sent = request.headers["Authorization"]
        return web.json_response({"sent": sent}, status=200 if sent in valid else 401)

    async with answering(answer, serving(tmp_path)) as (port, _):
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(port))
        async with RestStore(access.in_cluster(tmp_path)) as store:
            assert await store.get(CONFIG_MAP, "team", "a") == {"sent": "Bearer first"}
            (tmp_path / "token").write_text("second")
            valid = {"Bearer second", "Bearer third"}
            assert await store.get(CONFIG_MAP, "team", "a") == {"sent": "Bearer second"}
            (tmp_path / "token").write_text("third")
            monkeypatch.setattr("fissile.store.rest.REFRESH_SECONDS", 0)
            assert await store.get(CONFIG_MAP, "team", "a") == {"sent": "Bearer third"}
        (tmp_path / "ca.crt").write_text(write_pair(tmp_path))
        async with RestStore(access.in_cluster(tmp_path)) as store:
            with pytest.raises(Unavailable, match="certificate"):
                await store.get(CONFIG_MAP, "team", "a")


def test_outside_a_pod_it_says_so(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(UserError, match="not a pod"):
        access.in_cluster()


async def test_a_kubeconfig_gives_the_named_contexts_server_and_token(tmp_path, monkeypatch):
    async def answer(request):
        return web.json_response({"sent": request.headers["Authorization"]})

    authority = base64.b64encode(write_pair(tmp_path).encode()).decode()
    async with answering(answer, serving(tmp_path)) as (port, _):
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority-data": authority}
        config = {
            "current-context": "one",
            "clusters": [{"name": "here", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": name}} for name in ("one", "two")],
            "contexts": [{"name": name, "context": {"cluster": "here", "user": name}} for name in ("one", "two")],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        for context, token in ((None, "one"), ("two", "two")):
            async with RestStore.from_kubeconfig(context) as store:
                assert await store.get(CONFIG_MAP, "team", "a") == {"sent": f"Bearer {token}"}
    for context, path in (("three", None), (None, tmp_path / "missing"), (None, tmp_path / "tls.crt")):
        with pytest.raises(UserError, match=r"no kube context|no kubeconfig at|Cannot use the kubeconfig"):
            RestStore.from_kubeconfig(context, path)
