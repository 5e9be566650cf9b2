"""A slot is free only when its code is, on the embedded node."""

import socket
import struct

from tests.support.site import Site

STREAM = """
import socket, uuid
from flask import request

WORKER = uuid.uuid4().hex

def main():
    if "gate" not in request.args:
        return {"worker": WORKER}
    host, port = request.args["gate"].split(":")

    def parts():
        yield WORKER
        with socket.create_connection((host, int(port))) as gate:
            gate.sendall(WORKER.encode())
            gate.recv(1)

    return parts()
"""


def leave_a_blocked_stream(site, name, gate):
    """Returns its worker. The client resets its connection, so that the router need not wait to see it go."""
    with site.http.stream("GET", f"{site.routers[0]}/{name}", params={"gate": "{}:{}".format(*gate.address)}) as reply:
        [worker] = gate.wait_for(1)
        sock = reply.extensions["network_stream"].get_extra_info("socket")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return worker


def test_the_next_caller_does_not_wait_behind_a_stream_that_was_left(node):
    with Site(node.api, [node.url]) as site, site.gate() as gate:
        name = site.deploy(site.environment(), STREAM)
        stuck = leave_a_blocked_stream(site, name, gate)
        assert site.call(name)["worker"] != stuck
