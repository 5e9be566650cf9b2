"""A function's style and command: what `deploy` and `fn` guess, and what they keep."""

import pytest

from fissile.client.deploy import guesses
from fissile.model.kinds import FUNCTION
from tests.cli.test_deploy_again import MAIN, package_of, write
from tests.client.detection.test_python import SETTINGS, django

APP = "app = Flask(__name__)\n"


@pytest.fixture
def run(fissile, space, monkeypatch):
    """Gives the entry point, style and command that the function then has."""
    monkeypatch.setenv("FISSION_ROUTER_URL", "http://127.0.0.1:1")

    def run(line):
        fissile(f"{line} --wait=false")
        spec = space.spec(FUNCTION, "shop")
        return spec["package"].get("functionName", ""), spec.get("style", ""), spec.get("command", "")

    return run


def test_a_guess_follows_the_files(run):
    procfile = write({"shop/main.py": MAIN}) / "shop/Procfile"
    assert run("deploy shop") == ("", "", "")
    write({"shop/main.py": APP})
    assert run("deploy shop") == ("main:app", "app", "")
    for command in ("a", "b"):
        procfile.write_text(f"web: {command}")
        assert run("deploy shop") == ("", "app", command)
    procfile.unlink()
    assert run("deploy shop") == ("main:app", "app", "")


def test_a_project_with_its_own_database_gets_one_worker_until_that_or_its_scale_changes(run, space):
    sqlite = "ENGINE = 'django.db.backends.sqlite3'\n"
    write(django("shop/"))
    for databases, flags, most in (
        (sqlite, "", 1),
        (sqlite, "", 1),
        (f"{sqlite}DATABASES = dj_database_url.config()", "", None),
        (sqlite, "", 1),
        (sqlite, "--scale min=2", None),
        (sqlite, "--scale 0-5", 5),
        (sqlite, "", 5),
    ):
        write({"shop/shop/settings.py": SETTINGS + databases})
        run(f"deploy shop {flags}")
        assert (space.spec(FUNCTION, "shop").get("concurrency") or None) == most, (databases, flags)


def test_a_flag_stays_until_another_takes_its_place(run):
    write({"shop/main.py": APP, "shop/Procfile": "web: a"})
    for line, expected in (
        ("deploy shop --style handler", ("main:app", "", "")),
        ("deploy shop --command b", ("", "app", "b")),
        ("deploy shop --entry main:app", ("main:app", "app", "")),
        ("fn update --name shop --command c", ("", "app", "c")),
        ("deploy shop --command ''", ("", "app", "a")),
        ("fn update --name shop --entry main.app --style handler", ("main.app", "", "")),
    ):
        assert (run(line), run("deploy shop")) == (expected, expected), line


def test_a_record_with_no_style_is_a_guess_of_a_handler(run, space):
    write({"shop/main.py": APP})
    run("deploy shop")

    def forget(raw):
        del raw["spec"]["style"], raw["spec"]["package"]["functionName"]
        guesses.record(raw, {"environment": "python", "entrypoint": "", "build": False})

    space.api.update(FUNCTION, space.name, "shop", forget)
    assert run("deploy shop") == ("main:app", "app", "")


def test_fn_create_guesses_no_style_and_no_command(fissile, run, space):
    write({"shop/main.py": APP, "shop/Procfile": "web: a"})
    create = "fn create --name shop --env python --code shop"
    assert "Leave out" in fissile.refuses(f"{create} --command a --entry b")
    for flags, expected, slots in (
        ("", ("", "", ""), None),
        ("--style app", ("", "app", ""), None),
        ("--command b --rpp 3", ("", "app", "b"), 3),
    ):
        assert (run(f"{create} {flags}"), space.spec(FUNCTION, "shop").get("requestsPerPod")) == (expected, slots)
        fissile("fn delete --name shop")


def test_fn_update_keeps_a_declared_build_and_leaves_a_guess_a_guess(run, space):
    def is_built(line):
        run(line)
        return "source" in package_of(space, "shop")

    update, listed = "fn update --name shop --code shop", write({"shop/main.py": MAIN}) / "shop/requirements.txt"
    assert not is_built("deploy shop")
    listed.write_text("six")
    assert is_built(update)
    listed.write_text("")
    assert not is_built("deploy shop")
    listed.write_text("six")
    assert [is_built(line) for line in ("deploy shop --build=false", update, "deploy shop")] == [False] * 3
