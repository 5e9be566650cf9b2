"""The local cluster's state folder and its long-running programs."""

import subprocess
from contextlib import suppress
from pathlib import Path

from tests.harness.network import NAME, process_ids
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


def spawn(program, *arguments, log=None):
    """Starts a program that outlives this process. Call it inside the network namespace."""
    with (LOGS / f"{log or program}.log").open("a") as output:
        # All are written in Go, and by default spend much of their time collecting a small heap.
        command = ["env", "GOGC=400", "setsid", "--fork", program, *map(str, arguments)]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=STATE, check=True)


def programs():
    """The name of each process on the first node's network, by its id. The kernel keeps 15 characters of a name."""
    names = {}
    for pid in process_ids():
        with suppress(OSError):
            names[pid] = Path(f"/proc/{pid}/comm").read_text().strip()
    return names


def await_success(log, *probe):
    """Waits until the command `probe` succeeds; if it never does, shows that log."""

    def succeeds():
        try:
            run(*probe, timeout=30)
        except HarnessError as error:
            raise AssertionError(error) from None
        return True

    try:
        wait_for(succeeds, log, timeout=240)
    except AssertionError as error:
        raise HarnessError(f"{error}\n{(LOGS / f'{log}.log').read_text()[-3000:]}") from None
