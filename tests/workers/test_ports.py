"""A command's port is closed to other machines. The test's two machines are network namespaces of its own."""

import os
import socket
import subprocess
import sys

import psutil
import pytest

from fissile.protocol.agent import LoadFailed
from fissile.workers.local import loopback, ports

NETWORK = """
ip link set lo up
unshare --net sh -c 'echo $$; exec sleep 60' | {
    read -r other
    trap 'kill $other' EXIT
    ip link add here type veth peer name there netns $other
    ip address add 192.0.2.1/24 dev here
    ip link set here up
    nsenter --net --target $other sh -ec 'ip address add 192.0.2.2/24 dev there; ip link set there up'
    "$@" $other
}
"""
# It stands for the node, and has no privilege.
NODE = """
import os, subprocess, sys
from fissile.workers.local.ports import confined_listeners

serve = "import socket; a = socket.create_server(('', 81 << 8)); " \\
    "b = socket.create_server(('::', 82 << 8), family=socket.AF_INET6, dualstack_ipv6=True); print(flush=True); input()"
with subprocess.Popen([sys.executable, "-c", serve], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
    print(server.stdout.readline().decode(), end="", flush=True)
    input()
    print(sorted(confined_listeners(server.pid)), flush=True)
    input()
    server.communicate(b"\\n")
"""
SCENARIO = """
import subprocess, sys

def reached(host, *before):
    probe = "import socket; print([not socket.socket().connect_ex((%r, port << 8)) for port in (81, 82)])" % host
    subprocess.run([*before, sys.executable, "-c", probe], check=True)

other = ["nsenter", "--net", "--target", sys.argv[2]]
command = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", sys.executable, "-c", sys.argv[1]]
with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node:
    node.stdout.readline()
    reached("192.0.2.1", *other)
    print(file=node.stdin, flush=True)
    print(node.stdout.readline(), end="", flush=True)
    reached("192.0.2.1", *other)
    reached("127.0.0.1")
    node.communicate("\\n")
"""


@pytest.mark.full
def test_a_listener_on_every_address_is_left_with_loopback_alone():
    command = ["unshare", "--map-root-user", "--net", "sh", "-ec", NETWORK, "sh", sys.executable, "-c", SCENARIO, NODE]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=60, check=True).stdout.splitlines()
    assert printed == ["[True, True]", "[('0.0.0.0', 20736), ('::', 20992)]", "[False, False]", "[True, True]"]


def test_a_listener_that_cannot_be_confined_is_refused_unless_that_is_allowed(monkeypatch):
    me = psutil.Process().pid
    monkeypatch.setattr(ports, "_PIDFD_GETFD", 9999)  # as on an old kernel
    assert not ports.can_confine()
    monkeypatch.setattr(ports, "_tree", lambda leader: [psutil.Process(leader)])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert listener.getsockname() in ports.confined_listeners(me)
        monkeypatch.setattr(ports, "is_loopback", lambda _host: False)
        with pytest.raises(LoadFailed, match=r"OpenPort.*the variable HOST.*FISSILE_OPEN_PORT=true"):
            ports.confined_listeners(me)
        monkeypatch.setattr(psutil.Process, "environ", lambda _self: {"FISSILE_OPEN_PORT": "true"})
        assert listener.getsockname() in ports.confined_listeners(me)


# These bind and never listen, or listen for no longer than it takes to print.
BINDS = "import socket; s = socket.socket(socket.%s); s.bind((%r, 0)); print(s.getsockname()[0])"
LISTENS = "const s = require('net').createServer().listen(%s, () => { console.log(s.address().address); s.close() })"


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ([sys.executable, "-c", BINDS % ("AF_INET", "")], "own\n127.0.0.1\n"),
        ([sys.executable, "-c", BINDS % ("AF_INET6", "::")], "own\n::1\n"),
        (["FISSILE_OPEN_PORT=true", sys.executable, "-c", BINDS % ("AF_INET", "")], "own\n0.0.0.0\n"),
        *(
            pytest.param(["node", "-e", LISTENS % given], f"{bound}\n", marks=pytest.mark.full)
            for given, bound in [("'0'", "127.0.0.1"), ("{port: 0, host: '::'}", "127.0.0.1"), ("0, '::1'", "::1")]
        ),
    ],
)
def test_where_none_can_be_confined_node_and_python_are_given_loopback(tmp_path, command, printed):
    (sockets := tmp_path / "Application Support").mkdir()
    (tmp_path / "sitecustomize.py").write_text("print('own')")
    variables = os.environ | {"PYTHONPATH": str(tmp_path)} | dict(one.split("=") for one in command[:1] if "=" in one)
    shell = ["/bin/sh", "-c", loopback.install(sockets) + 'shift 2; exec env "$@"', "sh", "", sockets, *command]
    assert subprocess.run(shell, env=variables, stdout=subprocess.PIPE, text=True, timeout=60).stdout == printed
