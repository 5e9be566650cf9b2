"""The local cluster's state folder and its long-running programs."""

import subprocess
from pathlib import Path

from tests.harness.network import NAME
from tests.harness.shell import HarnessError, run
from tests.support.waiting import wait_for

STATE = Path("/var/tmp", NAME)
LOGS = STATE / "log"
PKI = STATE / "pki"
KUBECONFIG = STATE / "kubeconfig"


def write(name, text):
    path = STATE / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def spawn(program, *arguments):
    """Starts a program that outlives this process. Call it inside the network namespace."""
    with (LOGS / f"{program}.log").open("w") as log:
        command = ["setsid", "--fork", program, *map(str, arguments)]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=STATE, check=True)


def await_success(program, *probe):
    """Waits until the command `probe` succeeds; if it never does, shows the log of `program`."""

    def succeeds():
        try:
            run(*probe, timeout=30)
        except HarnessError as error:
            raise AssertionError(error) from None
        return True

    try:
        wait_for(succeeds, program, timeout=240)
    except AssertionError as error:
        raise HarnessError(f"{error}\n{(LOGS / f'{program}.log').read_text()[-3000:]}") from None
