"""No install needs a compiler: every package has a wheel for each machine that we name."""

import pytest

from tests.harness import network
from tests.harness.shell import ROOT, run
from tests.release.installing import UV
from tests.support.marks import long_but

pytestmark = pytest.mark.full

MACS = ("x86_64-apple-darwin", "aarch64-apple-darwin")
LINUX = ("x86_64-manylinux_2_28", "aarch64-manylinux_2_28")
# The oldest macOS for each Python, as docs/start/install.md has it.
MACOS = {"3.11": "13.0", "3.14": "13.0", "3.15": "15.0"}


def resolve(machine, python, *options):
    words = "--all-extras", f"--python-platform={machine}", f"--python-version={python}", "--no-header", "--no-annotate"
    with network.outside():
        variables = {"MACOSX_DEPLOYMENT_TARGET": MACOS[python]}
        return run(*UV, "pip", "compile", *words, *options, "pyproject.toml", cwd=ROOT, env=variables).split()


@pytest.mark.parametrize("python", long_but(MACOS, "3.11"))
@pytest.mark.parametrize("machine", long_but([*MACS, *LINUX], MACS[0]))
def test_every_pinned_package_has_a_wheel(machine, python):
    pins = {line.split()[0] for line in (ROOT / "constraints.txt").read_text().splitlines()}
    assert set(resolve(machine, python, "--constraint=constraints.txt", "--only-binary=:all:")) <= pins


@pytest.mark.parametrize("machine", MACS)
@pytest.mark.long
def test_an_install_with_no_constraints_gets_no_release_that_dropped_the_machine(machine):
    """pip takes the newest release even if it must compile it, so pyproject.toml itself has to rule that out."""

    def known_to_drop(lines):
        return [line for line in lines if line.startswith(("cryptography==", "google-re2=="))]

    newest = known_to_drop(resolve(machine, "3.11"))
    assert len(newest) == 2 and newest == known_to_drop(resolve(machine, "3.11", "--only-binary=:all:"))
