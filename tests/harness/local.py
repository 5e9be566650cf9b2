"""The life of the local cluster. A machine has one at most, and test runs share it.

- Every run that uses it holds the lock `users` in shared mode, so the kernel knows who is alive.
- The last run to leave takes it down, unless `up` asked to keep it.
- One that nobody uses or keeps, or whose programs have died, is a leftover, and is replaced.
"""

import fcntl
import os
import shutil
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.harness import control_plane, install, network, node
from tests.harness.daemons import LOGS, STATE
from tests.harness.shell import HarnessError, locked, open_lock, run, say
from tests.support.waiting import wait_for

PROGRAMS = (
    *install.KUBERNETES,
    *("kubectl", "containerd", "runc", "/usr/lib/cni/bridge", "iptables", "conntrack", "ip", "sysctl"),
    *("openssl", "busybox", "buildah", "docker-registry"),
)
DAEMONS = (*install.KUBERNETES, "containerd", "docker-registry")
READY = STATE / "ready"
KEPT = STATE / "kept"


@contextmanager
def running():
    """Inside the cluster's network, with the cluster up."""
    _check_machine()
    with open_lock("users") as users:
        with locked("lifecycle"):
            if not (is_up() and (KEPT.exists() or not _is_only_user(users))):
                _start()
            fcntl.flock(users, fcntl.LOCK_SH)
        try:
            with network.inside():
                yield
        finally:
            with locked("lifecycle"):
                if not KEPT.exists() and _is_only_user(users):
                    _stop()
                fcntl.flock(users, fcntl.LOCK_UN)


def up():
    with running():
        KEPT.touch()


def down():
    _check_machine()
    with locked("lifecycle"):
        _stop()


def is_up():
    # The kernel keeps 15 characters of a program's name.
    return READY.exists() and {daemon[:15] for daemon in DAEMONS} <= set(_programs_inside())


def _check_machine():
    install.extend_path()
    if sys.platform != "linux" or os.geteuid() != 0:
        raise HarnessError("the test cluster needs root on Linux; or name your own in FISSILE_TEST_KUBECONFIG")


def _is_only_user(users):
    try:
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _programs_inside():
    for pid in network.process_ids():
        with suppress(OSError):
            yield Path(f"/proc/{pid}/comm").read_text().strip()


def _start():
    install.require(*PROGRAMS)
    _stop()
    say("starting the cluster")
    try:
        LOGS.mkdir(parents=True)
        network.create()
        with network.inside():
            control_plane.start()
            node.start()
    except BaseException:
        _stop()
        raise
    READY.touch()


def _stop():
    READY.unlink(missing_ok=True)
    # The kubelet goes first, or it would start the containers again.
    wait_for(_kill_programs_inside, "the cluster's programs to end", timeout=120)
    node.remove_containers()
    network.delete()
    mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
    for mount in sorted((mount for mount in mounts if Path(mount).is_relative_to(STATE)), reverse=True):
        run("umount", "--lazy", mount, check=False)
    node.remove_traces()
    if STATE.exists():
        shutil.rmtree(STATE)


def _kill_programs_inside():
    """Returns whether none was left."""
    pids = network.process_ids()
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return not pids
