"""What serves after `fn rollback`, on a real node."""

from pathlib import Path

import pytest

from fissile.model.kinds import ENVIRONMENT, FUNCTION, PACKAGE, REVISION
from tests.support.waiting import wait_for

CODE = """\
import os
def main():
    return " ".join([{version!r}, *(os.environ.get(name, "-") for name in ("MODE", "EXTRA", "EDITION"))])
"""


def write(version, file="app.py"):
    Path(file).write_text(CODE.format(version=version))


@pytest.fixture(scope="module", autouse=True)
def small_pool(node):
    node.cli(
        "env", "create", "--name=python", "--image=builtin:python", "--builder=builtin:python-builder", "--poolsize=1"
    )


def rolled_back(fissile, node, name):
    wait_for(lambda: len(fissile(f"fn revisions --name {name}").out.splitlines()) == 3, "both to be in the history")
    fissile(f"fn rollback --name {name}")
    return node.read(FUNCTION, name).status.serving_revision


def test_edits_apply_to_the_rolled_back_code_and_only_new_code_ends_it(fissile, live):
    def responds(text):
        wait_for(lambda: live.call("/app").text == text, repr(text))

    write("good")
    fissile("fn create --name app --env python --code app.py --url /app --env-var MODE=old")
    write("bad")
    fissile("fn update --name app --code app.py --env-var MODE=new")
    good = rolled_back(fissile, live, "app")

    fissile("secret create --name keys --from-literal extra=one")
    fissile("fn update --name app --env-secret EXTRA=keys:extra")
    assert live.call("/app").text == "good old one -"
    assert "'good'" in fissile("fn get --name app").out
    described = fissile("fn describe --name app").out
    assert f"Rolled back to revision {good}, with later edits" in described
    assert "differs from the spec in: env\n" in described

    # As `kubectl replace` does, this also drops the annotations.
    container = {"name": "python", "env": [{"name": "EDITION", "value": "second"}]}
    live.api.patch(FUNCTION, "default", "app", {"metadata": {"annotations": None}})
    live.api.patch(ENVIRONMENT, "default", "python", {"spec": {"runtime": {"container": container}}})
    fissile("secret update --name keys --from-literal extra=two")
    responds("good old two second")

    fissile("fn update --name app --code app.py --env-var MODE=newer")
    fissile("fn update --name app --env-var MODE=new")
    assert live.call("/app").text == "good new two second"

    write("worse")
    fissile("fn update --name app --code app.py")
    assert live.call("/app").text == "worse new two second"
    wait_for(lambda: " True " in fissile("fn revisions --name app").out.splitlines()[-1], "it to be in the history")
    fissile("fn rollback --name app")
    assert live.call("/app").text == "good new two second"
    fissile("fn rollback --name app --cancel")
    assert live.call("/app").text == "worse new two second"


@pytest.mark.long
def test_a_rebuild_of_the_same_source_ends_nothing_and_the_old_archive_stays_in_use(fissile, live):
    Path("src").mkdir()
    Path("src/build.sh").write_text('cp -r "$SRC_PKG" "$DEPLOY_PKG"; echo "$$ $(date +%N)" > "$DEPLOY_PKG/stamp"\n')
    write("good", "src/main.py")
    fissile("fn create --name built --env python --src src --buildcmd ./build.sh --entry main.main --url /built")
    write("bad", "src/main.py")
    fissile("fn update --name built --src src")
    good = live.read(REVISION, rolled_back(fissile, live, "built"))

    package = live.read(FUNCTION, "built").spec.package.ref.name
    before = live.read(PACKAGE, package).spec.deployment
    fissile(f"pkg rebuild --name {package}")
    assert live.read(PACKAGE, package).spec.deployment != before
    live.loaded("built")
    assert live.call("/built").text.startswith("good")

    # More edits than Revisions are kept, while the source does not even build.
    fissile.run(f"pkg update --name {package} --buildcmd false")
    for number in range(6):
        fissile(f"fn update --name built --env-var MODE={number}")
    assert live.call("/built").text.startswith("good 5")
    assert live.read(REVISION, live.loaded("built")).spec.code == good.spec.code
    assert live.read(REVISION, good.metadata.name)
