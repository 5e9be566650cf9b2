"""A second `deploy`: what stays, and whose function it may replace."""

import base64
import io
import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from fissile.client.deploy import fields, projects, steps
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER, PACKAGE
from tests.client.test_packing import tree

MAIN = "def main(): ...\n"
SCRIPT = "module.exports = async (context) => {}"
TWO = "def main(): return 'main'\ndef other(): return 'other'\n"
FUNC = "schema_version: 20180708\nname: greet\nruntime: python\nconfig: {MODE: file, SIZE: '1'}\n"
HANDLERS = "def handler(ctx): ...\ndef other(ctx): ...\ndef third(ctx): ...\n"


def write(files):
    return tree(Path(), files)


def deploy_unrecorded(space, name, project):
    """As it is stored with no origin, no guesses and no mark on its route."""
    steps.put_function(space.api, space.name, name, project, steps.ignore)
    space.api.create(HTTP_TRIGGER, HTTP_TRIGGER.manifest(space.name, name, spec=fields.new_route(name, False, {})))


def package_of(space, name):
    return space.spec(PACKAGE, space.spec(FUNCTION, name)["package"]["packageref"]["name"])


def choices(space, name="shop"):
    spec = space.spec(FUNCTION, name)
    return spec["environment"]["name"], spec["package"].get("functionName", ""), "source" in package_of(space, name)


def variables(space, name):
    return {one["name"]: one.get("value") for one in space.spec(FUNCTION, name)["env"]}


def test_the_entry_point_that_was_set_still_answers(fissile, live):
    write({"shop/main.py": TWO})
    fissile("env create --name python --image builtin:python --poolsize 1")
    fissile("deploy shop --entry main.other")
    fissile("deploy shop --env-var A=1")
    assert live.call("/shop").text == "other"

    write({"shop/main.py": TWO.replace("'other'", "'bad'")})
    fissile("deploy shop")
    fissile("fn rollback --name shop")
    assert "is rolled back" in fissile("deploy shop --env-var A=2").err
    assert live.call("/shop").text == "other"


def test_every_flag_stays(fissile, run, space):
    write({"shop/main.py": TWO, "shop/requirements.txt": "six"})
    fissile("env create --name mine --image i --version 3")
    run("deploy shop --env mine --entry main.other --build=false --url /buy --method PUT --env-var B=2")
    run("deploy shop --env-secret C=s:k")
    assert run("deploy shop --env-var A=1").out.endswith("/buy\n")
    assert choices(space) == ("mine", "main.other", False)
    assert variables(space, "shop") == {"A": "1", "B": "2", "C": None}
    assert space.spec(HTTP_TRIGGER, "shop")["methods"] == ["PUT"]
    run("deploy shop --entry '' --build")
    assert choices(space) == ("mine", "", True)


def test_what_fn_update_set_stays(fissile, run, space):
    write({"shop/main.py": TWO})
    fissile("env create --name mine --image i --version 3")
    run("deploy shop")
    run("fn update --name shop --entry main.other --env mine --src 'shop/*' --buildcmd make --secret db --ft 7")
    run("fn update --name shop --annotation team=a")
    run("deploy shop")
    assert choices(space) == ("mine", "main.other", True)
    spec = space.spec(FUNCTION, "shop")
    assert (package_of(space, "shop")["buildcmd"], spec["secrets"][0]["name"], spec["functionTimeout"]) == (
        "make",
        "db",
        7,
    )


def test_a_deleted_function_leaves_no_setting_to_its_namesake(fissile, run, space):
    run("deploy hi.py")
    run("fn update --name hi --buildcmd make")
    fissile("fn delete --name hi")
    for _ in range(2):
        run("deploy hi.py")
        assert choices(space, "hi") == ("python", "", False)


def test_a_guess_stays_while_it_is_true_and_a_flag_even_then(run, space):
    write({"shop/app.py": "def resize(): ...\n"})
    assert "Detected Environment 'python', the entry point app.resize," in run("deploy shop").err
    write({"shop/app.py": "def resize(): ...\ndef helper(): ...\n", "shop/main.py": MAIN, "shop/ui.js": SCRIPT})
    run("deploy shop")
    assert choices(space) == ("python", "app.resize", False)
    write({"shop/app.py": "", "shop/requirements.txt": "six"})
    run("deploy shop")
    assert choices(space) == ("python", "", True)
    for name in ("app.py", "main.py", "requirements.txt"):
        Path("shop", name).unlink()
    run("deploy shop")
    assert choices(space) == ("node", "", False)

    run("deploy shop --build=false")
    run("fn update --name shop --env node --entry ui")
    Path("shop/ui.js").unlink()
    write({"shop/main.py": MAIN, "shop/package.json": '{"dependencies": {"a": "1"}}'})
    run("deploy shop")
    assert choices(space) == ("node", "ui", False)


@pytest.mark.parametrize(
    ("before", "flags", "after", "expected"),
    [
        ({"main.py": TWO}, (None, "main.other", None), {}, ("python", "main.other", False)),
        ({"main.py": "def a(): ..."}, (), {"main.py": "def b(): ..."}, ("python", "main.b", False)),
        ({"main.py": MAIN}, (), {"requirements.txt": "six"}, ("python", "", True)),
        ({"main.py": MAIN, "requirements.txt": "six"}, (None, None, False), {}, ("python", "", False)),
        ({"main.py": MAIN}, (None, None, True), {}, ("python", "", True)),
        ({"main.py": MAIN, "index.js": SCRIPT}, ("node",), {}, ("node", "", False)),
    ],
)
def test_a_function_with_no_record_is_updated_and_keeps_its_flags(run, space, before, flags, after, expected):
    deploy_unrecorded(space, "shop", projects.examine(tree(Path("shop"), before), *flags))
    tree(Path("shop"), after)
    for _ in range(2):
        run("deploy shop")
        assert choices(space) == expected


def test_flags_outrank_func_yaml_until_it_is_edited(run, space):
    write({"f/func.yaml": FUNC, "f/func.py": HANDLERS})
    run("deploy f --entry func.other --env-var MODE=flag --env-var SIZE=2")
    run("fn update --name greet --labels team=a --annotation team=a")
    write({"f/func.yaml": FUNC.replace("'1'", "'3'")})
    run("deploy f")
    found = variables(space, "greet")
    assert (choices(space, "greet")[1], found["MODE"], found["SIZE"]) == ("func.other", "flag", "3")
    write({"f/func.yaml": FUNC + "entrypoint: fdk func.py third\n"})
    run("deploy f")
    assert choices(space, "greet")[1] == "func.third"


def test_the_build_commands_of_func_yaml_run_first(fissile, run, space):
    write({"f/func.yaml": FUNC + "build:\n- echo fresh > made.txt\n", "f/func.py": HANDLERS, "f/made.txt": "stale"})
    run("deploy f")
    sent = package_of(space, "greet")
    assert zipfile.ZipFile(io.BytesIO(base64.b64decode(sent["deployment"]["literal"]))).read("made.txt") == b"fresh\n"
    write({"f/func.yaml": FUNC + "build:\n- exit 3\n"})
    assert "func.yaml:6: this command ended with status 3" in fissile.refuses("deploy f --wait=false")
    assert package_of(space, "greet") == sent


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [("a/main.py", "b/main.py", "main"), ("a/api", "b/api", "api"), ("a/api/main.py", "b/api/main.py", "main")],
)
@pytest.mark.parametrize("in_git", [False, True])
def test_another_project_of_the_same_name_is_refused(fissile, run, space, first, second, name, in_git):
    write({f"{top}/{file}": f"def main(): return {top!r}" for top in "ab" for file in ("main.py", "api/main.py")})
    write({".git/config": '[remote "origin"]\n\turl = https://example.com/team/all\n'} if in_git else {})
    run(f"deploy {first} --env-secret KEY=keys:a")
    code = package_of(space, name)
    assert f"replace that with --name {name}" in fissile.refuses(f"deploy {second} --wait=false")
    assert package_of(space, name) == code
    run(f"deploy {second} --name other")
    assert "env" not in space.spec(FUNCTION, "other")
    run(f"deploy {second} --name {name}")
    assert package_of(space, name) != code
    run(f"deploy {second}")


def test_a_function_that_something_else_made_is_refused(fissile, run, space):
    write({f"{name}.py": MAIN for name in ("created", "listed", "greet")})
    write({f"{top}/{file}": text for top in "ab" for file, text in (("func.yaml", FUNC), ("func.py", HANDLERS))})
    run("fn create --name created --env python --code hi.py")
    fissile("spec init")
    fissile("fn create --spec --name listed --env python --code hi.py")
    fissile("spec apply")
    run("deploy a")
    for path, why in (
        ("created.py", "was not made by `deploy`"),
        ("listed.py", "is from a spec folder"),
        ("greet.py", "another project"),
        ("b", "Rename this one in func.yaml"),
    ):
        assert why in fissile.refuses(f"deploy {path} --wait=false")
    run("deploy b --name greet")
    run("deploy b")


def test_dev_ends_at_another_projects_function(fissile, run):
    run("fn create --name hi --env python --code hi.py")
    run("deploy hi.py --name hi")
    write({"b/hi.py": MAIN})
    assert "another project" in fissile.refuses("deploy b/hi.py --wait=false")
    assert "another project" in fissile.refuses("dev b/hi.py")


def test_another_checkout_or_machine_updates_it_and_no_path_is_stored(fissile, run, space, monkeypatch):
    remotes = {
        "alice/shop": "git@example.com:Team/shop.git",
        "ci/7": "https://job:token@example.com/team/shop",
        "bob/mine": "ssh://git@example.com:2222/team/shop.git/",
        "bob/shop": "https://example.com/team/other",
    }
    for root, url in remotes.items():
        write({f"{root}/.git/config": f'[remote "origin"]\n\turl = {url}\n', f"{root}/api/main.py": f"{MAIN}# {root}"})
    linked = Path("alice/shop/.git/worktrees/w").absolute()
    write({"w/.git": f"gitdir: {linked}\n", f"{linked}/commondir": "../..\n", "w/api/main.py": MAIN})
    for root in ("alice/shop", "ci/7", "bob/mine", "w"):
        run(f"deploy {root}/api")
    assert "another project" in fissile.refuses("deploy bob/shop/api --wait=false")
    stored = json.dumps(space.get(FUNCTION, "api"))
    assert [word for word in ("alice", "bob", "token", "example.com", str(Path.cwd())) if word in stored] == []

    for machine in ("one", "two"):
        monkeypatch.setenv("HOME", str(Path(machine).absolute()))
        write({f"{machine}/in-{machine}/shop/job.py": f"{MAIN}# {machine}"})
        run(f"deploy {machine}/in-{machine}/shop/job.py")


@pytest.mark.full
def test_clones_and_copies_of_a_repository_with_no_remote_are_one_project(run):
    def git(*words):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words], check=True, timeout=60)

    write({"first/api/main.py": MAIN})
    for words in (("init", "-q"), ("add", "."), ("commit", "-qm", "1"), ("commit", "--allow-empty", "-qm", "2")):
        git("-C", "first", *words)
    git("clone", "-q", "--depth=1", Path("first").absolute().as_uri(), "shallow")
    shutil.copytree("first", "copy")
    for root in ("first", "shallow", "first", "copy"):
        run(f"deploy {root}/api")


def test_a_route_is_made_at_first_or_when_asked(fissile, run, space):
    run("deploy hi.py")
    fissile("route delete --name hi")
    again = run("deploy hi.py --env-var A=1")
    assert (space.names(HTTP_TRIGGER), again.out, "has no route" in again.err) == ([], "", True)
    run("fn create --name job --env python --code hi.py")
    run("deploy hi.py --name job")
    assert space.names(HTTP_TRIGGER) == []
    assert run("deploy hi.py --prefix /back").out.endswith("/back\n")

    for name in "ab":
        run(f"route create --name {name} --function job --url /{name}")
    assert "has the routes a, b" in fissile.refuses("deploy hi.py --name job --url /c")
    run("deploy hi.py --name job --url /b --method PUT")
    assert [space.spec(HTTP_TRIGGER, name)["methods"] for name in "ab"] == [["GET"], ["PUT"]]


@pytest.mark.long
def test_dev_stops_the_node_that_it_started_at_another_projects_function(start_node, tmp_path):
    node = start_node()
    node.function("hi", MAIN, wait=False)
    node.stop()
    ended = node.cli("dev", tree(tmp_path, {"hi.py": MAIN}) / "hi.py", "--port=0", "--api-port=0", check=False)
    assert (ended.returncode, "was not made by `deploy`" in ended.stderr, "Traceback" in ended.stderr) == (
        1,
        True,
        False,
    )
