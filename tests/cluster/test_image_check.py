"""Images of another architecture, on the real kubelet."""

import os
import shutil
import struct
from pathlib import Path

import pytest

from fissile.base.errors import UserError
from fissile.cli.main import main
from fissile.client.api import Api
from fissile.client.target import cluster_target
from fissile.images import catalog, lock, platforms, tags
from fissile.images.engines import Buildah, ImageBuild
from fissile_pulumi.manifests.workloads import trial_pod
from fissile_pulumi.settings.foundation import FoundationArgs, Images
from fissile_pulumi.steps.image_check import check
from tests.harness import install
from tests.harness.shell import run

OWN = platforms.of_this_machine()
OTHER = "linux/s390x"  # which no developer's machine emulates unasked
RECIPE = b"ARG BASE=scratch\nFROM ${BASE}\nCOPY true /bin/true\nENV PATH=/bin\n"


def true_for_s390x():
    """A whole static executable: its header, one segment, and `exit(0)`."""
    code, base = bytes.fromhex("a72900000a01"), 0x10000
    size = 64 + 56 + len(code)
    header = struct.pack(">4s3B9xHHIQQQI6H", b"\x7fELF", 2, 2, 1, 2, 22, 1, base + 120, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    return header + struct.pack(">II6Q", 1, 5, 0, base, base, size, size, 0x1000) + code


@pytest.fixture
def checked(namespace, kubeconfig, api):
    def checked(image):
        args = FoundationArgs(namespace=namespace, images=Images(overrides={"platform": image}))
        try:
            with Api(cluster_target(os.fspath(kubeconfig))) as client:
                check(client, trial_pod(args), "Push it.")
        finally:
            assert api.items(f"/api/v1/namespaces/{namespace}/pods") == []

    return checked


def test_an_image_as_docker_pushes_it_is_pulled_but_fails_the_check(images, checked):
    """One manifest with no list around it, which a node pulls whatever it was built for."""
    (image,) = Buildah("buildah", insecure=True).build(
        ImageBuild({catalog.RECIPE: RECIPE, "true": true_for_s390x()}, [OTHER])
    )
    reference = f"{images.repository}:other-{image[:12]}"
    run("buildah", "push", "--tls-verify=false", image, f"docker://{reference}")
    with pytest.raises(UserError, match=rf"which is {OWN}\. .* --platform {OWN}\. .*exec format error"):
        checked(reference)


@pytest.mark.long
def test_push_names_the_nodes_and_with_no_flag_mends_it(images, checked, tmp_path, monkeypatch, capsys):
    install.require("busybox", "buildah")
    folder = tmp_path / "fissile/environments/tiny"
    folder.mkdir(parents=True)
    (folder / catalog.RECIPE).write_bytes(RECIPE)
    (folder / "true").write_bytes(Path(shutil.which("busybox")).read_bytes())

    def push(*words):
        with monkeypatch.context() as patch:
            patch.setattr(catalog, "PACKAGE", tmp_path / "fissile")
            patch.setattr(platforms, "of_this_machine", lambda: OTHER)
            patch.setenv(lock.VARIABLE, str(tmp_path / lock.FILE))
            assert main(["images", "push", images.repository, "--only=tiny", "--insecure", *words]) == 0
            return tags.reference(images.repository, "tiny"), capsys.readouterr().err

    wrong, said = push(f"--platform={OTHER}")
    assert f"has {OWN} nodes, which cannot run images for {OTHER}. For those nodes, pass --platform {OWN}" in said
    with pytest.raises(UserError, match=rf"which is {OWN}\. .* --platform {OWN}\. .*no match for platform"):
        checked(wrong)

    mended, _ = push()
    assert mended != wrong
    checked(mended)

    (tmp_path / lock.FILE).unlink()
    _, said = push()
    assert f"for {OWN}" in said and OTHER not in said


def test_kind_is_refused_an_image_that_its_nodes_cannot_run(kubeconfig, tmp_path, monkeypatch, capsys):
    install.require("buildah")
    # kind itself needs a Docker daemon. This stand-in says that the tests' cluster is its own.
    script = f'#!/bin/sh\ncase "$1 $2" in "get clusters") echo lab ;; "get kubeconfig") cat {kubeconfig} ;; esac\n'
    (tmp_path / "kind").write_text(script)
    (tmp_path / "kind").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv(lock.VARIABLE, str(tmp_path / lock.FILE))
    assert main(["images", "push", "--kind=lab", "--only=bash", "--base=scratch", f"--platform={OTHER}"]) == 1
    assert f"For those nodes, pass --platform {OWN}" in capsys.readouterr().err
