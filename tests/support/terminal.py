"""Programs that run until Ctrl-C, and the processes that they start."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.harness.shell import ROOT
from tests.support.waiting import wait_for


def descendants(pid):
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
    parents = {int(child): int(parent) for child, parent in map(str.split, table.splitlines())}
    found = {pid}
    while more := {child for child, parent in parents.items() if parent in found} - found:
        found |= more
    return found - {pid}


def alive(pids):
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,stat="], text=True)
    return {int(pid) for pid, state in map(str.split, table.splitlines()) if not state.startswith("Z")} & pids


@contextmanager
def in_a_terminal(command, log, **options):
    """Gives the process, and a way to wait for its output. Leaving the block is Ctrl-C."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True, **options)

    def printed(pattern, timeout=90):
        def look():
            found = re.search(pattern, text := log.read_text(), re.M)
            if not found and process.poll() is not None:
                pytest.fail(f"it ended:\n{text}")
            assert found, text
            return found

        return wait_for(look, pattern, timeout)

    try:
        yield process, printed
    finally:
        started = descendants(process.pid)
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGINT)
        try:
            process.wait(60)
        finally:
            process.kill()
    wait_for(lambda: not alive(started), "everything that it started to end")
    assert 'Traceback (most recent call last):\n  File "/' + str(ROOT)[1:] not in log.read_text()
