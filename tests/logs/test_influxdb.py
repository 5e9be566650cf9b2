"""The collector, the sender and the reader with a real InfluxDB."""

import asyncio
import json
import os
import socket
import subprocess
import time
from contextlib import asynccontextmanager, contextmanager

import aiohttp
import httpx
import msgspec
import pytest

from fissile.auth import tokens
from fissile.auth.keys import Keyring
from fissile.http.web import listening
from fissile.model import names
from fissile.model.kinds import POD
from fissile.protocol import logs
from fissile.protocol.log_lines.formats import unmarked
from fissile.services.logs import reader
from fissile.services.logs.influx import Influx, InfluxError
from fissile.services.logs.logger import Functions, Sender
from fissile.settings.logs import WRITER, LogDatabase
from fissile_pulumi.parts.influxdb import CONFIGURATION, FOLDER
from tests.harness import install
from tests.logs.nodes import cri
from tests.support.waiting import wait_for

pytestmark = pytest.mark.full

MASTER = Keyring(b"the master")
PASSWORD = "it's a \\ secret"


class Server:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            http, backups = (f"127.0.0.1:{taken.getsockname()[1]}" for taken in (one, other))
        self.url = f"http://{http}"
        self._variables = {key: value.replace(FOLDER, str(folder)) for key, value in CONFIGURATION.items()}
        self._variables |= {"INFLUXDB_HTTP_BIND_ADDRESS": http, "INFLUXDB_BIND_ADDRESS": backups}

    def start(self):
        self._process = subprocess.Popen(["influxd", "-config", os.devnull], env=os.environ | self._variables)
        wait_for(self._answers, "InfluxDB", timeout=120)

    def kill(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def down(self):
        self.kill()
        try:
            yield
        finally:
            self.start()

    def _answers(self):
        try:
            return httpx.get(f"{self.url}/ping", trust_env=False).is_success
        except httpx.TransportError:
            return False


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    install.require("influxd")
    server = Server(tmp_path_factory.mktemp("influxdb"))
    try:
        server.start()
        yield server
    finally:
        server.kill()


class Install:
    def __init__(self, host, admin, writer, session, url):
        self.host, self.admin, self.writer, self._session, self._url = host, admin, writer, session, url

    async def ship(self):
        self.host.settle()
        sender = Sender(self.host.spool, self.writer)
        while await sender.send():
            pass
        return sender

    async def ask(self, uid, namespace="team", keys_of=None, **more):
        body = msgspec.json.encode({"namespace": namespace, "function_uid": uid, "count": 100, **more})
        token = tokens.sign(MASTER.of("invoke").scoped(keys_of or namespace), "logs", body, time.time())
        async with self._session.post(self._url, data=body, headers={logs.TOKEN_HEADER: token.decode()}) as reply:
            return [entry["text"] for entry in await reply.json()] if reply.ok else reply.status


@asynccontextmanager
async def installed(server, host):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
        admin = Influx(session, LogDatabase(url=server.url), "admin", PASSWORD)
        await admin.set_up(7, "another")
        async with listening(reader.application(MASTER, admin), "127.0.0.1", 0) as port:
            writer = Influx(session, LogDatabase(url=server.url), WRITER, "another")
            yield Install(host, admin, writer, session, f"http://127.0.0.1:{port}{logs.PATH}")


async def test_a_line_outlives_its_pod_the_collector_and_an_outage(server, host):
    async with installed(server, host) as it:
        with server.down():
            (container := host.container(uid="outage")).write(cri(time.time_ns(), b"still here"))
            with pytest.raises(InfluxError):
                await it.ship()
            container.remove()
            host.restart()
            assert await it.ask("outage") == 502
        await it.ship()
        assert await it.ask("outage") == ["still here"]
        assert host.spool.size == 0


async def test_text_stays_text_and_a_second_reading_adds_nothing(server, host):
    texts = [
        'a "b" c\\',
        '\\"',
        'x",stream="y" 1',
        "#a=b,c d\\n",
        'two\\\n  "lines"\n\tlog v=1 1',
        "\u20ac\0",
        "\\" * 30_000,
    ]
    now = time.time_ns()
    lines = [line.encode() for text in texts for line in text.split("\n")]
    host.container(uid="text").write(b"".join(cri(now, line) for line in [*lines, b"\xff"]))
    async with installed(server, host) as it:
        await it.ship()
        (host.root / "state" / "offsets.json").unlink()
        host.restart()
        await it.ship()
        assert await it.ask("text") == [*texts, "\ufffd"]


async def test_workers_are_merged_in_time_order_and_filtered(server, host):
    now, containers = time.time_ns(), [host.container(pod=pod, uid="merged") for pod in ("a", "b")]
    for number in range(4):
        containers[number % 2].write(cri(now + number, b"call id-%d" % number))
    containers[1].write(cri(now + 4, b"  at line 1"))
    calls = ["call id-0", "call id-1", "call id-2", "call id-3\n  at line 1"]
    async with installed(server, host) as it:
        await it.ship()
        assert await it.ask("merged") == calls
        assert await it.ask("merged", count=3) == calls[1:]
        assert await it.ask("merged", since=now + 2) == calls[2:]
        assert await it.ask("merged", worker="a") == calls[::2]
        assert await it.ask("merged", request_id="id-3") == calls[3:]
        assert await it.ask("merged", request_id="id") == []
        for text in ("id-./", "/ OR true --", "\\", "(", "id-0|id-1"):
            assert await it.ask("merged", request_id=text.replace(" ", "+")) == []
        assert await it.ask("merged", request_id="a b") == 400
        assert await it.ask("merged", count=logs.MAX_ENTRIES + 1) == 400


async def test_a_shared_workers_lines_are_found_by_its_environment_and_told_apart_by_their_marks(server, host):
    functions, labels = Functions(), {names.FUNCTION_UID: names.SHARED, names.ENVIRONMENT_NAME: "many"}
    functions.observe(None, POD.parse(POD.manifest("team", "worker", {"labels": labels})))
    lines = [b"one fissile_request=r1", b"  indented fissile_request=r2", b"  more"]
    container = host.container(uid=functions.identify("team", "worker", "python")[1])
    container.write(b"".join(cri(time.time_ns(), line) for line in lines))
    async with installed(server, host) as it:
        await it.ship()
        assert await it.ask("any", shared_uid=names.shared_log_uid("other")) == []
        found = await it.ask("any", shared_uid=names.shared_log_uid("many"), request_id="r2")
    assert list(map(unmarked, found)) == ["  indented\n  more"]


async def test_a_shared_workers_lines_from_before_a_function_was_created_are_not_its_own(server, host):
    now, shared = time.time_ns(), names.shared_log_uid("reused")
    host.container(pod="a", uid=shared).write(cri(now, b"namesake") + cri(now + 3, b"shared"))
    host.container(pod="b", uid="recreated").write(cri(now + 1, b"own") + cri(now + 4, b"last"))
    async with installed(server, host) as it:
        await it.ship()
        assert await it.ask("recreated", shared_uid=shared, shared_since=now + 2) == ["own", "shared", "last"]
        assert await it.ask("recreated", shared_uid=shared, count=2) == ["shared", "last"]


async def test_a_namespace_reads_only_its_own_lines_and_a_collector_none(server, host):
    for namespace in ("team", "other"):
        host.container(namespace, uid="same").write(cri(time.time_ns(), namespace.encode()))
    async with installed(server, host) as it:
        await it.ship()
        assert [await it.ask("same", namespace) for namespace in ("team", "other")] == [["team"], ["other"]]
        assert await it.ask("same", "other", keys_of="team") == 403
        with pytest.raises(InfluxError, match="not authorized"):
            await it.writer.rows('SELECT * FROM "log"')


async def test_a_line_past_the_retention_holds_up_no_other(server, host):
    now = time.time_ns()
    host.container(uid="old").write(cri(now - 3 * 86400 * 10**9, b"old") + cri(now, b"new"))
    async with installed(server, host) as it:
        await it.admin.set_up(1, "another")
        assert (await it.ship()).refused == 1
        assert await it.ask("old") == ["new"]


async def test_the_query_of_fissions_cli_finds_the_columns_that_it_reads(server, host):
    host.container(uid="theirs").write(cri(time.time_ns(), b"hello", "stderr"))
    async with installed(server, host) as it:
        await it.ship()
    match = '("funcuid" = $funcuid OR "kubernetes_labels_functionUid" = $funcuid) AND "pod" = $pod AND "time" > $time'
    query = {"db": "fissionFunctionLog", "q": f"select * from /^log*/ where {match} LIMIT 20"}
    query["params"] = json.dumps({"funcuid": "theirs", "pod": "worker", "time": 0})
    url, credentials = f"{server.url}/query", ("admin", PASSWORD)
    reply = await asyncio.to_thread(httpx.post, url, params=query, auth=credentials, trust_env=False, timeout=60)
    (series,) = reply.json()["results"][0]["series"]
    row = dict(zip(series["columns"], *series["values"], strict=True))
    assert row.items() >= {
        ("_seq", "0"),
        ("log", "hello"),
        ("stream", "stderr"),
        ("kubernetes_pod_name", "worker"),
        ("kubernetes_namespace_name", "team"),
        ("kubernetes_docker_id", "a" * 64),
        ("kubernetes_labels_functionName", "hello"),
    }
