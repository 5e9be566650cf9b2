"""python -m tests.harness COMMAND

install [PROGRAM...]  install what the cluster tests need, or the named programs
up                    start the cluster and keep it, so that test runs need not
down                  stop it and delete its state
reset                 empty it
images [NAME...]      build the project's images and push them to its registry
exec COMMAND...       run a command on its network, with KUBECONFIG set
"""

import os
import subprocess
import sys

from fissile.images import catalog
from fissile.model.errors import UserError
from tests.harness import gobuild, images, install, local
from tests.harness.cluster import connect
from tests.harness.shell import HarnessError


def main(command=None, *arguments):
    match command:
        case "install" if arguments:
            install.require(*arguments)
        case "install":
            install.require(*(["kubectl"] if os.environ.get("FISSILE_TEST_KUBECONFIG") else local.PROGRAMS))
            install.require(*gobuild.PROGRAMS)
            images.base()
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
