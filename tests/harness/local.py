"""The life of the local cluster. A machine has one at most, and test runs share it.

- Every run that uses it holds the lock `users` in shared mode, so the kernel knows who is alive.
- The last run to leave takes it down, unless `up` asked to keep it.
- One that nobody uses or keeps, or whose programs have died, is a leftover, and is replaced.
"""

import fcntl
import json
import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.harness import cloud, control_plane, ingress, install, network, node, policies, services
from tests.harness.control_plane import KUBECTL
from tests.harness.daemons import LOGS, STATE, await_success, programs
from tests.harness.images import Images
from tests.harness.shell import HarnessError, locked, open_lock, run, say
from tests.support.waiting import wait_for

PROGRAMS = (
    *install.KUBERNETES,
    *("kubectl", "containerd", "runc", "/usr/lib/cni/bridge", "iptables", "conntrack", "ip", "sysctl"),
    *("openssl", "busybox", "buildah", "docker-registry", "ipset", policies.PROGRAM, "traefik", "weed"),
)
DAEMONS = (*install.KUBERNETES, "containerd", "docker-registry", policies.PROGRAM, cloud.PROGRAM)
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
    return READY.exists() and {daemon[:15] for daemon in DAEMONS} <= set(programs().values())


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


def _start():
    install.require(*PROGRAMS)
    _stop()
    say("starting the cluster")
    try:
        LOGS.mkdir(parents=True)
        network.create()
        with network.inside():
            _start_programs()
    except BaseException:
        _stop()
        raise
    READY.touch()


def _start_programs():
    services.start_registry()
    control_plane.start()
    services.start_dns()
    cloud.start()
    node.FIRST.start()
    traefik = ingress.manifests(Images(services.REPOSITORY).busybox(), node.FIRST.name)
    _create(policies.MARKER, cloud.STORAGE_CLASS, *ingress.gateway_api(), *traefik)
    run(*KUBECTL, "wait", "--for=condition=Established", "--timeout=120s", "--all", "crd")
    _create(ingress.GATEWAY_CLASS)
    await_success("kube-controller-manager", *KUBECTL, "get", "serviceaccount", "default")
    wait_for(lambda: policies.are_enforced(node.FIRST), f"policies to be enforced; see {LOGS}", timeout=120)


def _create(*items):
    listed = {"apiVersion": "v1", "kind": "List", "items": items}
    run(*KUBECTL, "create", "--validate=false", "--filename=-", input=json.dumps(listed))


def _stop():
    READY.unlink(missing_ok=True)
    node.SECOND.stop()
    node.FIRST.stop()
    mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
    for mount in sorted((mount for mount in mounts if Path(mount).is_relative_to(STATE)), reverse=True):
        run("umount", "--lazy", mount, check=False)
    if STATE.exists():
        shutil.rmtree(STATE)
