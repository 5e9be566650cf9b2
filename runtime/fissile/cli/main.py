"""The entry point. It imports next to nothing until it knows the command, as start-up time is a feature."""

import gc
import os
import sys

from fissile.cli import groups


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    try:
        if words in ([], ["--help"], ["-h"], ["help"]):
            print(groups.overview(), flush=True)
            status = 0
        else:
            from fissile.cli.framework.dispatch import dispatch

            status = dispatch(words)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader left, as `head` does. Python flushes stdout again at exit, which must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    if argv is None:
        gc.freeze()  # the process is about to end, and a last collection would be a tenth of a short command
    return status
