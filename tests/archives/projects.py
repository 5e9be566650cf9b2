"""Code that is too large for a Package."""

import hashlib
import os
import re
import subprocess
import sys

MIB = 1024**2
HANDLER = """
import hashlib, pathlib

def main():
    with pathlib.Path(__file__).with_name("weights.bin").open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
"""


def heavy_project(folder, mebibytes):
    """Gives what the function answers: the checksum of its data, which no zip can shrink."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "main.py").write_text(HANDLER)
    digest = hashlib.sha256()
    with (folder / "weights.bin").open("wb") as file:
        for _ in range(mebibytes):
            digest.update(block := os.urandom(MIB))
            file.write(block)
    return digest.hexdigest()


def peak_megabytes(status):
    """From the text of a Linux process's `status`."""
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 / 1e6


def measured_cli(variables, *words):
    """Runs `fissile`, and gives its peak memory. A child's `ru_maxrss` would count this process's too."""
    program = (
        "import sys; from fissile.cli.main import main; code = main();"
        "print(open('/proc/self/status').read(), file=sys.stderr); sys.exit(code)"
    )
    command = [sys.executable, "-c", program, *map(str, words)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=800)
    assert done.returncode == 0, done.stderr
    return peak_megabytes(done.stderr)
