"""`fissile start`, `make start` and `fissile dev`, as processes."""

import json
import os
import re
import signal
import socket
import stat
import subprocess
from pathlib import Path

import httpx
import pytest

from fissile.settings.router import Login, RouterSettings
from fissile.testing.node import PROGRAM, Node
from tests.support.settings import as_variable
from tests.support.terminal import alive, descendants, in_a_terminal
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
FREE_PORTS = ("--port", "0", "--api-port", "0")


def get(url):
    return httpx.get(url, trust_env=False, timeout=60)


def test_a_node_serves_its_example_refuses_bad_input_and_survives_a_kill(start_node, fissile, monkeypatch):
    node = start_node(arguments=["--example", ROOT / "examples" / "hello"])
    monkeypatch.setenv("FISSILE_HOME", str(node.home.root))
    url = wait_for(lambda: re.search(r"^curl (\S+)$", node.output(), re.M), "the curl line", 90)[1]
    assert url.startswith("http://127.0.0.1:")
    assert get(url).text == "Hello, world!\n"
    fissile("fn create --name hi --env python --code hi.py --url /hi")
    assert node.call("/hi").text == "hi"
    fissile("fn update --name hello --code hi.py")

    second = node.cli("start", *FREE_PORTS, check=False)
    assert (second.returncode, second.stderr.count("\n")) == (1, 1)
    assert "Another node is running" in second.stderr
    api = json.loads(node.home.address.read_text())["api"]
    assert get(f"{api}/apis/fission.io/v1/functions").status_code == 401
    assert stat.S_IMODE(node.home.token.stat().st_mode) == 0o600
    with monkeypatch.context() as remote:
        remote.setenv("FISSILE_URL", api)
        remote.setenv("FISSILE_TOKEN", "wrong")
        assert "Set FISSILE_TOKEN" in fissile.refuses("fn list")

    workers = descendants(node.process.pid)
    assert workers
    node.stop(signal.SIGKILL)
    assert node.home.address.exists()
    assert "No node is running" in fissile.refuses("fn list")
    node.start()
    assert node.call("/hi").text == "hi"
    assert node.call("/hello").text == "hi", "the example is deployed only the first time"
    wait_for(lambda: not alive(workers), "the killed node's workers to end")

    workers = descendants(node.process.pid)
    assert node.stop(signal.SIGINT) == 0
    wait_for(lambda: not alive(workers), "the workers to end")


@pytest.mark.parametrize("flag", ["--port", "--api-port"])
def test_a_taken_port_is_one_line(tmp_path, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = Node(tmp_path).cli("start", *FREE_PORTS, flag, port, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    assert f"Port {port} is taken" in done.stderr
    assert f"with {flag}" in done.stderr


def test_a_missing_example_starts_nothing(fissile):
    assert "gone does not exist" in fissile.refuses("start --example gone")
    assert not Path(os.environ["FISSILE_HOME"]).exists()


@pytest.mark.full
def test_a_token_opens_the_routes_of_a_router_that_asks_for_one(start_node, tmp_path):
    for name, text in {"username": "admin", "password": "pass word", "jwtSigningKey": "k" * 32}.items():
        (tmp_path / name).write_text(text)
    node = start_node(variables=dict([as_variable(RouterSettings(login=Login(secret_dir=str(tmp_path))))]))
    path = node.function("guarded", "def main(): return 'in'")
    token = node.cli("token", "create", "--username", "admin", "--password", "-", input="pass word\r\n").stdout.strip()
    assert (node.call(path).status, node.call(path, headers={"Authorization": f"Bearer {token}"}).text) == (401, "in")
    assert node.cli("fn", "test", "--name", "guarded").stdout == "in"
    refused = node.cli("token", "create", "--username", "admin", "--password", "guess", check=False)
    assert (refused.returncode, "the password is wrong" in refused.stderr) == (1, True)


@pytest.mark.full
def test_dev_starts_a_node_and_follows_saves_and_output(tmp_path):
    code = tmp_path / "app.py"
    code.write_text("def main():\n    print('called the first')\n    return 'first'\n")
    command, variables = [*PROGRAM, "dev", code, *FREE_PORTS], Node(tmp_path / "home").variables
    with in_a_terminal(command, tmp_path / "log", env=variables) as (_, printed):
        url = printed(r"^(http\S+) is up to date")[1]
        assert get(url).text == "first"
        printed("^called the first$")
        code.write_text("def main(:\n")
        printed("SyntaxError")
        assert get(url).text == "first"
        code.write_text("def main():\n    print('called the second')\n    return 'second'\n")
        wait_for(lambda: get(url).text == "second", "the saved edit", 90)
        printed("^called the second$")


@pytest.mark.full
def test_spec_apply_watch_follows_code_and_specs(start_node, tmp_path):
    node, project = start_node(), tmp_path / "project"
    project.mkdir()
    (project / "a.py").write_text("def main():\n    return 'first'\n")
    node.cli("spec", "init", cwd=project)
    command = [*PROGRAM, "spec", "apply", "--watch"]
    with in_a_terminal(command, tmp_path / "log", env=node.variables, cwd=project) as (_, printed):
        printed("Watching")
        node.cli(
            *["fn", "create", "--spec", "--name", "a", "--env", "python", "--code", "a.py", "--url", "/a"], cwd=project
        )
        wait_for(lambda: node.call("/a").text == "first", "the new spec", 90)
        (project / "a.py").write_text("def main():\n    return 'second'\n")
        wait_for(lambda: node.call("/a").text == "second", "the new code", 90)


@pytest.mark.full
@pytest.mark.timeout(900)
def test_make_start_in_a_fresh_clone(tmp_path):
    clone = tmp_path / "clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    variables = {key: value for key, value in Node(tmp_path / "home").variables.items() if not key.startswith("MAKE")}
    command = ["make", "start", f"ARGS={' '.join(FREE_PORTS)}"]
    with in_a_terminal(command, tmp_path / "log", env=variables, cwd=clone) as (_, printed):
        line = printed(r"^curl \S+$", timeout=800)[0]
        assert (
            subprocess.check_output(line, shell=True, text=True, env={"PATH": os.environ["PATH"]}) == "Hello, world!\n"
        )
        blocks = re.findall(r"^```sh\n(.*?)^```", (clone / "README.md").read_text(), re.M | re.S)
        script = next(block for block in blocks if "fissile deploy" in block)
        assert subprocess.check_output(["bash", "-ec", script], cwd=clone, env=variables | {"no_proxy": "*"}) == b'"hi"'


def test_the_testing_node_ignores_a_shell_that_is_set_up_for_another_node(tmp_path, monkeypatch):
    monkeypatch.setenv("FN_NODE_TYPE", "lb")
    monkeypatch.setenv("FISSILE_HOST", "127.0.0.9")
    with Node(tmp_path) as node:
        assert node.url.startswith("http://127.0.0.1:")
