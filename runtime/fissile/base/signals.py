"""Exits on SIGTERM while a program is still starting. Import nothing slow here."""

import os
import signal


def exit_on_sigterm() -> None:
    """Call this before the slow imports, and replace the handler once there is work to drain.

    A container's first process drops a signal that it has no handler for, and its pod then stays for all of its grace.
    """
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
