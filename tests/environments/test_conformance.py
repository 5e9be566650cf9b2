import subprocess
import sys
from pathlib import Path

import pytest

from fissile.environments.conformance.checks import CALL_CHECKS, LIFE_CHECKS, Subject
from tests.support.environments import LANGUAGES, build, server_command

pytestmark = pytest.mark.timeout(900)

PROBES = Path(__file__).with_name("probes")
EXTENSIONS = {"python": "py", "node": "js", "bash": "sh", "ruby": "rb", "php": "php", "go": "go"}


@pytest.fixture(scope="module", params=LANGUAGES)
def subject(request, tmp_path_factory):
    language = request.param
    probe = PROBES / f"probe.{EXTENSIONS[language]}"
    if language == "go":
        source, probe = probe, tmp_path_factory.mktemp("go") / "plugin"
        build("go", source, probe)
    return Subject(server_command(language), probe)


@pytest.fixture(scope="module")
def server(subject):
    with subject.serving() as server:
        yield server


@pytest.mark.parametrize("check", CALL_CHECKS)
def test_calls(server, check):
    check(server)


@pytest.mark.parametrize("check", LIFE_CHECKS)
def test_life(subject, check):
    check(subject)


def test_the_command_names_the_checks_that_fail(tmp_path):
    forgiving = tmp_path / "probe.sh"
    forgiving.write_text((PROBES / "probe.sh").read_text().replace("exit 3", "exit 0"))
    command = ["-m", "fissile.environments.conformance", "--idle=0", "--probe", forgiving, "--"]
    command += server_command("bash")
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert done.returncode == 1
    assert "FAIL an error goes to the log and not to the caller" in done.stdout
    assert done.stdout.endswith("14 passed, 2 failed\n")
