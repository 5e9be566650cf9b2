"""`fn log` on the embedded node. tests/cluster/test_logs.py has it read pods and InfluxDB."""

import time
from types import SimpleNamespace

import pytest

from fissile.workers.local import logfiles
from tests.harness import install
from tests.support.waiting import wait_for

FAILS = "    raise ValueError('the end')\n"
STYLES = {
    "plain": "def main():\n" + FAILS,
    "awaited": "async def main():\n" + FAILS,
    "wsgi": "def main(environ, start_response):\n" + FAILS,
    "asgi": "async def main(scope, receive, send):\n" + FAILS,
}


@pytest.fixture(scope="module", autouse=True)
def small_pool(node):
    node.cli("env", "create", "--name", "python", "--image", "builtin:python", "--poolsize", "1")


@pytest.mark.parametrize("name", STYLES)
def test_a_request_id_finds_that_calls_traceback_alone(node, name):
    path = node.function(name, STYLES[name])
    _, wanted, _ = (node.call(path).headers["X-Fission-Request-Id"] for _ in range(3))
    wait_for(lambda: node.logs(name).count("failed:") == 3, "all three in the log")
    found = node.cli("fn", "log", "--name", name, "--request-id", wanted).stdout
    assert found.startswith(f"Request {wanted} failed:\nTraceback") and found.endswith("ValueError: the end\n")
    assert found.count("Traceback") == 1


def test_workers_are_merged_in_time_order_across_a_rotation(node, monkeypatch):
    node.function("merged", "def main():\n    return ''\n")
    monkeypatch.setattr(logfiles, "PART_BYTES", 20)
    files, now = [logfiles.LogFile(node.home.root, "default", name) for name in ("b", "a")], time.time()
    for hours in range(6, 0, -1):
        monkeypatch.setattr(logfiles, "time", SimpleNamespace(time=lambda hours=hours: now - hours * 3600))
        files[hours % 2].write(b"%d hours\n" % hours)
        files[hours % 2].file_under("merged")

    def shown(*flags):
        return node.cli("fn", "log", "--name", "merged", *flags).stdout.splitlines()

    assert shown() == [f"{hours} hours" for hours in range(6, 0, -1)]
    assert shown("--since", "150m", "-d") == ["b 2 hours", "a 1 hours"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--dbtype influxdb", "no log database"),
        ("--request-id a/b", "X-Fission-Request-Id"),
        ("-f --since 5m", "either --follow or --since"),
    ],
)
def test_what_cannot_be_answered_is_refused(node, flags, cause):
    node.function("quiet", "def main():\n    return ''\n")
    done = node.cli("fn", "log", "--name", "quiet", *flags.split(), check=False)
    assert done.returncode and cause in done.stderr and "Traceback" not in done.stderr


@pytest.mark.full
def test_node_js_names_the_request_too(node, tmp_path):
    install.require("node")
    (code := tmp_path / "fails.js").write_text("module.exports = async () => { throw new Error('the end'); };\n")
    node.cli("fn", "create", "--name", "js", "--env", "node", "--code", code, "--url", "/js")
    wanted = node.call("/js").headers["X-Fission-Request-Id"]
    found = wait_for(lambda: node.cli("fn", "log", "--name", "js", "--request-id", wanted).stdout, "its stack")
    assert found.startswith(f"Request {wanted} failed: Error: the end\n    at ")
