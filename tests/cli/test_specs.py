import base64
import io
import json
import subprocess
import zipfile
from pathlib import Path

import pytest

from fissile.client.deploy import apply
from fissile.model.kinds import (
    CANARY,
    ENVIRONMENT,
    FUNCTION,
    HTTP_TRIGGER,
    PACKAGE,
    SPEC_KINDS,
    TIME_TRIGGER,
    WATCH_TRIGGER,
)

# As an old Fission wrote them: zeros, nulls, server fields, a stock image and `method`.
OLD = """\
apiVersion: fission.io/v1
kind: Environment
metadata:
  creationTimestamp: null
  name: py
spec:
  allowedFunctionsPerContainer: ""
  builder: {}
  imagepullsecret: ""
  poolsize: 3
  resources: {}
  runtime:
    image: fission/python-env
    container: {env: [{name: PORT, value: 80}]}
    podspec: {nodeSelector: {fast: true}}
  version: 2
---
include:
- hi.py
kind: ArchiveUploadSpec
name: hi-py-Ab3x
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: hi-pkg
spec:
  deployment:
    checksum: {}
    type: url
    url: archive://hi-py-Ab3x
  environment:
    name: py
    namespace: ""
  source:
    checksum: {}
status:
  buildstatus: none
  lastUpdateTimestamp: null
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hi
  labels:
    release: 1.10
spec:
  InvokeStrategy:
    ExecutionStrategy:
      ExecutorType: poolmgr
      MaxScale: 0
    StrategyType: execution
  concurrency: 5
  configmaps: null
  environment:
    name: py
  package:
    packageref:
      name: hi-pkg
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: hi
spec:
  functionref:
    functionweights: null
    name: hi
    type: name
  ingressconfig: {annotations: null, host: "*", path: /hi, tls: ""}
  method: GET
  relativeurl: /hi
"""
FILE = Path("specs/app.yaml")


@pytest.fixture
def specs(fissile, space):
    fissile("spec init")
    FILE.write_text(OLD)


def versions(space):
    found = (raw for kind in SPEC_KINDS for raw in space.api.list(kind, space.name))
    return {(raw["kind"], raw["metadata"]["name"]): raw["metadata"]["resourceVersion"] for raw in found}


def edit(old, new):
    assert old in FILE.read_text()
    FILE.write_text(FILE.read_text().replace(old, new))


def line_of(text):
    return FILE.read_text().partition(text)[0].count("\n") + 1


def test_an_old_folder_applies_and_a_second_apply_writes_nothing(fissile, space, specs):
    assert "Warning" not in fissile("spec apply").err
    function = space.get(FUNCTION, "hi")
    assert function["metadata"]["labels"] == {"release": "1.10"}
    assert function["metadata"]["annotations"]["fission-name"] == "project"
    assert function["spec"]["environment"] == {"namespace": space.name, "name": "py"}
    assert base64.b64decode(space.spec(PACKAGE, "hi-pkg")["deployment"]["literal"]) == Path("hi.py").read_bytes()
    runtime = space.spec(ENVIRONMENT, "py")["runtime"]
    assert runtime["container"] == {"name": "", "env": [{"name": "PORT", "value": "80"}]}
    assert runtime["podspec"] == {"containers": [], "nodeSelector": {"fast": "true"}}
    first = versions(space)
    assert len(first) == len(json.loads(fissile("spec list -o json").out)) == 4
    assert fissile("spec apply").err == "Everything is up to date\n"
    assert versions(space) == first


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(OLD.encode("utf-8-sig"), id="BOM"),
        pytest.param(OLD.replace("\n", "\r\n").encode("utf-16"), id="UTF-16 and CRLF"),
        pytest.param(OLD.encode("utf-16-be"), id="UTF-16 with no mark"),
        pytest.param(OLD.replace("\n", "\r").encode(), id="CR"),
        pytest.param(OLD.replace("---\n", "---\n\ufeff").encode(), id="joined files"),
        pytest.param(f"---\n# nothing\n---\n{OLD}---\n\n".encode(), id="empty documents"),
        pytest.param(OLD.replace("name: hi\n", "name:\thi\t\n").encode(), id="tabs"),
        pytest.param(OLD.replace("GET", "get").replace("kind: HTTPTrigger", "Kind: HttpTrigger").encode(), id="case"),
        pytest.param(OLD.replace("concurrency", "Concurrency").replace("Invoke", "invoke").encode(), id="key case"),
        pytest.param(OLD.replace("concurrency: 5", 'concurrency: "5"').encode(), id="quoted number"),
        pytest.param(OLD.replace("include:\n- ", "include: ").encode(), id="one for a list"),
        pytest.param(OLD.replace("concurrency: 5", "<<: {concurrency: 5, environment: {}}").encode(), id="merge"),
    ],
)
def test_files_as_people_save_them_mean_the_same(fissile, specs, saved):
    clean = fissile("spec apply --dry-run")
    FILE.write_bytes(saved)
    assert fissile("spec apply --dry-run") == clean


@pytest.mark.parametrize(
    ("old", "new", "at", "message"),
    [
        ("concurrency: 5", "concurrency: many", "concurrency", "spec.concurrency: must be"),
        ("concurrency: 5", "concurrency: 5\n  Concurrency: 6", "Concurrency", "spec.concurrency: is there twice"),
        ("version: 2", "version: 4", "version: 4", "spec.version: must be at most 3"),
        ("  poolsize: 3", "\tpoolsize: 3", "poolsize", "Indent with spaces"),
        ("  version: 2", "\xa0\xa0version: [", "---\ninclude", "non-breaking spaces"),
        ("  poolsize: 3", "```", "```", "Markdown fence"),
        ("poolsize: 3", "poolsize: {{ size }}", "poolsize", "If this is a template"),
        ("poolsize: 3", "poolsize: &a [*a]", "poolsize", "names nothing that ends above it"),
        ("poolsize: 3", "poolsize: " + "[" * 99 + "]" * 99, "poolsize", "nested over 64 deep"),
        ("      name: hi-pkg", "      name: other", "packageref", "the specs have no Package 'other'"),
        ("    name: hi\n    type", "    name: ho\n    type", "functionref", "the specs have no Function 'ho'"),
        ("- hi.py", "- gone.py", "include", "No file matches 'gone.py'"),
        ("relativeurl: /hi", "relativeurl: hi", "relativeurl", "spec.relativeurl"),
        ("  configmaps: null", "  secrets: 3", "secrets", "spec.secrets: must be"),
        ("kind: Function\nmetadata:\n  name: hi", "kind: Function\nmetadata:\n  name: Hi", "name: Hi", "metadata.name"),
    ],
    ids=lambda text: text[:30],
)
def test_an_error_gives_file_line_and_field_and_nothing_is_written(fissile, space, specs, old, new, at, message):
    edit(old, new)
    error = fissile.refuses("spec apply")
    assert error.startswith(f"Error: {FILE}:{line_of(at)}: ")
    assert message in error
    assert not versions(space)


def test_an_alias_bomb_and_a_huge_file_are_refused_together(fissile, specs):
    levels = "".join(f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]\n" for n in range(30))
    Path("specs/bomb.yaml").write_text(f"kind: Function\nl0: &l0 x\n{levels}")
    Path("specs/huge.yml").write_text("#" * (5 << 20))
    printed = fissile.run("spec validate").err
    assert "bomb.yaml:8: with its aliases spelled out" in printed
    assert "huge.yml is over 4 MiB" in printed
    Path("specs/.specignore").write_bytes(b"\xef\xbb\xbfbomb.*\r\n*.yml\r\n")
    fissile("spec validate")


def test_an_unknown_key_or_kind_is_told_with_the_nearest(fissile, space, specs):
    edit("concurrency", "concurency")
    edit("  labels:", "  lables:")
    Path("specs/more.yaml").write_text("kind: Funtion\n")
    assert "Did you mean Function?" in fissile.refuses("spec apply")
    Path("specs/more.yaml").unlink()
    printed = fissile("spec apply").err
    assert f"{FILE}:{line_of('concurency')}: spec.concurency: is kept" in printed
    assert all(f"Did you mean {word}?" in printed for word in ("concurrency", "labels"))
    assert space.spec(FUNCTION, "hi")["concurency"] == 5


def test_what_only_the_server_refuses_also_stops_every_write(fissile, space, specs):
    fissile("spec apply")
    before = versions(space)
    edit("version: 2", "version: 3")
    edit("concurrency: 5", "concurrency: 6")
    assert f"{FILE}:1: " in fissile.refuses("spec apply")
    assert versions(space) == before


def test_a_dry_run_is_a_diff(fissile, space, specs):
    fissile("spec apply")
    before = versions(space)
    edit("concurrency: 5", "concurrency: 6")
    Path("hi.py").write_text("new")
    lines = [" ".join(line.split()) for line in fissile("spec apply --dry-run").out.splitlines()]
    assert [line for line in lines if line.startswith("update")] == [
        f"update Package {space.name}/hi-pkg",
        f"update Function {space.name}/hi",
    ]
    assert [line[:18] for line in lines if line[0] in "+-"] == [
        "- literal: 28 byte",
        "+ literal: 3 bytes",
        "- concurrency: 5",
        "+ concurrency: 6",
    ]
    assert versions(space) == before


def test_code_that_was_stored_without_its_files_name_is_current(fissile, space, specs):
    fissile("spec apply")
    assert space.get(PACKAGE, "hi-pkg")["spec"]["deployment"]["filename"] == "hi.py"
    space.api.patch(PACKAGE, space.name, "hi-pkg", {"spec": {"deployment": {"filename": None}}})
    assert "up to date" in fissile("spec apply").err


def test_a_built_package_is_current_until_its_source_changes(fissile, space, specs):
    edit("  source:\n    checksum: {}\n", "")
    edit("  deployment:", "  source:")
    fissile("spec apply")
    space.api.patch(PACKAGE, space.name, "hi-pkg", {"spec": {"deployment": {"type": "literal", "literal": "YQ=="}}})
    space.api.patch(PACKAGE, space.name, "hi-pkg", {"status": {"buildstatus": "succeeded"}}, status=True)
    assert "up to date" in fissile("spec apply").err
    Path("hi.py").write_text("new")
    fissile("spec apply")
    package = space.get(PACKAGE, "hi-pkg")
    assert ("deployment" in package["spec"], package["status"]["buildstatus"]) == (False, "pending")


def test_a_folder_touches_only_what_it_owns(fissile, space, specs):
    fissile("env create --name py --image mine --version 2")
    fissile("env create --name bystander --image mine")
    assert "take it over with --allowconflicts" in fissile.refuses("spec apply")
    assert "stays, as it is not from this folder" in fissile("spec destroy").err
    fissile("spec apply --allowconflicts")
    FILE.write_text(OLD.rpartition("---")[0])
    fissile("spec apply")
    assert space.names(HTTP_TRIGGER) == ["hi"]
    fissile("spec apply --delete --allowconflicts")
    assert (space.names(HTTP_TRIGGER), space.names(ENVIRONMENT)) == ([], ["bystander", "py"])
    Path("hi.py").unlink()
    fissile("spec destroy")
    assert list(versions(space)) == [("Environment", "bystander")]


def test_a_folder_takes_over_a_builtin_environment_and_leaves_it_to_those_who_use_it(fissile, space, specs):
    fissile("fn create --wait=false --name earlier --env python --code hi.py")
    edit("name: py\n", "name: python\n")
    assert "takes the place of the built-in" in fissile("spec apply").err
    assert space.spec(ENVIRONMENT, "python")["version"] == 2
    assert "stays, as Function 'earlier' uses it" in fissile("spec destroy").err
    assert (space.names(ENVIRONMENT), space.names(FUNCTION)) == (["python"], ["earlier"])


def test_a_file_that_an_export_left_empty_deletes_nothing(fissile, space, specs):
    fissile("spec apply")
    FILE.write_text("")
    assert f"{FILE} is empty" in fissile("spec validate").err
    assert "would delete all" in fissile.refuses("spec apply --delete")
    fissile("spec destroy --force")
    assert not versions(space)


@pytest.mark.parametrize("spoilt", ["", "kind: HTTPTriger\n", "knid: HTTPTrigger\n"])
def test_what_could_not_be_read_is_not_taken_for_removed(fissile, space, specs, spoilt):
    rest, _, route = OLD.rpartition("---")
    FILE.write_text(rest)
    Path("specs/route.yaml").write_text(route)
    Path("specs/kustomization.yaml").write_text("kind: Kustomization\n")
    fissile("spec apply --delete")
    Path("specs/route.yaml").write_text(spoilt)
    assert "specs/route.yaml" in fissile.refuses("spec apply --delete")
    assert space.names(HTTP_TRIGGER) == ["hi"]


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        *(
            (command, kind)
            for command in ("apply --delete", "destroy")
            for kind in (TIME_TRIGGER, WATCH_TRIGGER, CANARY)
        ),
        ("destroy", HTTP_TRIGGER),
    ],
)
def test_someone_elses_malformed_trigger_does_not_stop_a_deletion(fissile, space, specs, monkeypatch, command, kind):
    fissile("spec apply")
    malformed, list_visible = (
        kind.manifest(space.name, "theirs", spec={"functionref": 7, "trigger": 7}),
        apply.list_visible,
    )
    # The node refuses to store it, where a cluster may hold one from before the install.
    monkeypatch.setattr(
        apply, "list_visible", lambda api, of, *rest: list_visible(api, of, *rest) + ([malformed] if of is kind else [])
    )
    if command != "destroy":
        FILE.write_text(OLD.rpartition("---")[0])
    fissile(f"spec {command}")
    assert space.names(HTTP_TRIGGER) == []


def test_a_namespace_in_a_file_wins_unless_forced(fissile, space, specs):
    edit("metadata:\n", "metadata:\n  namespace: written\n")
    assert "create Function written/hi" in fissile("spec apply --dry-run").out
    fissile("spec apply --force")
    assert space.spec(FUNCTION, "hi")["package"]["packageref"]["namespace"] == space.name


@pytest.mark.parametrize("forced", [False, True])
def test_a_folder_in_two_namespaces_deletes_only_in_the_one_that_is_named(fissile, space, specs, forced):
    FILE.write_text(OLD.rpartition("---")[0])
    if forced:
        edit("metadata:\n", f"metadata:\n  namespace: {space.name}\n")
    staging = f"-n {space.name}-staging"
    fissile("spec apply")
    before = versions(space)
    for destroy in ("destroy", "destroy --force"):
        printed = fissile(f"spec apply --delete {staging} {'--force-namespace' * forced}").err
        assert versions(space) == before
        assert f"in namespace {space.name!r} stays" in printed
        assert fissile(f"spec {destroy} {staging}").err.count("-staging/") == 3
        assert versions(space) == before


def test_exclude_is_honoured(fissile, space, specs):
    for name in ("lib/a.py", "lib/tests/t.py", "lib/.hidden"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("x")
    edit("- hi.py", "- '*.py'\n- lib\nexclude: [lib/tests]")
    fissile("spec apply")
    archive = base64.b64decode(space.spec(PACKAGE, "hi-pkg")["deployment"]["literal"])
    assert zipfile.ZipFile(io.BytesIO(archive)).namelist() == ["hi.py", "lib/.hidden", "lib/a.py"]


def test_commands_with_spec_build_a_folder_that_applies(fissile, space):
    assert "fissile spec init" in fissile.refuses("env create --spec --name e --image i")
    fissile("spec init")
    assert "already" in fissile.refuses("spec init")
    fissile("fn create --spec --name hi --env python --code hi.py --url /hi")
    fissile("pkg create --spec --name whole --env python --code .")
    fissile("fn create --spec --name ho --pkg whole")
    fissile("fn runc --spec --name site --image i")
    assert "already" in fissile.refuses("fn create --spec --name hi --env python --code hi.py")
    file = Path("specs/function-hi.yaml")
    file.write_text(f"# mine\n{file.read_text()}# also mine\n")
    fissile("fn update --spec --name hi --ft 7")
    fissile("fn updatec --spec --name site --image j")
    assert (file.read_text().count("mine"), versions(space)) == (2, {})
    fissile("spec apply")
    assert space.spec(FUNCTION, "hi")["functionTimeout"] == 7
    assert space.spec(FUNCTION, "site")["podspec"]["containers"][0]["image"] == "j"
    assert space.spec(ENVIRONMENT, "python")["runtime"]["image"] == "builtin:python"
    assert "up to date" in fissile("spec apply").err


def test_validate_works_with_no_target(fissile):
    fissile("spec init")
    FILE.write_text(OLD)
    assert "is valid: 4 resources" in fissile("spec validate").err


@pytest.mark.full
def test_the_commit_label_follows_git(fissile, space, specs):
    def git(*words):
        return subprocess.check_output(
            ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words], text=True
        )

    def label():
        fissile("spec apply --commitlabel")
        return space.get(FUNCTION, "hi")["metadata"]["labels"]["commit"]

    assert "not in a git repository" in fissile.refuses("spec apply --commitlabel")
    git("init", "-q")
    assert label() == "untracked"
    git("add", ".")
    assert label() == "staged"
    git("commit", "-qm", "first")
    assert label() == (head := git("rev-parse", "HEAD")[:7])
    edit("concurrency: 5", "concurrency: 6")
    assert label() == f"{head}-unstaged"
    git("add", ".")
    assert label() == f"{head}-staged"


def test_validate_with_no_target_takes_the_default_namespace_from_its_variable(fissile, monkeypatch):
    fissile("spec init")
    environment = OLD.partition("---")[0].replace("  name: py\n", "  name: py\n  namespace: shop\n")
    FILE.write_text(f"{environment}---\n{OLD}")
    fissile("spec validate")
    monkeypatch.setenv("FISSION_DEFAULT_NAMESPACE", "shop")
    assert "this Environment is also at" in fissile.run("spec validate").err
