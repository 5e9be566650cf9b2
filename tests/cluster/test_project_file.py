"""A project file and its env file, through Pulumi's engine with only a tenant's token."""

import base64
import os
from pathlib import Path

import pytest

from fissile.model import kinds
from tests.harness import engine
from tests.support.waiting import wait_for

PROJECT = Path(__file__).parent / "projects" / "settings"


@pytest.mark.long
def test_up_follows_the_project_file(dev, pulumi_stack, tmp_path):
    kubeconfig = dev.cluster.kubeconfig_for(dev.tenant, "fissile-deployer", tmp_path / "config")
    stack = pulumi_stack("team", project=PROJECT, env={"KUBECONFIG": os.fspath(kubeconfig)})
    folder = Path(stack.workspace.work_dir, "quotes")

    def timers():
        return [one["metadata"]["name"] for one in dev.api.items(kinds.TIME_TRIGGER.path(dev.tenant))]

    for token in ("hunter-$one", "hunter-$two"):
        (folder / "live.env").write_text(f"export TOKEN='{token}'\n")
        said = stack.up().stdout
        assert dev.call("/quotes/").json() == {"CURRENCY": "EUR", "TOKEN": token}
        state = "".join(file.read_text() for file in (folder.parents[1] / "state").rglob("*.json"))
        assert "quotes-variables" in state
        assert [text for text in (token, base64.b64encode(token.encode()).decode()) if text in state + said] == []
    assert engine.outputs(stack)["url"] == f"{dev.url}/quotes"
    assert (dev.call("/quotes/", "OPTIONS").status_code, "quotes" in timers()) == (200, True)
    wait_for(lambda: len(dev.workers(dev.tenant, functionName="quotes")) == 2, "the fewest workers", 120)
    assert engine.changes(stack) == []

    (folder / "fissile.toml").write_text("")
    stack.up()
    assert (dev.call("/quotes/").json(), "quotes" in timers()) == ({"CURRENCY": None, "TOKEN": None}, False)
    stack.destroy()
