"""A container's first process drops SIGTERM until it has a handler, like a process that inherits it as ignored."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.environments import server_command

# Python runs a handler between bytecodes, so one long sleep would hold back a signal that came just before it.
STUCK_IN_PYTHON = "import time; print('importing', flush=True)\nfor _ in range(6000): time.sleep(0.01)"
STUCK = {
    "uvloop.py": STUCK_IN_PYTHON,
    "httptools.py": STUCK_IN_PYTHON,
    "json.rb": "puts 'importing'; $stdout.flush; sleep 60",
}


def stopped_while_importing(command, folder):
    for name, code in STUCK.items():
        (folder / name).write_text(code)
    variables = os.environ | {"PYTHONPATH": str(folder), "RUBYLIB": str(folder)}
    deaf = ["sh", "-c", 'trap "" TERM; exec "$@"', "sh"]
    with subprocess.Popen([*deaf, *command], env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "importing\n"
            process.send_signal(signal.SIGTERM)
            return process.wait(20)
        finally:
            process.kill()


@pytest.mark.parametrize("module", ["fissile.agent", "fissile.agent.builds", "fissile.node.consumer"])
def test_the_programs_of_workers_stop_while_starting(module, tmp_path):
    assert stopped_while_importing([sys.executable, "-m", module], tmp_path) == 0


def test_services_stop_while_starting(tmp_path):
    assert stopped_while_importing([Path(sys.executable).with_name("fissile"), "serve", "router"], tmp_path) == 0


@pytest.mark.parametrize("language", ["python", pytest.param("ruby", marks=pytest.mark.full)])
def test_language_servers_stop_while_starting(language, tmp_path):
    assert stopped_while_importing(server_command(language), tmp_path) == 0
