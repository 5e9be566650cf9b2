"""What a function and a build see of the machine, on a node that runs from a project in the user's home."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import pytest

from fissile.base.errors import UserError
from fissile.model.kinds import FUNCTION
from fissile.testing import node as shipped
from tests.builder.helpers import COPY, BuildClient, script
from tests.harness import install
from tests.support import nodes
from tests.support.node import Node
from tests.support.site import Site
from tests.support.waiting import wait_for
from tests.support.workers import EVALUATOR

pytestmark = pytest.mark.full

PRIVATE = [
    *(".ssh/id_ed25519", ".local/share/keyrings/login", ".nvm/.npmrc", "project/.env", "project/.venv/pip.conf"),
    *("backup.tar", "data/state/secret"),
]


@pytest.fixture(scope="module")
def user():
    """A home folder, outside the /tmp that every sandbox replaces."""
    install.require("bwrap")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture(scope="module")
def node(user):
    venv.create(own := user / "project/.venv", symlinks=True)
    (packages,) = own.glob("lib/*/site-packages")
    packages.rmdir()
    packages.symlink_to(sysconfig.get_path("purelib"))
    (own / "bin/uv").symlink_to(Path(sys.executable).with_name("uv"))
    tools = {".nvm/versions/node/v22/bin/npm": "../lib/says", ".local/bin/composer": "../lib/php/says"}
    files = dict.fromkeys(PRIVATE[:-2], "private") | {"data/model": "weights", "out/.keep": "", "ca.pem": "authority"}
    for tool, library in tools.items():
        files |= {tool: f'#!/bin/sh\ncat "$(dirname "$0")/{library}"', f"{tool}/../{library}": Path(tool).name}
    for name, text in files.items():
        (path := Path(os.path.normpath(user / name))).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o700)
    variables = {
        "HOME": str(user),
        "PATH": os.pathsep.join([*(str((user / tool).parent) for tool in tools), os.defpath]),
        "FISSILE_MOUNTS": f"~/data, {user}/out:rw",
        "CURL_CA_BUNDLE": str(user / "ca.pem"),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shipped, "PROGRAM", (str(own / "bin/python"), *shipped.PROGRAM[1:]))
        with Node(user / "data/state", variables) as running:
            running.cli("backup", user / "backup.tar")
            running.function("look", EVALUATOR, resources={"limits": {"memory": "100Mi"}})
            yield running


def evaluate(node, expression):
    return node.call("/look", body=expression).json()


def test_a_function_reads_no_private_file(node, user):
    paths = [str(user / name) for name in PRIVATE] + ["/etc/shadow", "/etc/ssh", "/etc/ssl/private", "/var/log"]
    assert evaluate(node, f"[path for path in {paths} if os.path.exists(path)]") == []
    assert all((user / name).exists() for name in PRIVATE)
    assert evaluate(node, "subprocess.getoutput('find /run /var -type s ! -path /run/fissile/\\\\*')") == ""
    assert evaluate(node, "subprocess.getoutput('find /etc -type f -readable ! -perm -o=r')") == ""


def test_it_has_its_interpreters_names_authorities_and_mounts(node, user):
    authorities = "len(__import__('ssl').create_default_context().get_ca_certs())"
    for expression, expected in {
        "sys.base_prefix": sys.base_prefix,
        "__import__('flask').Flask.__name__": "Flask",
        "subprocess.getoutput('npm; composer')": "npmcomposer",
        "Path('/etc/resolv.conf').read_text()": Path("/etc/resolv.conf").read_text(),
        "__import__('socket').gethostbyname('localhost')": socket.gethostbyname("localhost"),
        authorities: int(subprocess.check_output([sys.executable, "-c", f"print({authorities})"], env={})),
        "bool(__import__('multiprocessing').Lock())": True,
        f"Path('{user}/data/model').read_text()": "weights",
        f"Path('{user}/data/model').write_text('')": "OSError",
        f"Path('{user}/out/result').write_text('done')": 4,
    }.items():
        assert evaluate(node, expression) == expected, expression
    assert (user / "out/result").read_text() == "done"


def test_nor_does_a_build(node, user):
    seen = f"cd {user}; ls -d {' '.join(PRIVATE)} 2>/dev/null || :; npm; cat data/model $CURL_CA_BUNDLE"
    with Site(node.api, [node.url]) as site:
        builder = BuildClient(site, node.cli)
        builder.ended(name := builder.package(builder.environment(), script(f"({seen}) > seen\n{COPY}")))
        assert builder.result(name)["seen"] == b"npmweightsauthority"


def test_files_in_memory_count_against_the_limit(node):
    for folder in ("/dev", "/run", "/etc", "/"):
        assert evaluate(node, f"os.access('{folder}', os.W_OK)") is False, folder
    fill = "[Path(f'/dev/shm/{n}').write_bytes(bytes(1 << 20)) for n in range(95)]"
    node.call("/look", body=fill)
    wait_for(lambda: "ran out of memory" in str(node.api.get(FUNCTION, "default", "look")["status"]), "its end", 20)


@pytest.mark.long
def test_a_mapped_file_counts_once_and_a_home_in_memory_counts_too():
    mapped = (
        "globals().update(m=__import__('mmap').mmap(f := os.open('/dev/shm/a', os.O_RDWR | os.O_CREAT), "
        "os.ftruncate(f, 110 << 20) or 110 << 20)) or sum(m.write(bytes(1 << 20)) for _ in range(110))"
    )
    with tempfile.TemporaryDirectory(dir="/dev/shm") as home, Node(Path(home)) as node:
        for name in ("maps", "look"):
            node.function(name, EVALUATOR, resources={"limits": {"memory": "200Mi"}})
        assert node.call("/maps", body=mapped).json() == 110 << 20
        worker = node.call("/maps", body="os.environ['FISSILE_WORKER_DIR']").text
        node.call("/look", body="[Path(f'/tmp/{n}').write_bytes(bytes(1 << 20)) for n in range(200)]")
        wait_for(lambda: "ran out of memory" in str(node.api.get(FUNCTION, "default", "look")["status"]), "its end")
        assert node.call("/maps", body="os.environ['FISSILE_WORKER_DIR']").text == worker


@pytest.mark.long
def test_a_runner_hides_the_same_and_its_secret_even_in_a_mount(user, tmp_path):
    (shared := user / "shared").mkdir()
    for name, text in {"shared/secret": nodes.SECRET, "shared/model": "weights", "notes": "private"}.items():
        (user / name).write_text(text)
    variables = {"FISSILE_NODE_SECRET_FILE": str(shared / "secret"), "FISSILE_MOUNTS": str(shared)}
    with nodes.on_loopback(tmp_path, variables, runners=1) as site:
        path = site.api.function("look", EVALUATOR)
        seen = [
            site.lb.call(path, "POST", f"Path('{user}/{name}').read_text()".encode()).json()
            for name in ("shared/model", "shared/secret", "notes")
        ]
    assert seen == ["weights", "PermissionError", "FileNotFoundError"]


@pytest.mark.parametrize(
    "kind", [{}, *(pytest.param({"FN_NODE_TYPE": name}, marks=pytest.mark.long) for name in ("api", "pure-runner"))]
)
def test_off_loopback_a_node_with_no_sandbox_starts_only_if_its_code_is_trusted(tmp_path, kind):
    # It is no loopback address to the node, and yet only this machine reaches it.
    variables = kind | {"PATH": str(tmp_path), "FISSILE_HOST": "127.1", "FISSILE_NODE_SECRET": nodes.SECRET}
    variables |= {"FN_PUBLIC_LB_URL": "http://127.0.0.1:1"}
    assert not shutil.which("bwrap", path=variables["PATH"])
    with pytest.raises(UserError, match=r"no sandbox \(install bubblewrap.*--trust-code"), Node(tmp_path, variables):
        pass
    trusted = nodes.Member(tmp_path / "trusted", variables | {"FISSILE_TRUST_CODE": "true", "FN_PORT": "0"})
    if kind:
        trusted.variables["FN_GRPC_PORT"] = "0"
        try:
            trusted.launch().ready()
        finally:
            trusted.stop()
    else:
        Node(tmp_path, variables, ["--trust-code"]).start().stop()
