"""`archive export` and `archive import` on a real node. tests/cluster/test_moving.py has Fission's side."""

import hashlib
import json
import os
import shutil

import pytest

from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.migrate import archives as moving
from fissile.client.packaging import archives
from fissile.client.packaging.storage import Storage
from fissile.model.kinds import PACKAGE
from tests.archives.scenarios import packed
from tests.support.waiting import wait_for

THEIRS = "http://storagesvc.fission/v1/archive?id=%2Ffission%2Ffission-functions%2F"


@pytest.fixture
def namespace(request):
    return request.node.name.replace("_", "-").replace("[", "-")[5:45].strip("-]")


def declare(node, namespace, name, **sides):
    spec = {"environment": manifests.reference(namespace, "absent"), **sides}
    return node.apply(PACKAGE.manifest(namespace, name, spec=spec))


def saved(folder, **contents):
    """A folder as an export from Fission leaves it. Gives each one's Archive."""
    index = {THEIRS + name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    for name, content in contents.items():
        (folder / index[THEIRS + name]).write_bytes(content)
    (folder / moving.INDEX).write_text(json.dumps(index))
    return {name: {"type": "url", "url": THEIRS + name} for name in contents}


def content(node, namespace, name, side="deployment"):
    return b"".join(archives.content(node.api, namespace, getattr(node.read(PACKAGE, name, namespace).spec, side)))


def test_a_built_package_moves_and_is_not_built_again(node, namespace, tmp_path):
    declare(node, namespace, "shop", **saved(tmp_path, source=b"source", deployment=b"built"))
    wait_for(lambda: node.read(PACKAGE, "shop", namespace).status.build_status, "its first status")
    assert "Archives moved: 2" in node.cli("archive", "import", "-n", namespace, "--dir", tmp_path).stderr

    def settled():
        package = node.read(PACKAGE, "shop", namespace)
        return package.status.observed_generation == package.metadata.generation and package.status.build_status

    assert wait_for(settled, "its next status") == "none"
    assert [content(node, namespace, "shop", side) for side in ("source", "deployment")] == [b"source", b"built"]
    assert moving.import_archives(node.api, namespace, tmp_path) == moving.MigrationSummary(0)


def test_an_import_goes_on_past_what_is_damaged_or_was_never_saved(node, namespace, tmp_path):
    stored = saved(tmp_path, damaged=b"a", good=b"b") | {"late": {"url": f"{THEIRS}late"}}
    for name, archive in (stored | {"outside": {"url": "http://127.0.0.1:1/code.zip"}}).items():
        declare(node, namespace, name, deployment=archive)
    (tmp_path / hashlib.sha256(b"a").hexdigest()).write_bytes(b"rot")
    ran = node.cli("archive", "import", "-n", namespace, "--dir", tmp_path, check=False)
    damaged, late = ran.stderr.splitlines()[-2:]
    assert ran.returncode == 1
    assert f"{namespace}/damaged: " in damaged and "missing or damaged" in damaged
    assert f"{namespace}/late: its deployment is not in" in late
    assert content(node, namespace, "good") == b"b"
    assert node.read(PACKAGE, "damaged", namespace).spec.deployment.url == f"{THEIRS}damaged"


def test_an_export_saves_only_what_is_stored_and_repairs_its_folder(node, namespace, tmp_path):
    archive = archives.store(node.api, namespace, code := packed("exported"))
    declare(node, namespace, "stored", deployment=archive)
    declare(node, namespace, "inline", deployment=archives.literal_of(b"small"))
    declare(node, namespace, "outside", deployment={"url": "http://127.0.0.1:1/code.zip"})
    for _ in range(2):
        said = node.cli("archive", "export", "-n", namespace, cwd=tmp_path).stderr
        assert "saved in archives: 1" in said and f"{namespace}/outside is not in the storage service" in said
        assert (tmp_path / "archives" / code.sha256).read_bytes() == code.rewound().read()
        (tmp_path / "archives" / code.sha256).write_bytes(b"rot")
    assert json.loads((tmp_path / "archives" / moving.INDEX).read_text()) == {archive["url"]: code.sha256}


@pytest.mark.long
def test_the_code_of_a_rollback_is_carried_over_too(node, namespace, tmp_path):
    def cli(*words):
        return node.cli(*words, "-n", namespace, cwd=tmp_path).stdout

    for verb, answer in (("create", "good"), ("update", "bad")):
        (tmp_path / "code.py").write_text(f"def main():\n    return {answer!r}\n#{os.urandom(150_000).hex()}\n")
        cli("fn", verb, "--name", "shop", "--env", "python", "--code", "code.py")
    cli("fn", "rollback", "--name", "shop")
    storage = Storage(node.api, namespace)
    assert len(before := sorted(storage.list())) == 2
    cli("archive", "export")
    shutil.rmtree(node.home.root / "archives" / namespace)
    cli("archive", "import")
    assert sorted(storage.list()) == before


def test_an_export_keeps_nothing_that_has_another_checksum(node, namespace, tmp_path):
    archive = archives.store(node.api, namespace, packed("wrong"))
    declare(node, namespace, "wrong", deployment=archive | {"checksum": {"type": "sha256", "sum": "0" * 64}})
    (failure,) = moving.export_archives(node.api, namespace, tmp_path).failures
    assert "does not have the Package's checksum" in failure
    assert [path.name for path in tmp_path.iterdir()] == [moving.INDEX]


@pytest.mark.parametrize("index", [None, "", "[]", '{"url": "../../etc/passwd"}'])
def test_a_folder_that_no_export_wrote_is_refused(node, tmp_path, index):
    if index is not None:
        (tmp_path / moving.INDEX).write_text(index)
    with pytest.raises(UserError, match="fissile archive export"):
        moving.import_archives(node.api, "default", tmp_path)
