"""`make render`, and stack files as people save them."""

import codecs

import pytest
import yaml

from fissile.base.errors import UserError
from fissile_pulumi import PlatformArgs, render
from fissile_pulumi.manifests.secrets import encoded
from fissile_pulumi.settings.stack import WITHHELD, from_config, read_config
from tests.pulumi.declared import ROOT

PLAIN = "config:\n  fissile:protect: true\n  fissile:keda:\n    mode: off\n    replicas: 2\n"


def read(tmp_path, content):
    path = tmp_path / "Pulumi.x.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return from_config(PlatformArgs, "fissile", *read_config(path, "fissile"))


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        codecs.BOM_UTF8 + PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.encode("utf-16"),
        "---\n" + PLAIN.replace("fissile:", "").replace("true", "yes").replace("2", '"2"'),
        PLAIN.replace("protect", "Protect")
        .replace("mode", "MODE")
        .replace("true", "True\t# kept")
        .replace(": 2", ":\t2"),
        "encryptionsalt: v1:abc\n" + PLAIN + "  aws:region: eu-west-1\n",
    ],
)
def test_stack_files_as_they_are_saved(tmp_path, content):
    args = read(tmp_path, content)
    assert (args.protect, args.keda.mode, args.keda.replicas) == (True, "off", 2)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (PLAIN.replace("  ", "\t"), "line 2 is not valid YAML.*Indent with spaces"),
        (PLAIN + "  fissile:protect: false\n", "line 6 .* fissile:protect is there twice"),
        (PLAIN + "  protect: false\n", "sets fissile:protect twice"),
        (PLAIN.replace("config", "Config"), "has the key Config, which Pulumi ignores"),
        ("config:\nfissile:protect: true\n", "at its top level"),
        ("config:\n  fissile:router.replicas: 2\n", "nest the keys"),
        (
            PLAIN.replace("mode: off\n    replicas: 2", "mode:\xa0off"),
            "keda must be a mapping, but it holds a non-breaking",
        ),
        ("- a\n", "must be a mapping"),
        (b"config: caf\xe9\n", "not UTF-8"),
        ("config:\n  a: &a [*a]\n", "nested more than 50 deep"),
        ("config:\n  a: " + "[" * 500 + "]" * 500, "nested more than 50 deep"),
        pytest.param("#" * (5 << 20), "is over 4 MiB", id="huge"),
        ("config:\n  fissile:internalAuth:\n    secret: " + "s" * 40, "is not encrypted"),
    ],
)
def test_a_bad_stack_file_is_refused(tmp_path, content, said):
    with pytest.raises(UserError, match=said):
        read(tmp_path, content)


def test_rendering_is_repeatable_and_writes_no_secret(tmp_path, capsys):
    config = tmp_path / "config.yaml"
    config.write_text("config:\n  router:\n    authentication: {enabled: true, password: {secure: v1:cipher}}\n")
    for out in ("a", "b"):
        assert render.main(["dev", str(tmp_path / out), f"--project={ROOT}", f"--config-file={config}"]) == 0
    first, second = ({path.name: path.read_text() for path in (tmp_path / out).iterdir()} for out in "ab")
    assert first == second
    assert "fission/router: jwtSigningKey, password, username\n" in first.pop("secrets.txt")
    kinds = [yaml.safe_load(first[name])["kind"] for name in sorted(first)]
    assert (kinds[0], kinds[-1]) == ("CustomResourceDefinition", "ValidatingWebhookConfiguration")
    assert "Secret" not in kinds
    for unwanted in ("cipher", "BEGIN", "caBundle", "pulumi.com/", WITHHELD, encoded(WITHHELD)):
        assert unwanted not in "".join(first.values())
    assert f"Wrote {len(first)} manifests" in capsys.readouterr().out


def test_prod_renders_every_object_with_no_cloud_account(stacks):
    written = render.files(stacks["prod"].declared)
    listed = [line for line in written.pop("secrets.txt").splitlines() if not line.startswith("#")]
    assert len(written) + len(listed) == sum(entry.is_kubernetes for entry in stacks["prod"].declared)


def test_a_render_replaces_the_last_one_and_nothing_else(tmp_path):
    (tmp_path / "kustomization.yaml").write_text("mine")
    render.write({"old.yaml": render.HEADER}, tmp_path)
    render.write({"new.yaml": render.HEADER}, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kustomization.yaml", "new.yaml"]
    with pytest.raises(UserError, match="exists and was not rendered"):
        render.write({"kustomization.yaml": render.HEADER}, tmp_path)
    assert (tmp_path / "kustomization.yaml").read_text() == "mine"


def test_an_unknown_stack_lists_the_known(tmp_path, capsys):
    assert render.main(["porod", str(tmp_path), f"--project={ROOT}"]) == 1
    assert "The stacks there are: dev, prod, staging." in capsys.readouterr().err
