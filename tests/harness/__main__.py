"""python -m tests.harness COMMAND

install [PROGRAM...]  install what the cluster tests need, or the named programs
up                    start the cluster and keep it, so that test runs need not
down                  stop it and delete its state
reset                 empty it
images [NAME...]      build the project's images and push them to its registry
test [ARGUMENT...]    run the `full` tests; arguments go to pytest
newest [ARGUMENT...]  run the other tests on the newest Python
exec COMMAND...       run a command on its network, with KUBECONFIG set
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fissile.base.errors import UserError
from fissile.images import catalog
from tests.harness import engine, images, install, local
from tests.harness.cluster import connect
from tests.harness.shell import ROOT, HarnessError

PYTEST = (sys.executable, "-m", "pytest", "-m", "full", "--durations=15")
# These stay in namespaces of their own, so they need not wait for an install to make way.
NAMESPACED = [f"tests/cluster/test_{name}.py" for name in ("environment_images", "forwarding", "pod_workers")]


def install_all():
    """Two at a time, so that the compiler works while the other downloads or links."""
    cluster = ["kubectl"] if os.environ.get("FISSILE_TEST_KUBECONFIG") else local.PROGRAMS
    steps = [
        partial(install.require, "keda-operator", "keda-adapter"),
        partial(install.require, *cluster),
        images.base,
        engine.complete_release,
    ]
    with ThreadPoolExecutor(2) as pool:
        for running in [pool.submit(step) for step in steps]:
            running.result()


def run_side_by_side():
    """The cluster's tests mostly wait, so the others run meanwhile. Their output comes afterwards."""
    with tempfile.TemporaryFile("w+") as output:
        in_turn = {os.fspath(path.relative_to(ROOT)) for path in ROOT.glob("tests/cluster/test_*.py")} - {*NAMESPACED}
        command = ["nice", "-n", "2", *PYTEST, *(f"--ignore={path}" for path in in_turn), "-p", "no:cacheprovider"]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT) as others:
            on_cluster = subprocess.run([*PYTEST, *sorted(in_turn)])
        output.seek(0)
        print(output.read(), end="")
    return on_cluster.returncode or others.returncode


def main(command=None, *arguments):
    match command:
        case "install" if arguments:
            install.require(*arguments)
        case "install":
            install_all()
        case "up":
            local.up()
        case "down":
            local.down()
        case "reset":
            with connect() as cluster, cluster.alone():
                pass
        case "images":
            with connect() as cluster:
                for name in arguments or catalog.names():
                    print(cluster.images.reference(name))
        case "test" if arguments:
            return subprocess.run([*PYTEST, *arguments]).returncode
        case "test":
            return run_side_by_side()
        case "newest":
            quick = [install.newest_python(), "-m", "pytest", "-m", "not full", "-n", "2"]
            return subprocess.run([*quick, *arguments]).returncode
        case "exec" if arguments:
            with connect():
                return subprocess.run(arguments).returncode
        case _:
            return __doc__
    return 0


try:
    sys.exit(main(*sys.argv[1:]))
except (HarnessError, UserError) as error:
    sys.exit(f"harness: {error}")
