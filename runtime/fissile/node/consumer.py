"""`python -m fissile.node.consumer [FILE]`: the program of a queue trigger's own pods."""

import sys
from pathlib import Path

from fissile.base.signals import exit_on_sigterm

if __name__ == "__main__":
    exit_on_sigterm()
    import msgspec
    import uvloop

    from fissile.base import logging
    from fissile.services.queues.pod import ASSIGNMENT_FILE, Assignment, consume

    logging.configure("info")
    path = Path(sys.argv[1]) if sys.argv[1:] else ASSIGNMENT_FILE
    uvloop.run(consume(msgspec.json.decode(path.read_bytes(), type=Assignment)))
