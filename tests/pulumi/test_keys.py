"""Which keys each workload is given, and that its roles can start with those and with no fewer."""

import asyncio
import base64
import codecs
import json
import os
import subprocess

import pytest
import yaml
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fissile.auth import bearer
from fissile.auth.keyfiles import KeyFiles
from fissile.auth.keys import Keyring
from fissile.base.errors import UserError
from fissile.base.tasks import running
from fissile.http.web import listening
from fissile.model import names
from fissile.model.kinds import CONFIG_MAP
from fissile.node.cluster import ClusterPlatform
from fissile.node.process import load_settings, role_jobs
from fissile.services.api.resources import api_app
from fissile.services.context import Context
from fissile.settings import CommonSettings
from fissile.settings.registry import ROLES
from fissile.settings.storage import IDENTITY_CONFIG_MAP, ArchivePlace
from fissile.store.rest import RestStore
from fissile.store.sqlite import SqliteStore
from fissile.testing.node import PROGRAM
from fissile_pulumi import mock_run, render, render_keys
from fissile_pulumi.steps import kept_keys
from tests.pulumi.declared import ROOT, of_config
from tests.support import nodes
from tests.support.certificates import write_pair
from tests.support.secrecy import readable

MASTER, NEXT = "a master secret of thirty-two or more", "the next master secret, which is as long"
WHOLE = {"fn": {"enabled": True}, "logs": {"enabled": True}, "internalAuth": {"secret": MASTER}}
WORKLOADS = ("Deployment", "DaemonSet", "StatefulSet")


def data(secret):
    return {name: base64.b64decode(value) for name, value in secret["data"].items()}


def files_of(declared, workload):
    """What its pods find in the folder of keys."""
    (pod,) = (each["spec"]["template"]["spec"] for each in declared.all(*WORKLOADS) if name_of(each) == workload)
    mounts = [each["name"] for each in pod["containers"][0]["volumeMounts"] if each["mountPath"] == "/etc/fissile/keys"]
    secrets = [volume["secret"]["secretName"] for volume in pod["volumes"] if volume["name"] in mounts]
    return {name: value for secret in secrets for name, value in data(declared.one("Secret", secret)).items()}


def name_of(manifest):
    return manifest["metadata"]["name"]


def mounted(folder, files, *role_names):
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return KeyFiles(folder, role_names)


@pytest.fixture(scope="module")
def split():
    """With archives in a bucket, the statestore has a pod of its own too."""
    return of_config(layout="split", archives={"s3": {"bucket": "ours", "region": "eu-west-1"}}, **WHOLE)


def test_no_pod_has_the_master_and_no_account_can_read_it(split, stacks):
    for declared in (split, *stacks.values()):
        assert names.MASTER_SECRET not in json.dumps(declared.all(*WORKLOADS))
        install = declared.one("Secret", names.MASTER_SECRET)["metadata"]["namespace"]
        rules = {(role["kind"], name_of(role)): role["rules"] for role in declared.all("Role", "ClusterRole")}
        for binding in declared.all("RoleBinding", "ClusterRoleBinding"):
            if binding["metadata"].get("namespace") in (None, install):
                granted = rules.get((binding["roleRef"]["kind"], binding["roleRef"]["name"]), [])
                for rule in (rule for rule in granted if {"secrets", "*"} & set(rule.get("resources", ()))):
                    if any(each.get("namespace") == install for each in binding["subjects"]):
                        assert names.MASTER_SECRET not in rule.get("resourceNames", [names.MASTER_SECRET]), binding
    holders = [name_of(each) for each in split.all("Secret") if readable(MASTER.encode(), data(each).values())]
    assert holders == [names.MASTER_SECRET]


def test_the_compact_layout_has_the_keys_of_the_roles_that_share_a_pod(split):
    compact = of_config(**WHOLE)
    assert files_of(compact, "router") == files_of(split, "router") | files_of(split, "executor") | files_of(
        split, "fnapi"
    )
    assert (sorted(files_of(compact, "storagesvc")), files_of(split, "webhook"), files_of(split, "canary")) == (
        ["archives", "state"],
        {},
        {},
    )


@pytest.fixture
async def start(tmp_path, monkeypatch):
    """Runs one role as on a cluster, until it is ready."""
    write_pair(tmp_path)
    port, internal = nodes.free_ports(2)
    for variable, value in {
        "ROUTER_SETTINGS": {"port": port, "internalPort": internal},
        "EXECUTOR_SETTINGS": {"port": port},
        "STORAGE_SETTINGS": {"port": port},
        "STATESTORE_SETTINGS": {"port": port, "folder": str(tmp_path / "database")},
        "ARCHIVE_PLACE": {"folder": str(tmp_path / "archives")},
        "WEBHOOK_SETTINGS": {"port": port, "certDir": str(tmp_path)},
        "LOG_READER_SETTINGS": {"port": port, "retentionDays": 0},
        "LOGGER_SETTINGS": {"linksFolder": str(tmp_path), "stateFolder": str(tmp_path / "state")},
    }.items():
        monkeypatch.setenv(f"FISSILE_{variable}", json.dumps(value))
    monkeypatch.setattr("fissile.services.api.fn.service.PORT", port)

    async def start(name, keys):
        platform, roles = ClusterPlatform("fission", api, keys, ArchivePlace.load()), [ROLES[name]]
        context = Context(
            settings=CommonSettings(), platform=platform, store=api, keys=keys, roles=frozenset([name]), identity=name
        )
        async with running(role_jobs(context, roles, load_settings(roles))):
            await asyncio.wait_for(context.all_ready.wait(), 60)

    async with (
        SqliteStore(tmp_path / "db") as store,
        listening(api_app(store, "token"), "127.0.0.1", 0) as api_port,
        RestStore(f"http://127.0.0.1:{api_port}", "token") as api,
    ):
        await store.create(CONFIG_MAP, CONFIG_MAP.manifest("fission", IDENTITY_CONFIG_MAP))
        yield start


@pytest.mark.parametrize("role", ROLES)
async def test_a_role_starts_with_its_own_keys_and_needs_each(split, start, tmp_path, role):
    files = {} if role == "logger" else files_of(split, role)
    assert sorted(files) == sorted(ROLES[role].keys)
    for lacking in files:
        others = {name: content for name, content in files.items() if name != lacking}
        with pytest.raises(UserError, match=f"The key '{lacking}' is needed to run {role}, .*No such file"):
            await start(role, mounted(tmp_path / f"without-{lacking}", others, role))
    await start(role, mounted(tmp_path / "keys", files, role))


@pytest.mark.parametrize("content", [None, b"", b"\xff", b"[]", b'{"key": ""}', b'{"key": "c2hvcnQ="}'])
def test_a_missing_or_bad_key_is_named(tmp_path, content):
    keys = mounted(tmp_path / "keys", {} if content is None else {"invoke": content}, "timer")
    with pytest.raises(UserError, match="The key 'invoke' is needed to run timer"):
        keys.of("invoke")


def test_a_service_without_its_key_stops_with_one_line(tmp_path):
    cluster = {"name": "it", "cluster": {"server": "http://127.0.0.1:1"}}
    context = {"name": "it", "context": {"cluster": "it", "user": "it"}}
    config = {"current-context": "it", "clusters": [cluster], "contexts": [context]}
    (tmp_path / "kubeconfig").write_text(json.dumps(config | {"users": [{"name": "it", "user": {"token": "t"}}]}))
    settings = json.dumps({"keyDir": str(tmp_path), "metricsPort": nodes.free_ports(1)[0], "logLevel": "error"})
    variables = {"KUBECONFIG": str(tmp_path / "kubeconfig"), CommonSettings.variable: settings}
    variables |= {name: value for name, value in os.environ.items() if not name.startswith(("KUBE", "FISSILE"))}
    ended = subprocess.run([*PROGRAM, "serve", "timer"], env=variables, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1), ended.stderr
    assert "The key 'invoke' is needed to run timer" in ended.stderr


def straight_from(master, info):
    return HKDF(SHA256(), 32, None, info.encode()).derive(master.encode())


def test_the_keys_that_others_derive_are_fissions(split, tmp_path):
    keys = mounted(tmp_path / "keys", files_of(split, "router") | files_of(split, "storagesvc"))
    for purpose, info in {
        "invoke": "fission-internal-v1:router-internal",
        "archives": "fission-internal-v1:storagesvc",
        "demand": "fissile-v1:demand:",
    }.items():
        assert keys.of(purpose).install == Keyring(straight_from(MASTER, info))
    assert data(split.one("Secret", "fissile-key-invoke"))["key"] == keys.of("invoke").scoped("default").current


@pytest.fixture
def upgraded(monkeypatch, tmp_path):
    """Declares as after an upgrade that found these scopes in use, under MASTER."""
    outputs, first = mock_run._Outputs.new_resource, []

    def with_what_was_found(mocks, args):
        name, found = outputs(mocks, args)
        if args.typ.endswith(":KeptKeys"):
            first.append(found["masters"])
            found |= {"masters": first[0], "scopes": ["default", "default/hello"]}
        return name, found

    def declare(**auth):
        declared = of_config(fn={"enabled": True}, servedNamespaces=["default", "later"], internalAuth=auth)
        return declared, mounted(tmp_path / str(len(first)), files_of(declared, "router"))

    monkeypatch.setattr(mock_run._Outputs, "new_resource", with_what_was_found)
    return declare


def test_an_upgrade_keeps_the_keys_in_use_and_a_rotation_ends_them(upgraded):
    declared, keys = upgraded(secret=MASTER)
    in_use = [("agent", "default"), ("fn-api", "default"), ("invoke", "default"), ("invoke", "default/hello")]
    earlier = {each: straight_from(MASTER, "fissile-v1:{}:{}".format(*each)) for each in in_use}
    for (purpose, scope), key in earlier.items():
        assert keys.of(purpose).scoped(scope) == Keyring(key)
    assert data(declared.one("Secret", "fissile-key-invoke", "default")) == {"key": earlier["invoke", "default"]}
    assert keys.of("agent").scoped("later") == Keyring(MASTER.encode()).of("agent").scoped("later")

    given = {name: data(declared.one("Secret", "fissile-key-fn", name))["token"] for name in ("default", "later")}
    assert given["default"].decode() == f"default.{earlier['fn-api', 'default'].hex()}"
    derived = Keyring(MASTER.encode()).of("fn-api").scoped("default")
    of_another_stack = bearer.token_of("default", derived.current).encode()
    served = [bearer.namespace_of(keys, token.decode()) for token in (*given.values(), of_another_stack)]
    assert served == ["default", "later", "default"]

    steps = [{"secret": MASTER, "oldSecret": NEXT}, {"secret": NEXT, "oldSecret": MASTER}, {"secret": NEXT}]
    announced, switched, done = (upgraded(**auth)[1] for auth in steps)
    for (purpose, scope), old in earlier.items():
        new = Keyring(NEXT.encode()).of(purpose).scoped(scope).current
        held = [each.of(purpose).scoped(scope) for each in (announced, switched, done)]
        assert held == [Keyring(old, new), Keyring(new, old), Keyring(new)]
    assert bearer.namespace_of(done, given["default"].decode()) is None


def test_a_viewers_key_is_no_other_and_follows_a_rotation_whether_or_not_keys_were_kept(upgraded):
    steps = [{"secret": MASTER}, {"secret": NEXT, "oldSecret": MASTER}, {"secret": NEXT}]
    stacks = [upgraded(**auth) for auth in steps]
    for namespace in ("default", "later"):
        given = [data(declared.one("Secret", "fissile-key-view", namespace))["key"] for declared, _ in stacks]
        old, new = given[:2]
        held = [keys.of("invoke").for_viewers(namespace) for _, keys in stacks]
        assert (held, given[2]) == ([Keyring(old), Keyring(new, old), Keyring(new)], new)
        assert old not in {new, *(keys.current for keys in stacks[0][1].of("invoke").accepted(namespace))}


@pytest.mark.long
def test_as_many_keys_are_kept_as_fit_in_a_secret(monkeypatch):
    scopes = kept_keys.first_that_fit(["first", "first", *(f"team-{number}" for number in range(10_000))])
    assert scopes[:2] == ["first", "team-0"]
    outputs = mock_run._Outputs.new_resource

    def with_them_all(mocks, args):
        name, found = outputs(mocks, args)
        return name, found | ({"scopes": scopes} if args.typ.endswith(":KeptKeys") else {})

    monkeypatch.setattr(mock_run._Outputs, "new_resource", with_them_all)
    declared = of_config(fn={"enabled": True}, internalAuth={"secret": MASTER, "oldSecret": NEXT})
    assert 2**19 < sum(map(len, files_of(declared, "router").values())) < 2**20


def printed(capsys, *arguments):
    status = render_keys.main(["prod", *map(str, arguments), "--project", str(ROOT)])
    output = capsys.readouterr()
    return status, list(yaml.safe_load_all(output.out)), output.err


def test_one_command_prints_every_key_that_rendered_manifests_need(stacks, tmp_path, capsys):
    (tmp_path / "plain").write_text(MASTER)
    (tmp_path / "saved").write_bytes(codecs.BOM_UTF8 + f"{NEXT}\r\n".encode())
    status, secrets, _ = printed(capsys, tmp_path / "saved", "--also-accept", tmp_path / "plain")
    by_place = {f"{each['metadata']['namespace']}/{name_of(each)}": each for each in secrets}
    listed = render.files(stacks["prod"].declared)[render.SECRETS_FILE].splitlines()
    wanted = [line.partition(":")[0] for line in listed if "/fissile-key-" in line or names.MASTER_SECRET in line]
    assert (status, sorted(by_place)) == (0, sorted(wanted))
    assert data(by_place["fission/fission-internal-auth"]) == {"secret": NEXT.encode(), "oldSecret": MASTER.encode()}
    assert "functions/fissile-key-view" in by_place
    keys = mounted(tmp_path / "keys", data(by_place["fission/fissile-key-timer"]))
    assert keys.of("invoke") == Keyring(NEXT.encode(), MASTER.encode()).of("invoke")


@pytest.mark.parametrize(
    ("content", "said"),
    [(None, "Cannot read"), ("short", "32 to 4096"), (f"{MASTER}\n{NEXT}", "one line"), ("x" * 4097, "32 to 4096")],
)
def test_it_refuses_a_file_that_is_no_master_secret(tmp_path, capsys, content, said):
    if content:
        (tmp_path / "master").write_text(content)
    status, secrets, error = printed(capsys, tmp_path / "master")
    assert (status, secrets, said in error, MASTER in error) == (1, [], True, False)
