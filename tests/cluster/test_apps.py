"""Functions as Pulumi resources, from a project of its own that holds only one tenant's token.

The tests are the steps of one application's life, and run in order.
"""

import json
import os
import random
import time
from pathlib import Path

import pytest
from pulumi import automation

from fissile.model import kinds
from tests.harness import engine
from tests.support.waiting import wait_for

PROJECT = Path(__file__).parent / "projects" / "app"
OWNED = (kinds.FUNCTION, kinds.PACKAGE, kinds.HTTP_TRIGGER, kinds.ENVIRONMENT, kinds.REVISION)


@pytest.fixture(scope="module")
def app(dev, pulumi_stack, tmp_path_factory):
    kubeconfig = dev.cluster.kubeconfig_for(dev.tenant, "fissile-deployer", tmp_path_factory.mktemp("team") / "config")
    stack = pulumi_stack("team", project=PROJECT, env={"KUBECONFIG": os.fspath(kubeconfig)})
    stack.set_config("password", automation.ConfigValue("hunter-one", secret=True))
    return stack


def folder(app):
    return Path(app.workspace.work_dir, "greet")


def answer(dev):
    """The first call, with no retry: `up` has waited."""
    reply = dev.call("/greet")
    assert reply.status_code == 200, reply.text
    return reply.json()


def test_a_first_preview_writes_nothing_and_shares_one_environment(dev, app):
    made = [type_.rpartition(":")[2] for op, type_, _ in engine.changes(app) if type_.startswith("kubernetes:")]
    expected = "ConfigMap Environment Function Function HTTPTrigger HTTPTrigger Package Package Secret"
    assert sorted(made) == expected.split()
    assert not dev.api.items(kinds.FUNCTION.path(dev.tenant))


def test_up_ends_with_a_url_that_answers_with_its_variables(dev, app):
    app.up()
    outputs = engine.outputs(app)
    assert outputs["url"] == f"{dev.url}/greet"
    assert not app.outputs()["url"].secret
    assert answer(dev) == {
        "word": "first",
        "PLAIN": "costs $(HOME) & more",
        "RETRIES": "3",
        "DATABASE": outputs["database"],
        "PASSWORD": "hunter-one",
    }
    assert dev.call("/split/deep").text == "first"


def test_the_secret_value_is_in_a_secret_alone(dev, app):
    for text in ("hunter-one", "aHVudGVyLW9uZQ"):
        assert text not in json.dumps([dev.api.items(kind.path(dev.tenant)) for kind in (*OWNED, kinds.POD)])
        state = Path(app.workspace.work_dir).parent / "state"
        assert not [file for file in state.rglob("*.json") if text in file.read_text()]


def test_a_refreshed_preview_is_empty_whatever_else_happens_to_the_files(app):
    os.utime(folder(app) / "main.py", (1, 1))
    (folder(app) / ".env").write_text("TOKEN=private\n")
    assert engine.changes(app) == []


def test_up_waits_when_only_a_secret_value_changed(dev, app):
    app.set_config("password", automation.ConfigValue("hunter-two", secret=True))
    app.up()
    assert answer(dev)["PASSWORD"] == "hunter-two"


@pytest.mark.long
def test_code_that_cannot_load_fails_up_with_its_traceback_while_the_old_version_serves(dev, app):
    main = folder(app) / "main.py"
    good = main.read_text()
    main.write_text(f"import not_installed\n{good}")
    app.set_config("password", automation.ConfigValue("hunter-three", secret=True))
    for _ in range(2):  # the second `up` has nothing to write, and must fail all the same
        started = time.monotonic()
        with pytest.raises(automation.CommandError) as failed:
            app.up()
        assert time.monotonic() - started < 300, "it waited for its timeout"
        assert "No module named 'not_installed'" in str(failed.value)
        assert 'main.py", line 1' in str(failed.value)
        assert "fissile_pulumi" not in str(failed.value), "the traceback is the function's, not ours"

    # The old version can still start afresh, so its Secret must be there too.
    for pod in dev.workers(dev.tenant, functionName="greet"):
        dev.api.delete(kinds.POD.path(dev.tenant, pod["metadata"]["name"]))
    assert json.loads(dev.answer("/greet"))["PASSWORD"] == "hunter-two"

    main.write_text(good)
    (folder(app) / "too-large-to-inline").write_bytes(random.Random(0).randbytes(300_000))
    (folder(app) / "helper.py").write_text('def word():\n    return "second"\n')
    app.up()
    assert (answer(dev)["word"], answer(dev)["PASSWORD"]) == ("second", "hunter-three")
    archives = [package["spec"]["deployment"] for package in dev.api.items(kinds.PACKAGE.path(dev.tenant))]
    assert sorted(archive["type"] for archive in archives) == ["literal", "url"]
    assert engine.changes(app) == []


def test_destroy_leaves_nothing(dev, app):
    app.destroy()
    wait_for(lambda: not any(dev.api.items(kind.path(dev.tenant)) for kind in OWNED), "the objects to go", 120)
    wait_for(lambda: not dev.workers(dev.tenant), "the workers to go", 120)
    secrets = [secret["metadata"]["name"] for secret in dev.api.items(kinds.SECRET.path(dev.tenant))]
    assert not [name for name in secrets if name.startswith("greet")]
    assert dev.call("/greet").status_code == 404
