"""Follows a page of the manual as its reader would.

An `sh` block is typed into one shell, and the `text` blocks are all that it must print to stdout. A block whose
paragraph ends in "`greet.py`:" is that file, and is saved at that point. Any other block is only for reading, so a
command that needs a cluster, or never ends, stands in a `bash` block.
"""

import re
import shlex
import subprocess
from pathlib import PurePath

ROUTER = "http://127.0.0.1:8888"  # where pages say that functions are served
_BLOCK = re.compile(r"(?:`(?P<file>[\w/-]+\.\w+)`:\n\n)?^```(?P<language>\w*)\n(?P<body>.*?)^```", re.M | re.S)


def parse(page):
    """Gives the page's shell script, and the output that it shows."""
    script, shown = "", ""
    for block in _BLOCK.finditer(page.read_text()):
        if file := block["file"]:
            script += f"mkdir -p {PurePath(file).parent}\nprintf %s {shlex.quote(block['body'])} > {file}\n"
        elif block["language"] == "sh":
            script += block["body"]
        elif block["language"] == "text":
            shown += block["body"]
    return script, shown


def follow(page, folder, variables, router):
    """Fails unless the page prints what it shows, on a node that serves functions at the URL `router`."""
    script, shown = parse(page)
    assert shown
    script = script.replace(ROUTER, router).replace(ROUTER.replace("http", "ws"), router.replace("http", "ws"))
    command = ["bash", "-euc", script]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=400)
    printed = done.stdout.replace(router, ROUTER)
    assert (done.returncode, printed) == (0, shown), f"{page.name} printed:\n{printed}\nand on stderr:\n{done.stderr}"
