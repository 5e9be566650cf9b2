"""What is offered, and each shell's script in that shell, typed into through a terminal."""

import os
import pty
import re
import select
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import install
from tests.support.waiting import wait_for

# How each starts with no profile, and what the manual says to put in one.
SHELLS = {
    "bash": ("bash --norc --noprofile -i", 'eval "$(fissile completion bash)"'),
    "zsh": ("zsh -f -i", 'eval "$(fissile completion zsh)"'),
    "fish": ("fish --no-config -i", "fissile completion fish | source"),
}
# What is typed, with Tab, and the words that it should become.
TYPED = {
    "sp\t": "spec",
    "-n team fn roll\t": "-n team fn rollback",
    "fn create --executort\tn\t": "fn create --executortype newdeploy",
    "fn create --executortype=n\t": "fn create --executortype=newdeploy",
    "--namespace=team fn roll\t": "--namespace=team fn rollback",
    "token \t": "token create",
    "deploy hi.\t": "deploy hi.py",
    "fn create --code hi.\t": "fn create --code hi.py",
}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("fu", "function"),
        ("fn ro", "rollback"),
        ("-n team fn create --exec", "--executortype"),
        ("fn create --executortype ''", "poolmgr newdeploy"),
        ("fn create --code ''", ""),
        ("fn create --executortype =", "poolmgr newdeploy"),
        ("fn create --executortype=p", "--executortype=poolmgr"),
        ("deploy ''", ""),
        ("nonsense ''", ""),
    ],
)
def test_completion(fissile, line, expected):
    assert fissile(f"completion words -- {line}").out.split() == expected.split()


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(fissile, shell, tmp_path):
    install.require(shell)
    start, loading = SHELLS[shell]
    # In front of the real program, to note each line that Enter runs.
    (tmp_path / "fissile").write_text(
        f'#!/bin/sh\n[ "$1" = completion ] && exec {sys.executable} -m fissile.cli "$@"\necho "$*" >> ../ran\n'
    )
    (tmp_path / "fissile").chmod(0o755)
    (ran := Path("../ran")).touch()
    variables = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path), "TERM": "vt100"}
    keyboard, terminal = pty.openpty()
    screen = bytearray()

    def enter(line, done):
        def look():
            while select.select([keyboard], [], [], 0)[0]:
                screen.extend(os.read(keyboard, 65536))
            assert done(), screen.decode()
            return True

        os.write(keyboard, f"{line}\n".encode())
        wait_for(look, line, 120)

    command = ["setsid", "--ctty", "--wait", *start.split()]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, env=variables) as process:
        try:
            enter(f"{loading}; echo load''ed", lambda: re.search(b"loaded", screen))
            for count, typed in enumerate(TYPED, 1):
                enter(f"fissile {typed}", lambda count=count: ran.read_text().count("\n") == count)
        finally:
            process.kill()
            os.close(terminal)
            os.close(keyboard)
    assert ran.read_text().splitlines() == list(TYPED.values())
