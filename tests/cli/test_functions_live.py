"""The CLI against a real node: what is written gets loaded and called."""

import json
import zipfile
from pathlib import Path

import pytest

from fissile.base.errors import UserError
from fissile.model.kinds import FUNCTION
from tests.support.waiting import wait_for

ECHO = """\
import os
from flask import request

def main():
    if "boom" in request.args:
        raise ValueError("the secret is " + os.environ["KEY"])
    seen = dict(method=request.method, path=request.path, query=request.args.to_dict())
    return {**seen, "body": request.data.decode(), "header": request.headers.get("X-Test"), "key": os.environ["KEY"]}
"""


@pytest.fixture(scope="module", autouse=True)
def small_pool(node):
    node.cli("env", "create", "--name", "python", "--image", "builtin:python", "--poolsize", "1")


def answering(text, name="hi.py"):
    Path(name).write_text(f"def main():\n    return {text!r}\n")


def test_a_function_is_created_broken_mended_and_rolled_back(fissile, live):
    fissile("fn create --name hi --env python --code hi.py --url /hi")
    assert live.call("/hi").text == "hi"

    Path("hi.py").write_text("\nimport not_installed\n")
    failed = fissile.run("fn update --name hi --code hi.py")
    assert failed.status == 1
    assert all(part in failed.err for part in ("keeps serving", "line 2", "No module named 'not_installed'"))
    assert live.call("/hi").text == "hi"
    assert "No module named 'not_installed'" in fissile("fn describe --name hi").out

    # The executor sees the new code with the old entry point first, and that does not load.
    Path("hi.py").write_text("def other():\n    return 'second'\n")
    fissile("fn update --name hi --code hi.py --entry main.other")
    assert live.call("/hi").text == "second"

    fissile("fn rollback --name hi")
    assert live.call("/hi").text == "hi"
    assert fissile("fn revisions --name hi").out.splitlines()[1].split()[2] == "True"
    assert "no earlier Revision" in fissile.refuses("fn rollback --name hi")
    fissile("fn update --name hi --labels only=metadata")
    assert live.call("/hi").text == "hi"
    fissile("fn rollback --name hi --cancel")
    assert live.call("/hi").text == "second"

    fissile("fn wait --name hi --for condition=Ready")
    fissile("fn delete --name hi")
    assert live.read(FUNCTION, "hi") is None


def test_a_function_with_a_secret_is_called_and_looked_into(fissile, live, monkeypatch):
    Path("echo.py").write_text(ECHO)
    missing = fissile.run("fn create --name echo --env python --code echo.py --env-secret KEY=keys:api")
    assert (missing.status, "Secret keys does not exist" in missing.err) == (1, True)
    fissile("secret create --name keys --from-literal api=hunter-two")
    fissile("fn update --name echo")

    # From here on, as from another machine.
    monkeypatch.setenv("FISSILE_URL", json.loads(live.home.address.read_text())["api"])
    monkeypatch.setenv("FISSILE_TOKEN", live.home.token.read_text())
    monkeypatch.setenv("FISSILE_HOME", "elsewhere")
    asked = fissile("fn test --name echo --method put --subpath 'a b/c' -q 'x=1&y=\u00e9' -H 'X-Test: a:b' -b '-{}'")
    assert json.loads(asked.out) == {
        "method": "PUT",
        "path": "/a b/c",
        "query": {"x": "1&y=\u00e9"},
        "body": "-{}",
        "header": "a:b",
        "key": "hunter-two",
    }
    assert "on one line" in fissile.refuses("fn test --name echo -H", "A: b\r\nC: d")

    raised = fissile.run("fn test --name echo -q boom")
    assert (raised.status, "ValueError" in raised.out, "responded 500" in raised.err) == (1, False, True)
    described = fissile("fn describe --name echo").out
    assert all(part in described for part in ("1 with status 200, 1 with status 500", "ValueError", "Running"))
    for listing in ("fn pods --name echo", "env pods --name python --executortype poolmgr"):
        assert ["True", "Running", "-", "poolmgr", "false"] in [
            one.split()[2:] for one in fissile(listing).out.splitlines()
        ]
    headings, *rows = (line.split() for line in fissile("top").out.splitlines())
    row = next(dict(zip(headings, row, strict=True)) for row in rows if row[0] == "echo")
    assert (row["CALLS"], row["ERRORS"], row["COLD_STARTS"], row["WORKERS"]) == ("2", "1", "1", "1")


def test_the_log_outlives_a_worker_that_died(fissile, live):
    code = "import os\ndef main():\n    print('one\\ntwo', flush=True)\n    os._exit(3)"
    assert live.call(live.function("dying", code)).status >= 500
    wait_for(lambda: fissile("fn pods --name dying").out.count("\n") == 1, "it to go")
    assert fissile("fn log --name dying --all-pods").out.startswith("one\ntwo\n")
    (worker, _), *_, (_, last) = (line.split(" ", 1) for line in fissile("fn logs --name dying -rd").out.splitlines())
    assert (last, fissile("fn log --name dying --recordcount 1 --pod", worker).out.count("\n")) == ("one", 1)
    assert "\n  two\n" in fissile("fn describe --name dying").out
    assert "no log of a worker 'other'" in fissile.refuses("fn log --name dying --pod other")
    with pytest.raises(UserError, match="there is no function"):
        live.api.request("GET", "/fissile/v1/namespaces/default/functions/..%2F..%2Fworkers%2Fdefault/logs")


def test_a_dump_holds_no_secret_even_where_an_error_repeats_it(fissile, live):
    fissile("secret create --name db --from-literal password=from-a-secret")
    Path("leak.py").write_text("import os\nraise ValueError(os.environ['A'] + ' ' + os.environ['B'])  # in-the-code\n")
    leaked = fissile.run(
        "fn create --name leak --env python --code leak.py --env-secret A=db:password --env-var B=plain-value"
    )
    assert "*** plain-value" in leaked.err
    with zipfile.ZipFile(fissile("support dump").out.strip()) as dump:
        assert "ValueError" in dump.read("functions.yaml").decode()
        everything = "".join(dump.read(name).decode() for name in dump.namelist())
    token = live.home.token.read_text()
    assert [
        text for text in ("from-a-secret", "plain-value", "in-the-code", "aW1wb3J0", token) if text in everything
    ] == []


def test_deploy_finds_the_entry_point_and_can_be_repeated(fissile, live):
    Path("My Shop").mkdir()
    Path("My Shop/store.py").write_text(
        "import os\ndef handler():\n    return os.environ['MODE'] + str(os.listdir(os.path.dirname(__file__)))\n"
    )
    Path("My Shop/.env").write_text("KEY=1")
    assert fissile("deploy 'My Shop' --env-var MODE=a").out == f"{live.url}/my-shop\n"
    assert live.call("/my-shop/deep", "DELETE").text.startswith("a[")
    assert ".env" not in live.call("/my-shop").text
    assert "Target" not in fissile("deploy 'My Shop'").err, "nothing changed, so nothing is written"
    assert fissile("deploy 'My Shop' --url /buy --method post").out == f"{live.url}/buy\n"
    assert [live.call(*call).status for call in (("/buy", "POST"), ("/buy", "GET"), ("/my-shop",))] == [200, 405, 404]


def test_spec_apply_waits_and_keeps_a_rollback_until_there_is_new_code(fissile, live):
    fissile("spec init")
    fissile("fn create --spec --name app --env python --code hi.py --url /app")
    fissile("spec apply --wait")
    answering("second")
    fissile("spec apply --wait")
    assert live.call("/app").text == "second"
    fissile("fn rollback --name app")
    assert "up to date" in fissile("spec apply --wait").err
    assert live.call("/app").text == "hi"
    Path("hi.py").write_text("1/0")
    assert "ZeroDivisionError" in fissile.run("spec apply --wait").err
    fissile("spec destroy")
    assert live.read(FUNCTION, "app") is None


def test_the_platform_commands(fissile, live):
    assert [line.split()[1] for line in fissile("check").out.splitlines()[1:]] == ["ok"] * 5
    client, server = (line.split()[1] for line in fissile("version").out.splitlines())
    assert client == server
    assert "has no login" in fissile.refuses("token create --username a --password b")


def test_the_shipped_node_deploys_and_raises_with_the_traceback(fissile, live):
    Path("double.py").write_text("from flask import request\ndef main():\n    return [request.json * 2]\n")
    assert live.call(live.deploy("double.py"), json_body=21).json() == [42]
    Path("double.py").write_text("def main(:\n")
    with pytest.raises(UserError, match="SyntaxError"):
        live.deploy("double.py")
