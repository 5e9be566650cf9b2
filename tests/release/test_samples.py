"""What earlier versions stored still opens. `sampling.py` made each folder of samples, and none is ever edited."""

import asyncio
import base64
import gzip
import json
import shutil
import sqlite3
from contextlib import closing

import dill
import httpx
import pytest
import yaml
from msgspec import structs
from pulumi import dynamic

from fissile import __version__
from fissile.client.deploy import apply
from fissile.http.heads import RequestHead
from fissile.model import kinds
from fissile.protocol.invocations import ID_PREFIX, parse_id
from fissile.services.router.invocations.options import options_of
from fissile.state.history import Get
from fissile.state.postgres import PostgresState
from fissile.state.queue import AcceptOnce
from fissile.state.records import new_id
from fissile.state.sqlite import SqliteState
from fissile.store.database import SCHEMA_VERSION
from fissile.testing.node import Node
from fissile_pulumi.render import declared_by
from tests.harness.shell import ROOT
from tests.invocations.jobs import with_settings
from tests.release.sampling import LARGE, SAMPLES

# Were Pulumi to delete one of these, data or secrets would go with it.
IRREPLACEABLE = ("Namespace", "CustomResourceDefinition", "PersistentVolumeClaim", "Stash", "Release")


@pytest.fixture(params=sorted(SAMPLES.iterdir()), ids=lambda folder: folder.name)
def sample(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "sample")


def test_this_version_has_its_samples():
    assert (SAMPLES / __version__).is_dir(), "see tests/release/sampling.py"


def test_a_node_serves_from_the_database_and_the_archives(sample, fissile, monkeypatch):
    monkeypatch.setenv("FISSILE_HOME", str(sample / "home"))
    monkeypatch.chdir(sample / "project")
    with Node(sample / "home") as node:
        assert [node.call(path).text for path in ("/inline", "/stored")] == ["second-secret", "first"]
        for raw in json.loads((sample / "resources.json").read_text()):
            live = node.api.get(apply.kind_of(raw), "default", raw["metadata"]["name"])
            assert live["metadata"]["uid"] == raw["metadata"]["uid"]
        assert [app["config"] for app in node.api.request("GET", "/v2/apps")["items"]] == [{"MODE": "sample"}]
        fissile("fn rollback --name inline")
        assert node.call("/inline").text == "first-secret"
        fissile("spec apply --wait")
        assert node.call("/kept").text == "first"


def test_a_backup_restores_the_same_objects_and_archives(sample, fissile, monkeypatch):
    def held(home):
        with closing(sqlite3.connect(home / "resources.db")) as database:
            uids = {uid for (uid,) in database.execute("SELECT uid FROM objects WHERE kind != 'Lease'")}
        return uids, {path.name for path in home.glob("archives/default/*")}

    (sample / "backup.tar").write_bytes(gzip.decompress((sample / "backup.tar.gz").read_bytes()))
    monkeypatch.setenv("FISSILE_HOME", str(sample / "restored"))
    fissile("restore", sample / "backup.tar")
    assert all(held(sample / "home"))
    assert held(sample / "restored") == held(sample / "home")


async def repeat(database, invocation_id, key):
    """The id that a call with that dedup key gets. It is sent when the first was, as a key lasts only a day."""
    head = RequestHead(b"POST / HTTP/1.1\r\nHost: h\r\nX-Fission-Dedup-Key: %b\r\n\r\n" % key)
    async with database as state:
        first = await state.run(Get(parse_id(invocation_id)))
        again = structs.replace(first, id=new_id(first.terms.created), dedup=options_of(head).dedup)
        return ID_PREFIX + (await state.run(AcceptOnce(again))).id


def check_invocations(sample, database, **settings):
    calls = json.loads((sample / "invocations/calls.json").read_text())
    assert asyncio.run(repeat(database, calls["done"]["id"], b"once")) == calls["done"]["id"]
    with Node(sample / "restored", with_settings(historyHours=1e6, **settings)) as node:

        def result(name):
            return httpx.get(f"{node.url}{calls[name]['location']}/result", params={"wait": 30}, timeout=60).text

        assert result("done") == f"1 kept {LARGE}"
        assert "KeyError: 'not mended'" in node.cli("invocation", "get", calls["failed"]["id"]).stdout
        assert "maxAge" in result("waiting")  # as the sample is older than that
        node.cli("fn", "state", "set", "--name", "job", "--key", "mended", "--value", "true")
        for runs, name in enumerate(("failed", "waiting"), 2):
            node.cli("invocation", "retry", calls[name]["id"])
            assert result(name) == f"{runs} kept {LARGE}"


def test_async_calls_and_state_open_in_sqlite(sample):
    Node(sample / "restored").cli("restore", sample / "invocations/backup.tar.gz")
    check_invocations(sample, SqliteState(sample / "restored/invocations.db"))


@pytest.mark.full
def test_async_calls_and_state_open_in_postgresql(sample, postgres):
    Node(sample / "restored").cli("restore", sample / "invocations/backup.tar.gz")
    (sample / "restored/invocations.db").unlink()
    url_file = postgres.url_file()
    postgres.sql(url_file.read_text(), gzip.decompress((sample / "invocations/postgres.sql.gz").read_bytes()).decode())
    check_invocations(sample, PostgresState(url_file), postgresUrlFile=str(url_file))


def test_each_resource_is_still_valid(sample, request):
    resources = json.loads((sample / "resources.json").read_text())
    unknown_then = kinds.LATER_FISSION_KINDS if request.node.callspec.id == "0.1.0" else ()
    assert {kind.name for kind in kinds.FISSION_KINDS if kind not in unknown_then} <= {raw["kind"] for raw in resources}
    for raw in resources:
        apply.check(raw)


def test_an_upgrade_finds_what_the_pulumi_state_holds(sample):
    stack = yaml.safe_load((file := sample / "Pulumi.dev.yaml").read_text())
    stack["config"]["fissile:router"]["service"]["plainHttp"] = True  # the changelog's step
    file.write_text(yaml.safe_dump(stack))
    declared = declared_by(ROOT, "dev", file)
    urns = {_without_stack(one.urn) for one in declared}
    objects = {
        (one.type, *map(one.inputs["metadata"].get, ("namespace", "name"))) for one in declared if one.is_kubernetes
    }
    state = json.loads((sample / "pulumi-state.json").read_text())
    assert set(IRREPLACEABLE) <= {one["type"].rpartition(":")[2] for one in state}
    for one in state:
        # An object under a new name in Pulumi would be created while it still exists.
        if one["type"].endswith(IRREPLACEABLE) or (one["type"], one.get("namespace"), one.get("name")) in objects:
            assert _without_stack(one["urn"]) in urns
        # The state holds each dynamic provider as a pickle, which the new code must load to refresh or delete it.
        if "provider" in one:
            assert isinstance(dill.loads(base64.b64decode(one["provider"])), dynamic.ResourceProvider)


def _without_stack(urn):
    """Its type and its name. A mock run spells the parents' types in its own way."""
    *_, types, name = urn.split("::")
    return *types.split("$")[-2:], name


def test_a_later_versions_database_is_refused_untouched(sample):
    def files():
        return {path: path.read_bytes() for path in sample.rglob("*") if path.is_file()}

    with closing(sqlite3.connect(sample / "home" / "resources.db")) as database:
        database.execute(f"PRAGMA user_version = {SCHEMA_VERSION + 1}")
    before = files()
    done = Node(sample / "home").cli("start", "--port", "0", "--api-port", "0", check=False)
    assert (done.returncode, done.stderr.count("\n"), "Upgrade Fissile" in done.stderr) == (1, 1, True), done.stderr
    assert before.items() <= files().items()
