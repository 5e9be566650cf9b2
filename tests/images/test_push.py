"""`fissile images push` with real builders and a real registry."""

import json
import os
import re
import socket
import sys
import tarfile
import zipfile
from pathlib import Path

import httpx
import pytest

from fissile.cli.main import main
from fissile.images import catalog, engines, lock, tags
from tests.harness import engine as pulumi_engine
from tests.harness import images, install
from tests.harness.shell import ROOT, run
from tests.support.marks import long_but

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]

ENGINES = long_but(["buildah", "podman"], "buildah")
INDEX = "application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.list.v2+json"


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """An environment that runs nothing while it builds, so it builds for any platform."""
    folder = tmp_path / "fissile/environments/tiny"
    folder.mkdir(parents=True)
    (folder / "Containerfile").write_text("ARG BASE=localhost/no-such-base\nFROM ${BASE}\nCOPY server /server\n")
    (folder / "server").write_text(os.urandom(8).hex())
    monkeypatch.setattr(catalog, "PACKAGE", tmp_path / "fissile")
    return folder


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A base for two platforms."""
    install.require("buildah")
    folder, name = tmp_path_factory.mktemp("base"), f"localhost/fissile-tests-platforms:{os.getpid()}"
    (folder / "Containerfile").write_text("FROM scratch\nCOPY platform /\n")
    for platform in ("linux/amd64", "linux/arm64"):
        (folder / "platform").write_text(platform)
        run("buildah", "build", f"--platform={platform}", f"--manifest={name}", folder)
    yield name
    run("buildah", "manifest", "rm", name)


@pytest.fixture
def push(capsys):
    def push(*words, status=0):
        returned = main(["images", "push", *words])
        said = capsys.readouterr().err
        assert returned == status, said
        return said

    return push


def architectures(registry, name):
    url = f"http://{registry}/v2/fissile/manifests/{tags.reference(registry, name).rpartition(':')[2]}"
    index = httpx.get(url, headers={"Accept": INDEX}, trust_env=False).raise_for_status().json()
    return sorted(entry["platform"]["architecture"] for entry in index["manifests"])


@pytest.mark.parametrize("engine", ENGINES)
def test_it_pushes_what_the_registry_lacks(registry, base, tiny, push, engine):
    words = [registry, "--only=tiny", f"--base=tiny={base}", f"--engine={engine}"]

    assert "Pushed" in push(*words, "--platform=linux/arm64")
    assert architectures(registry, "tiny") == ["arm64"]
    assert "is there already, for linux/arm64" in push(*words)
    for_arm = tags.reference(registry, "tiny")

    assert "Pushed" in push(*words, "--platform=linux/amd64,linux/arm64")
    assert architectures(registry, "tiny") == ["amd64", "arm64"]
    assert "is there already" in push(*words)
    assert "Pushed" in push(*words, "--platform=linux/amd64")
    assert "is there already" in push(*words, "--platform=linux/amd64")
    assert "Pushed" in push(*words, "--platform=linux/amd64", "--force")
    assert architectures(registry, "tiny") == ["amd64"]
    assert engines.find_engine(engine, insecure=True).platforms_of(for_arm) == {"linux/arm64"}

    (tiny / "server").write_text("edited")
    edited = tags.reference(registry, "tiny")
    assert f"Pushed {edited}" in push(*words)


@pytest.fixture
def publish_base(registry, tmp_path):
    """Replaces a base in the registry, as its makers do with a patch, and leaves no copy under that name here."""

    def publish_base(content):
        buildah, name = engines.Buildah("buildah", insecure=True), f"{registry}/base:stable"
        context = {catalog.RECIPE: b"FROM scratch\nCOPY library /\n", "library": content}
        buildah.push(buildah.build(engines.ImageBuild(context, ["linux/amd64", "linux/arm64"])), name)
        return name

    return publish_base


def libraries(reference):
    """What the image holds of its base, on each platform."""
    for platform in ("linux/amd64", "linux/arm64"):
        container = run("buildah", "from", "--pull-always", "--tls-verify=false", f"--platform={platform}", reference)
        try:
            yield Path(run("buildah", "mount", container.strip()).strip(), "library").read_bytes()
        finally:
            run("buildah", "rm", container.strip())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.long
def test_a_patched_base_gets_a_new_tag_and_the_old_one_stays(registry, tiny, push, publish_base, engine):
    words = [registry, "--only=tiny", f"--engine={engine}"]
    said = push(*words, f"--base={publish_base(b'flawed')}", "--platform=linux/amd64,linux/arm64")
    assert f"Wrote {lock.path()}" in said
    before, committed = tags.reference(registry, "tiny"), lock.path().read_bytes()
    said = push(*words)
    assert "is there already" in said and "Wrote" not in said

    publish_base(b"patched")
    assert "Pushed" in push(*words)
    assert [*libraries(tags.reference(registry, "tiny"))] == [b"patched"] * 2

    lock.path().write_bytes(committed)
    assert tags.reference(registry, "tiny") == before and [*libraries(before)] == [b"flawed"] * 2


@pytest.mark.long
def test_the_program_renders_the_tag_that_was_pushed(registry, push, publish_base, project, monkeypatch, tmp_path):
    """The push builds a recipe that installs nothing. What it records is the base's alone."""
    pulumi_engine.copy_project(ROOT, project / "clone")
    monkeypatch.chdir(project / "clone/infra")
    settings = tmp_path / "stack.yaml"
    settings.write_text(json.dumps({"config": {"fissile:images": {"repository": f"{registry}/fissile"}}}))

    def pushed_and_rendered(content):
        with monkeypatch.context() as patch:
            patch.setattr(
                catalog, "_platform_context", lambda: {catalog.RECIPE: b"ARG BASE=none\nFROM ${BASE}\nUSER 1"}
            )
            said = push(registry, "--only=platform", f"--base={publish_base(content)}")
        render = sys.executable, "-m", "fissile_pulumi.render", "dev", tmp_path / "out", f"--config-file={settings}"
        run(*render, cwd=project / "clone")
        manifest = next(tmp_path.glob("out/*deployment*router.yaml")).read_text()
        image = f"{registry}/fissile:{tags.tag('platform')}-" + re.search(r"Pushed \S+-(\w+)", said)[1]
        assert f"image: {image}\n" in manifest
        return image

    assert pushed_and_rendered(b"flawed") != pushed_and_rendered(b"patched")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_base_that_cannot_be_pulled_is_this_machines_copy_or_an_error(registry, tiny, push, engine):
    name, words = f"{registry}/gone:1", [registry, "--only=tiny", f"--engine={engine}"]
    assert f"There is no base {name} for linux/" in push(*words, f"--base={name}", status=1)
    context = {catalog.RECIPE: b"FROM scratch\nCOPY library /\n", "library": os.urandom(8)}
    run("buildah", "tag", *engines.Buildah("buildah", True).build(engines.ImageBuild(context, ["linux/arm64"])), name)
    assert "for linux/amd64" in push(*words, f"--base={name}", "--platform=linux/amd64", status=1)
    assert f"Using this machine's copy of {name}" in push(*words, f"--base={name}", "--platform=linux/arm64")


def test_a_cluster_that_never_answers_does_not_hold_a_push_up(registry, tiny, push, tmp_path, monkeypatch):
    monkeypatch.setattr("fissile.cli.commands.platform.images.NODES_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        clusters = [{"name": "a", "cluster": {"server": f"https://127.0.0.1:{silent.getsockname()[1]}"}}]
        contexts = [{"name": "a", "context": {"cluster": "a"}}]
        config = {"clusters": clusters, "contexts": contexts, "current-context": "a"}
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        said = push(registry, "--only=tiny", "--base=scratch")
    assert "Found no nodes to build for: No response" in said and "Pushed" in said


@pytest.mark.long
def test_docker_sees_which_tags_exist(registry, base, tiny, push):
    install.require("docker")
    docker = engines.find_engine("docker", insecure=True)
    assert docker.platforms_of(tags.reference(registry, "tiny")) == set()
    push(registry, "--only=tiny", f"--base={base}", "--platform=linux/amd64,linux/arm64")
    assert docker.platforms_of(tags.reference(registry, "tiny")) >= {"linux/amd64", "linux/arm64"}


def test_a_failed_build_shows_the_builders_words(registry, tiny, push):
    (tiny / "server").unlink()
    said = push(registry, "--only=tiny", "--base=scratch", status=1)
    assert "`buildah build" in said and "no such file" in said
    assert not lock.path().exists()


@pytest.mark.parametrize("engine", ENGINES)
def test_kind_is_handed_an_archive_with_the_tag_that_pulumi_uses(tiny, push, tmp_path, monkeypatch, engine):
    install.require(engine)
    # kind itself needs a Docker daemon. This stand-in knows one cluster, and keeps what it is given.
    (tmp_path / "kind").write_text(
        '#!/bin/sh\ncase "$1 $2 $3" in\n'
        '"get clusters ") echo lab ;;\n'
        '"get kubeconfig --name=lab") echo "{}" ;;\n'
        f'"load image-archive --name=lab") cp "$4" {tmp_path}/loaded.tar ;;\n'
        "*) exit 1 ;;\nesac\n"
    )
    (tmp_path / "kind").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    words = ["--only=tiny", "--base=scratch", f"--engine={engine}"]

    assert "name one of lab" in push("--kind=other", *words, status=1)
    push("--kind=lab", *words)
    with tarfile.open(tmp_path / "loaded.tar") as archive:
        (image,) = json.load(archive.extractfile("manifest.json"))
    assert image["RepoTags"] == [tags.reference(tags.LOCAL_REPOSITORY, "tiny")]


def test_a_wheel_gives_the_same_tags_as_the_clone(tmp_path):
    run(sys.executable, "-m", "uv", "build", "--wheel", "--out-dir", tmp_path, ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    script = "from fissile.images import catalog, tags; print(catalog.PACKAGE, *map(tags.tag, catalog.names()))"
    found = run(sys.executable, "-c", script, cwd=tmp_path / "site").split()
    assert found == [str(tmp_path / "site/fissile"), *map(tags.tag, catalog.names())]


def test_the_platform_image_runs_the_cli_and_every_service_unprivileged_from_bytecode():
    install.require("podman")
    (image,) = engines.find_engine("buildah").build(engines.ImageBuild(catalog.context("platform"), base=images.base()))
    limits = ("--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024")
    podman = ("podman", "run", "--rm", "--read-only", "--network=none", *limits)
    assert "Usage: fissile serve" in run(*podman, image, "serve", "--help")

    script = """
import os, pkgutil, sys, boto3, opentelemetry.sdk.trace, fissile.agent.core, fissile.node.cluster
from fissile.settings.registry import ROLES
for role in ROLES.values():
    pkgutil.resolve_name(role.entry_point)
cached = filter(None, (getattr(module, "__cached__", None) for module in list(sys.modules.values())))
print(os.getuid(), [path for path in cached if not os.path.exists(path)])
"""
    assert run(*podman, "--entrypoint=python", image, "-c", script) == "10001 []\n"
