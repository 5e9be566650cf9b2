"""docs/migrate/fission.md, there and back. The guide's own commands run, and `OldFission` takes the part of Helm."""

import io
import re
import shlex
import zipfile

import pytest
from pulumi.automation.errors import CommandError

from fissile import __version__
from fissile.client import manifests
from fissile.images import tags
from fissile.model import kinds, names
from fissile.model.kinds import ENVIRONMENT, FUNCTION, HTTP_TRIGGER, PACKAGE, QUEUE_TRIGGER
from tests.cluster import fission_cli
from tests.cluster.installed import Installed
from tests.cluster.old_fission import OldFission
from tests.harness import engine
from tests.harness.reset import CRDS
from tests.harness.shell import ROOT
from tests.support.waiting import wait_for

STOCK = "ghcr.io/fission/python-env"
SOURCE = b"what Fission built it from"


def code(answer):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("main.py", f"def main():\n    print('was called')\n    return {answer!r}\n")
    return content.getvalue()


class Guide:
    def __init__(self, installed, fission, folder):
        self._installed, self._folder = installed, folder
        self._theirs = {
            "helm get": lambda: None,
            "helm install": fission.install,
            "helm uninstall": fission.uninstall,
            "kubectl replace": fission.put_crds,
        }

    def follow(self, heading):
        section = (ROOT / "docs/migrate/fission.md").read_text().split(f"\n## {heading}")[1]
        for line in re.findall(r"(?s)```sh\n(.*?)```", section)[0].splitlines():
            for command in line.split(" && "):
                self._run(*shlex.split(command))

    def _run(self, program, verb, *words):
        stack = self._installed.stack
        if stand_in := self._theirs.get(f"{program} {verb}"):
            stand_in()
        elif program == "fissile":
            self._installed.fissile(verb, *words, cwd=self._folder)
        elif program == "kubectl":
            self._installed.cluster.kubectl(verb, *words)
        elif verb == "config":
            stack.workspace._run_pulumi_cmd_sync([verb, *words, "--stack", stack.name])
        else:
            getattr(stack, verb)()


@pytest.fixture
def fission(empty_cluster, repository):
    old = OldFission(empty_cluster.api, tags.reference(repository, "platform"))
    old.put_crds()
    old.install()
    return old


def declare(fission):
    """A built function behind a route, as Fission leaves it. Gives each object's uid by its path."""
    api, environment = fission.api, manifests.reference("default", "python")
    package = {"environment": environment, "source": fission.store(SOURCE), "deployment": fission.store(code("moved"))}
    function = manifests.function("default", "python", "shop", "main.main") | {"tier": "gold"}
    queue = {"topic": "orders", "mqtkind": "keda", "messageQueueType": "kafka"}
    objects = [
        ENVIRONMENT.manifest("default", "python", spec={"version": 3, "poolsize": 1, "runtime": {"image": STOCK}}),
        PACKAGE.manifest("default", "shop", spec=package),
        FUNCTION.manifest("default", "shop", {"finalizers": [names.FINALIZER]}, spec=function),
        HTTP_TRIGGER.manifest("default", "shop", spec=manifests.route("shop", "/shop", methods=["GET"])),
        QUEUE_TRIGGER.manifest("default", "orders", spec=queue | {"functionref": {"type": "name", "name": "shop"}}),
    ]
    uids = {api.path_of(raw): api.create(raw)["metadata"]["uid"] for raw in objects}
    api.patch(f"{PACKAGE.path('default', 'shop')}/status", {"status": {"buildstatus": "succeeded"}})
    return uids


def check_that_fissions_cli_finds_its_way(api):
    function = api.get(FUNCTION.path("default", "shop"))
    wait_for(lambda: "was called" in fission_cli.function_log(api, function), "the line in the function's log")
    for labels in (
        {"functionName": "shop", "functionNamespace": "default"},
        {"environmentName": "python", "environmentNamespace": "default"},
    ):
        pods = fission_cli.pods(api, "default", **labels)
        assert pods and all(pod["metadata"]["labels"].keys() >= {"executorType", "managed"} for pod in pods)
    assert __version__ in fission_cli.server_version(api)
    storage = fission_cli.storage(api)
    assert storage.url_of(storage.upload(b"code")).startswith("http://storagesvc.fission/")


@pytest.mark.long
def test_there_and_back(fission, empty_cluster, pulumi_stack, repository, api, tmp_path):
    uids = declare(fission)
    theirs = [
        fission.leave("poolmgr-python-default-1", {"executorType": "poolmgr", "environmentUid": "1"}),
        fission.leave("newdeploy-old-default-1", {"executorType": "newdeploy", "functionUid": "1"}),
        fission.leave("python-1", {"owner": "buildermgr", "envName": "python"}),
        fission.leave("orders", {"app": "orders"}, owner=api.get(QUEUE_TRIGGER.path("default", "orders"))),
    ]
    bystander = fission.leave("airflow", {"executorType": "container"})
    unsafe = {"version": 3, "runtime": {"image": "x", "podspec": {"containers": [], "shareProcessNamespace": True}}}
    idle = [
        api.create(ENVIRONMENT.manifest("default", "unsafe", spec=unsafe)),
        api.create(ENVIRONMENT.manifest("kube-public", "stray", spec={"version": 3, "runtime": {"image": "x"}})),
    ]
    config = {"images": {"repository": repository}, "workers": {"mapStockImages": True}}
    installed = Installed(empty_cluster, pulumi_stack("dev", config=config), "")
    guide = Guide(installed, fission, tmp_path)

    with pytest.raises(CommandError) as refused:
        guide.follow("1.")
    said = " ".join(str(refused.value).split())
    assert "Fissile would not act on Environment default/unsafe" in said
    assert "Namespace kube-public holds Fission's resources" in said
    assert "Fission is still installed in namespace fission" in said
    for raw in idle:
        api.delete(api.path_of(raw))

    for step in ("2.", "3.", "4.", "5."):
        guide.follow(step)
    installed.url = installed.cluster_url()
    assert installed.answer("/shop") == "moved"
    assert [path for path in [*theirs, bystander] if api.find(path)] == [bystander]
    conditions = {one["type"]: one for one in api.get(FUNCTION.path("default", "shop"))["status"]["conditions"]}
    assert "spec.tier" in conditions["FieldsKnown"]["message"]
    assert "categories" in api.get(f"{CRDS}/functions.fission.io")["spec"]["names"]
    assert engine.changes(installed.stack, refresh=False) == []
    check_that_fissions_cli_finds_its_way(api)

    guide.follow("The way back")
    assert {path: api.get(path)["metadata"]["uid"] for path in uids} == uids
    package = api.get(PACKAGE.path("default", "shop"))
    assert fission.fetch(package["spec"]["source"]) == SOURCE
    assert zipfile.ZipFile(io.BytesIO(fission.fetch(package["spec"]["deployment"]))).namelist() == ["main.py"]
    assert "conditions" not in api.get(FUNCTION.path("default", "shop"))["status"]
    assert [raw["metadata"]["name"] for raw in api.items(kinds.DEPLOYMENT.path("default"))] == ["airflow"]
    assert api.find(f"{CRDS}/revisions.fissile.dev") is None
