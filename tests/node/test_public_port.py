"""A node's public port: TLS from files, and a socket that outlives the node."""

import asyncio
import os
import shutil
import signal
import socket
import ssl
import subprocess
from collections import Counter
from types import SimpleNamespace

import aiohttp
import pytest

from fissile.base.errors import UserError
from fissile.base.tasks import running
from fissile.cli.main import main
from fissile.http.server.certificate import KeyPair
from fissile.http.server.certificate_set import CertificateSet
from fissile.http.server.listener import Server
from fissile.node import isolation, options
from fissile.testing import node as shipped
from tests.harness import install
from tests.support.certificates import trusting, write_pair
from tests.support.node import Node
from tests.support.waiting import eventually


def issue(live, name):
    """As certbot leaves it: links into an archive, which a renewal points at new files."""
    archive = live.parent / "archive" / f"{name}-{os.urandom(4).hex()}"
    archive.mkdir(parents=True)
    (folder := live / name.removeprefix("*.")).mkdir(parents=True, exist_ok=True)
    (live / "README").touch()
    certificate = write_pair(archive, name)
    for link, file in (("fullchain.pem", "tls.crt"), ("privkey.pem", "tls.key")):
        (folder / link).unlink(missing_ok=True)
        (folder / link).symlink_to(archive / file)
    return certificate


async def test_each_name_gets_its_certificate_and_a_bad_one_harms_no_other(tmp_path, caplog):
    live = tmp_path / "live"
    first, wild = issue(live, "a.test"), issue(live, "*.b.test")
    certificates = CertificateSet([live])
    server = Server(lambda request: request.respond(200), tls=certificates.tls)
    port = await server.listen("127.0.0.1", 0)

    async def serves(name, certificate):
        try:
            _, writer = await asyncio.open_connection(
                "127.0.0.1", port, ssl=trusting(certificate), server_hostname=name
            )
        except ssl.SSLCertVerificationError:
            return False
        writer.transport.abort()
        return True

    async with running({"reloads": certificates.follow(0.01)}):
        assert await serves("A.test", first) and await serves("x.b.test", wild)
        (live / "a.test/privkey.pem").write_text("half of a renewal")
        exact, renewed = issue(live, "x.b.test"), issue(live, "*.b.test")
        await eventually(lambda: serves("y.b.test", renewed))
        assert await serves("a.test", first) and await serves("x.b.test", exact)
        caplog.clear()
        live.rename(tmp_path / "gone")
        await eventually(lambda: "certificate not reloaded" in caplog.text)
        assert await serves("a.test", first)
    server.close()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda here, other: shutil.copy(other / "tls.key", here), "is not the key of the first certificate"),
        (lambda here, _: (here / "tls.key").unlink(), "tls.key: No such file"),
        (lambda here, _: (here / "tls.key").write_text(""), "Give both as PEM"),
        (lambda here, _: shutil.copy(here / "tls.key", here / "tls.crt"), "has no certificate"),
        (lambda here, _: (here / "tls.crt").write_bytes(bytes(2**20 + 1)), "over 1 MiB"),
        (lambda here, _: (here / "tls.crt").unlink(), "has no fullchain.pem or tls.crt"),
    ],
)
def test_a_bad_pair_is_named(tmp_path, damage, message):
    for name in ("here", "other"):
        (tmp_path / name).mkdir()
        write_pair(tmp_path / name)
    damage(tmp_path / "here", tmp_path / "other")
    with pytest.raises(UserError, match=message):
        CertificateSet([tmp_path / "here"])


def test_a_folder_may_have_a_thousand_certificates_and_no_more(tmp_path):
    write_pair(one := tmp_path, "a.test")
    (live := tmp_path / "live").mkdir()
    for number in range(1000):
        (live / str(number)).symlink_to(one)
    assert len(CertificateSet([live]).names()) == 1000
    (live / "more").symlink_to(one)
    with pytest.raises(UserError, match="over 1000 certificates"):
        CertificateSet([live])


def test_one_file_from_windows_may_hold_both(tmp_path):
    certificate, both = write_pair(tmp_path, "a.test"), tmp_path / "both.pem"
    both.write_text((tmp_path / "tls.key").read_text() + certificate, encoding="utf-8-sig", newline="\r\n")
    assert CertificateSet([KeyPair(both, both)]).names() == ["a.test"]


def test_a_public_socket_from_systemd_needs_the_sandbox():
    workers, on_loopback = SimpleNamespace(lack_of_sandbox=lambda: "no bwrap"), options.Options()
    isolation.check(workers, on_loopback, ["127.0.0.1"])
    with pytest.raises(UserError, match=":: is not a loopback address"):
        isolation.check(workers, on_loopback, ["::"])


@pytest.mark.full
def test_systemd_reads_the_units_as_they_were_meant(tmp_path, capsys):
    install.require("systemd-analyze")
    socket = ["systemd", "socket", "--listen", "443", "--listen", "[::1]:8443"]
    for words in (socket, ["systemd", "service", "--tls-cert", '/a b/100%n/"x"']):
        assert not main(words)
        (tmp_path / f"fissile.{words[1]}").write_text(capsys.readouterr().out)
    command = ["systemd-analyze", "verify", *tmp_path.iterdir()]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    dumped = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"SYSTEMD_LOG_LEVEL": "debug"})
    assert r'start "--tls-cert=/a b/100%n/\"x\""' in dumped.stdout


@pytest.mark.parametrize(
    "words",
    [
        ["socket", "--listen", "example.com:443"],
        ["socket", "--listen", "70000"],
        ["service", "--user", "root\nExecStartPre=/bin/id"],
        ["service", "--tls-cert", "a\nExecStartPre=/bin/id"],
        ["service", "--tls-key", "alone"],
        ["service", "--memory-budget", "much"],
    ],
)
def test_no_unit_is_printed_that_would_not_work(words, capsys):
    assert main(["systemd", *words])
    assert capsys.readouterr().out == ""


async def test_a_restart_under_load_fails_no_call(tmp_path, monkeypatch):
    """This process holds the socket, and passes it on as systemd does."""
    certificate = issue(tmp_path / "live", "a.test")
    held = socket.create_server(("127.0.0.1", 0), backlog=4096)
    node = Node(tmp_path / "home", {"LISTEN_FDS": "1"}, ["--tls-cert", str(tmp_path / "live")])
    url, outcomes = f"https://127.0.0.1:{held.getsockname()[1]}", Counter()
    code = "import time\nfrom flask import request\ndef main():\n    time.sleep(float(request.data))\n    return 'done'"

    def start():
        with monkeypatch.context() as patch:
            popen, passing = subprocess.Popen, f'LISTEN_PID=$$ exec "$@" 3<&{held.fileno()} {held.fileno()}<&-'
            patch.setattr(shipped, "PROGRAM", ("bash", "-c", passing, "bash", *shipped.PROGRAM))
            patch.setattr(subprocess, "Popen", lambda *words, **more: popen(*words, **more, pass_fds=[held.fileno()]))
            node.start()

    async def call(session, seconds="0", path="/work"):
        try:  # a POST, which no client sends again by itself
            async with session.post(url + path, data=seconds.encode(), server_hostname="a.test") as reply:
                outcomes[reply.status, await reply.text()] += 1
        except aiohttp.ClientError as error:
            outcomes[repr(error)] += 1

    async def load(*, keeps_alive):
        connector = aiohttp.TCPConnector(ssl=trusting(certificate), force_close=not keeps_alive)
        async with aiohttp.ClientSession(connector=connector) as session:
            while not is_over:
                await call(session)

    async def served_more():
        before = outcomes.total()
        await eventually(lambda: outcomes.total() > before + 50, "calls", 90)

    with held:
        start()
        try:
            node.function("work", code, requestsPerPod=16)
            node.function("cold", code, onceOnly=True)
            assert f"answer at https://a.test:{held.getsockname()[1]}," in node.output()
            is_over = False
            callers = [asyncio.create_task(load(keeps_alive=bool(number % 2))) for number in range(8)]
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trusting(certificate))) as session:
                slow = asyncio.create_task(call(session, "1.5"))
                await served_more()
                node.process.send_signal(signal.SIGTERM)
                # Each needs a new worker, which a node that is stopping must still start.
                cold = asyncio.gather(*(call(session, path="/cold") for _ in range(3)))
                assert await asyncio.to_thread(node.process.wait, 90) == 0
                node.api.close()
                await asyncio.to_thread(start)
                await asyncio.gather(slow, cold)
            await served_more()
            is_over = True
            await asyncio.gather(*callers)
        finally:
            node.stop()
    assert list(outcomes) == [(200, "done")], (outcomes, node.output())
