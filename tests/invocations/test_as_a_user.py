"""The CLI, scripts, the pytest fixture and Node, on the embedded node."""

import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from fissile.model.kinds import FUNCTION, HTTP_TRIGGER
from tests.harness import install, network
from tests.invocations.jobs import ASYNC
from tests.support.waiting import wait_for

DOUBLE = "from flask import request\n\ndef main():\n    return 1 // request.json * 0 + request.json * 2\n"
SCRIPT = """
import fissile_sdk as sdk
failed = sdk.map("double", [4, 0], return_exceptions=True)[1]
print(sdk.call("double", 2), sdk.spawn("double", 3).result(), failed.cause)
print(sdk.state.increment("runs"), sdk.State("double").set("k", 1) > 0)
"""
IN_NODE = """
const found = [await call("double", 2), await (await spawn("double", 3)).result(), await call("half", 5)];
const errors = await map("double", [4, 0]).catch((error) => error.errors);
const thrown = await (await spawn("half", "x")).result().catch((error) => [error.cause, error.code]);
await state.set("k", { a: 1 }, { ttl: 60 });
const { version } = await state.entry("k");
found.push(errors.get(1).cause, thrown, await state.compareAndSwap("k", version + 1, 0), await state.get("k"));
found.push(await state.update("list", (old) => [...old, 1], []), await state.increment("n", 2), await state.keys());
"""
FROM_NODE = (
    '[4,6,2.5,"ZeroDivisionError: integer division or modulo by zero",["TypeError: no number","failed"],'
    'false,{"a":1},[1],2,["k","list","n"]]'
)
HALF = """
module.exports = async ({ request }) => {
  if (typeof request.body !== "number") throw new TypeError("no number");
  return { status: 200, body: JSON.stringify(request.body / 2), headers: { "Content-Type": "application/json" } };
};
"""


@pytest.fixture(scope="module")
def double(node):
    node.function("double", DOUBLE, route=False)


def run(node, *command, **options):
    done = subprocess.run(command, env=node.variables, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_last_nights_failed_run_and_its_traceback_are_one_command_away(node):
    code = """
    import time, fissile_sdk
    def main():
        runs = fissile_sdk.state.increment("runs")
        time.sleep(2.2 * (runs == 2))
        return {"rows": 1 / (runs - 1)}
    """
    node.function("report", code, route=False)
    node.cli("tt", "create", "--name", "nightly", "--function", "report", "--cron", "@every 1s")
    wait_for(lambda: "skipped" in node.cli("invocation", "list", "--timer", "nightly").stdout)
    node.cli("tt", "update", "--name", "nightly", "--cron", "@yearly")
    assert "rows" in node.cli("tt", "run", "--name", "nightly").stdout
    node.stop()
    shown = node.start().cli("tt", "get", "--name", "nightly").stdout
    assert re.search(r"succeeded.*Last failure:.*line 6, in main.*ZeroDivisionError: division by zero", shown, re.S)
    assert "No tick was fired" in shown
    logs = re.search(r"^Log: +fissile (.*)", shown, re.M)[1]
    assert "ZeroDivisionError" in node.cli(*logs.split()).stdout
    assert re.search(r"^report +[3-9] +- +1 +<", node.cli("top").stdout, re.M)
    assert "ZeroDivisionError" in node.cli("fn", "describe", "--name", "report").stdout.partition("Last failures")[2]


@pytest.mark.parametrize(
    "app",
    [
        "import flask\napp = flask.Flask(__name__)\n@app.post('/')\ndef work():\n    raise KeyError('hush')\n",
        "import fastapi\napp = fastapi.FastAPI()\n@app.post('/')\ndef work():\n    raise KeyError('hush')\n",
        "async def main():\n    raise KeyError('hush' + ' and more' * 5000)\n",
    ],
    ids=["flask", "fastapi", "long"],
)
def test_a_traceback_reaches_the_history_and_no_caller(node, tmp_path, request, app):
    name = f"fails-{request.node.callspec.id}"
    (tmp_path / "main.py").write_text(app)
    node.deploy(tmp_path, name, async_retry_max_attempts=1)
    replies = [node.call(f"/{name}", "POST"), accepted := node.call(f"/{name}", "POST", headers=ASYNC)]
    replies.append(node.call(accepted.headers["Location"] + "/result?wait=30"))
    assert [(one.status, "hush" in one.text + str(one.headers)) for one in replies] == [(500, 0), (202, 0), (500, 0)]
    assert node.cli("invocation", "list", "--function", name).stdout.count("KeyError: 'hush") == 2
    assert "main.py" in node.cli("invocation", "get", accepted.json()["invocationId"]).stdout


def test_flags_and_the_project_file_set_the_policy_and_dead_letters_are_handled(node, tmp_path, double):
    (tmp_path / "main.py").write_text(
        "import fissile_sdk\ndef main():\n    return str(1 / fissile_sdk.state.get('n', 0))\n"
    )
    (tmp_path / "fissile.toml").write_text(
        'invocation_mode = "async"\nasync_retry_max_attempts = 1\nasync_max_age = "1h"'
    )
    node.cli("deploy", tmp_path, "--name", "hook")
    node.cli("fn", "update", "--name", "hook", "--async-on-failure", "double", "--state-ttl", "1.5h")
    spec = node.api.get(FUNCTION, "default", "hook")["spec"]
    assert (spec["state"], spec["invocation"]["maxAge"]) == ({"defaultTTL": "5400s"}, "3600s")
    node.cli("fn", "update", "--name", "hook", "--async-on-failure", "")
    first, second, _ = (node.call("/hook", "POST").json()["invocationId"] for _ in range(3))
    wait_for(lambda: node.cli("fn", "dlq", "list", "--function", "hook").stdout.count("retries exhausted") == 3)
    assert "ZeroDivisionError" in node.cli("invocation", "result", first, check=False).stderr
    node.cli("fn", "state", "set", "--name", "hook", "--key", "n", "--value", "4")
    node.cli("invocation", "retry", first)
    node.cli("fn", "dlq", "redrive", "--id", second)
    assert [node.cli("invocation", "result", one).stdout for one in (first, second)] == ["0.25"] * 2
    assert "Add --yes" in node.cli("fn", "dlq", "purge", check=False, stdin=subprocess.DEVNULL).stderr
    assert "Deleted 1" in node.cli("fn", "dlq", "purge", "--function", "hook", "--yes").stderr
    (tmp_path / "fissile.toml").write_text("")
    node.cli("deploy", tmp_path, "--name", "hook")
    assert "invocation" not in node.api.get(FUNCTION, "default", "hook")["spec"]
    assert "invocationMode" not in node.api.get(HTTP_TRIGGER, "default", "hook")["spec"]


def test_sticky_routing_gives_a_key_one_writer(node):
    code = "import time\ndef main():\n    return [time.time(), time.sleep(0.05), time.time()]\n"
    node.function("sticky", code, state={"sticky": {"source": "queryparam", "name": "cart"}})
    with ThreadPoolExecutor(6) as threads:
        spans = sorted(threads.map(lambda _: node.call("/sticky?cart=1").json(), range(18)))
    assert all(before[2] <= after[0] for before, after in pairwise(spans))


def test_a_script_reaches_the_clis_target(node, double):
    printed = run(node, sys.executable, "-c", SCRIPT)
    assert printed == "4 6 ZeroDivisionError: integer division or modulo by zero\n1 True\n"


def test_a_script_with_no_target_is_told_so(node, tmp_path):
    variables = node.variables | {"FISSILE_HOME": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=variables, capture_output=True, text=True, timeout=60)
    assert "fissile start" in done.stderr.splitlines()[-1]


def test_the_pytest_fixture_leads_the_sdk_to_its_node(node, tmp_path):
    (tmp_path / "triple.py").write_text("from flask import request\ndef main():\n    return request.json * 3\n")
    test = """
    import fissile_sdk
    def test_it(fissile_node):
        fissile_node.deploy("triple.py", route=False)
        assert fissile_sdk.spawn("triple", 2).result() == 6
    """
    (tmp_path / "test_it.py").write_text(textwrap.dedent(test))
    assert "1 passed" in run(node, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", cwd=tmp_path)


def test_the_sdk_imports_only_the_standard_library():
    listing = "import sys; old = set(sys.modules); import fissile_sdk; print(*set(sys.modules) - old)"
    modules = {
        name.partition(".")[0] for name in subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    }
    assert modules - sys.stdlib_module_names == {"fissile_sdk"}


@pytest.fixture(scope="module")
def half(node, double):
    install.require("node", "npm")
    with network.outside():
        node.function("half", HALF, env="node", route=False, invocation={"retry": {"maxAttempts": 1}})


@pytest.mark.full
@pytest.mark.parametrize("shape", ["cjs", "esm", "app", "command"])
def test_node_has_the_same_sdk_with_no_install(node, half, tmp_path, shape):
    imports = 'import { call, spawn, map, state } from "fissile-sdk";\n'
    server = f'import http from "node:http";\n{imports}http.createServer(async (_, response) => {{{IN_NODE}'
    server += "response.end(JSON.stringify(found)) }).listen(process.env.PORT);"
    handler = f"async () => {{{IN_NODE} return {{ status: 200, body: found }} }}"
    files = {
        "cjs": {
            "main.js": f'const {{ call, spawn, map, state }} = require("fissile-sdk");\nmodule.exports = {handler}'
        },
        "esm": {"main.mjs": f"{imports}export default {handler}"},
    }.get(shape, {"server.js": server, "package.json": '{"type": "module"}'})
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    options = {"command": "node server.js"} if shape == "command" else {}
    path = node.deploy(tmp_path / next(iter(files)) if len(files) == 1 else tmp_path, f"in-{shape}", **options)
    assert node.call(path).text == FROM_NODE, node.logs(f"in-{shape}")


@pytest.mark.full
def test_a_node_script_reaches_the_target_under_exec(node, half, tmp_path):
    imports = 'const { call, spawn, map, state } = require("fissile-sdk");'
    (tmp_path / "it.js").write_text(f"{imports}(async () => {{{IN_NODE} console.log(JSON.stringify(found)) }})()")
    assert node.cli("exec", "--", "node", tmp_path / "it.js").stdout.replace(',"runs"', "") == FROM_NODE + "\n"


@pytest.mark.full
def test_any_language_can_use_the_socket_and_its_recursion_is_stopped(node):
    script = 'exec curl -s --unix-socket "$FISSILE_SOCKET_DIR/api.sock" -X POST http://fissile/v1/call/in-bash\n'
    node.function("in-bash", f"#!/bin/bash\n{script}", env="bash", requestsPerPod=20, concurrency=1)
    assert node.call("/in-bash").json()["code"] == "recursion"
