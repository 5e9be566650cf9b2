"""The relay's own code, on loopback. tests/cluster/test_forwarding.py has it in a pod."""

import select
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import pytest

from fissile import relay
from fissile.client.pods import endpoints

OK = b"HTTP/1.1 200 OK\r\n\r\n"


@pytest.fixture
def listen():
    with ExitStack() as stack:

        def listen():
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            return listener, f"127.0.0.1:{listener.getsockname()[1]}".encode()

        yield listen


@pytest.fixture
def start(listen):
    """Starts a relay to the given addresses, and gives a function that sends it a request."""

    def serve(listener, allowed):
        with suppress(OSError):
            relay.serve(listener, allowed)

    with ExitStack() as stack:

        def start(*allowed):
            listener, _ = listen()
            threading.Thread(target=serve, args=(listener, allowed), daemon=True).start()

            def send(request):
                client = stack.enter_context(socket.create_connection(listener.getsockname(), 30))
                client.sendall(request)
                return client

            return send

        yield start


def connect(address):
    return b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n\r\n" % (address, address)


def all_of(connection):
    with connection.makefile("rb") as file:
        return file.read()


def test_bytes_pass_both_ways_and_each_end_sees_the_others_close(listen, start):
    service, address = listen()
    client = start(address)(connect(address) + b"sent early")
    client.shutdown(socket.SHUT_WR)
    with service.accept()[0] as accepted:
        assert all_of(accepted) == b"sent early"
        accepted.sendall(b"answered")
    assert all_of(client) == OK + b"answered"


def test_a_client_that_is_still_sending_is_not_reset_when_the_service_hangs_up(listen, start):
    service, address = listen()
    client = start(address)(connect(address))
    with service.accept()[0] as accepted:
        accepted.sendall(b"refused")
    assert all_of(client) == OK + b"refused"
    client.sendall(bytes(16 * 2**20))


def test_it_dials_nothing_but_its_addresses(listen, start):
    (service, address), (other, others) = listen(), listen()
    send = start(address)
    for request, status in (
        (connect(others), b"403"),
        (connect(address + b"0"), b"403"),
        (connect(address.replace(b"127.0.0.1", b"localhost")), b"403"),
        (b"GET http://%s/ HTTP/1.1\r\n\r\n" % address, b"400"),
        (b"\r\n\r\n", b"400"),
        (connect(address)[:-4].ljust(relay.MAX_HEAD_BYTES, b"x"), b"400"),
    ):
        assert all_of(send(request)).split()[1] == status
    assert not select.select([service, other], [], [], 0)[0]


def test_a_service_that_is_down_is_told_with_the_cause(listen, start):
    service, address = listen()
    service.close()
    assert all_of(start(address)(connect(address))) == b"HTTP/1.1 502 Connection refused\r\n\r\n"


def test_past_its_limit_a_connection_waits_until_a_silent_one_is_dropped(listen, start, monkeypatch):
    monkeypatch.setattr(relay, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(relay, "HEAD_SECONDS", 0.2)
    _, address = listen()
    send = start(address)
    silent, waiting = send(b""), send(connect(address))
    assert waiting.recv(100) == OK
    assert select.select([silent], [], [], 0)[0] and silent.recv(1) == b""


def test_it_imports_little():
    listing = "import sys; old = set(sys.modules); import fissile.relay; print(*set(sys.modules) - old)"
    modules = set(subprocess.check_output([sys.executable, "-c", listing], text=True).split())
    assert "socket" in modules and not modules & {"asyncio", "re", "typing", "msgspec", "ssl"}


def pod(name, ready="True", port=9000, **metadata):
    spec = {"containers": [{}, {"ports": [{"name": "web", "containerPort": port}] if port else []}]}
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    return {"metadata": {"name": name, **metadata}, "spec": spec, "status": status}


@pytest.mark.parametrize(
    ("ports", "expected"),
    [
        ([{"port": 443, "targetPort": 8443}, {"port": 80, "targetPort": 8888}], [("a", 8888), ("unnamed", 8888)]),
        ([{"port": 80, "targetPort": "web"}], [("a", 9000)]),
        ([{"port": 443, "targetPort": 8443}], []),
    ],
)
def test_a_services_port_leads_to_the_pods_that_serve(ports, expected):
    pods = [pod("unready", "False"), pod("stopping", deletionTimestamp="now"), pod("a"), pod("unnamed", port=None)]
    assert list(endpoints({"ports": ports}, 80, pods)) == expected
