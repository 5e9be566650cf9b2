import codecs
import random

import pytest

from fissile.base.errors import UserError
from fissile.images import catalog, lock, platforms, tags

REPOSITORY = "registry.test/fissile"
AMD, ARM = "linux/amd64", "linux/arm64"
PIN = lock.Pin({AMD: "sha256:a"}, "registry.test/base")


@pytest.mark.parametrize(
    ("files", "here", "found"),
    [
        ([], ".", "."),
        (["Pulumi.yaml"], "infra", "."),
        (["Pulumi.yaml", "examples/pulumi/Pulumi.yaml"], "examples/pulumi", "."),
        (["deploy/Pulumi.yml"], "deploy", "deploy"),
        (["deploy/Pulumi.yaml", lock.FILE], "deploy", "."),
        (["Pulumi.yaml", lock.FILE, f"deploy/{lock.FILE}"], "deploy", "deploy"),
        (["../Pulumi.yaml", f"../{lock.FILE}"], ".", "."),
    ],
)
def test_where_it_is(project, monkeypatch, files, here, found):
    for path in (project / name for name in (*files, f"{here}/other")):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    monkeypatch.chdir(project / here)
    assert lock.path() == project.resolve() / found / lock.FILE


def test_a_push_changes_only_its_own_repository_and_images():
    assert lock.record(REPOSITORY, {"platform": PIN, "python": PIN})
    assert not lock.record(REPOSITORY, {"python": PIN})
    before = tags.reference(REPOSITORY, "platform")
    other = lock.Pin({ARM: "sha256:b"})
    assert lock.record(tags.LOCAL_REPOSITORY, {"platform": other}) and lock.record(REPOSITORY, {"python": other})
    assert tags.reference(REPOSITORY, "platform") == before


def test_a_tag_follows_the_digests_and_platforms_and_not_the_name_of_a_mirror():
    digests = [{AMD: "sha256:a"}, {AMD: "sha256:b"}, {ARM: "sha256:a"}, {AMD: "sha256:a", ARM: "sha256:a"}]
    assert len({tags.tag("python"), *(tags.tag("python", lock.Pin(one)) for one in digests)}) == 5
    assert tags.tag("python", PIN) == tags.tag("python", lock.Pin(PIN.digests))


def test_every_recipe_names_a_base():
    assert all(catalog.default_base(name).count("/") == 2 for name in catalog.names())


def test_it_is_read_as_windows_saves_it():
    lock.record(REPOSITORY, {"python": PIN})
    lock.path().write_bytes(codecs.BOM_UTF8 + lock.path().read_bytes().replace(b"\n", b"\r\n"))
    assert lock.pin(REPOSITORY, "python") == PIN


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "is not valid"),
        (b"{\n<<<<<<< HEAD\n", "merge conflict"),
        (b'{"r": {"python": {"digests": {"arm64": ""}}}}', "is not valid: Expected `str` matching"),
        (b" " * (1 << 20) + b"{}", "larger than 1 MiB"),
    ],
    ids=range(4),
)
def test_a_spoilt_one_is_named(content, said):
    lock.path().write_bytes(content)
    with pytest.raises(UserError, match=f"{lock.FILE} .*{said}"):
        lock.pin(REPOSITORY, "python")


def test_any_damage_is_read_or_refused():
    lock.record(REPOSITORY, {"python": PIN})
    whole, dice, refused = lock.path().read_bytes(), random.Random(0), 0
    for _ in range(300):
        at = dice.randrange(len(whole))
        lock.path().write_bytes(whole[:at] + dice.randbytes(dice.randrange(3)) + whole[at + dice.randrange(3) :])
        try:
            found = lock.pin(REPOSITORY, "python")
        except UserError:
            refused += 1
        else:
            assert found is None or all(map(platforms.architecture, found.digests))
    assert 0 < refused < 300


@pytest.mark.parametrize(
    ("given", "locked", "nodes", "chosen"),
    [
        ([], [], [], [ARM]),
        ([], [], [AMD], [AMD]),
        ([], [AMD], [], [AMD]),
        ([], [ARM], [AMD], [AMD, ARM]),
        ([], ["linux/arm64/v8"], [ARM], ["linux/arm64/v8"]),
        ([AMD], [ARM], [AMD, ARM], [AMD]),
    ],
)
def test_what_an_arm_machine_builds_for(given, locked, nodes, chosen):
    assert platforms.choose(given, locked, nodes, ARM) == chosen
