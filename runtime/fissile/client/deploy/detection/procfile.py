"""A Procfile: its `web` process is the command."""

import re
import shlex

from fissile.base.errors import UserError
from fissile.client.deploy.detection.sources import Sources, Start, listing

_PROCESS = re.compile(r"([\w-]+)\s*:\s*(.*)")

Processes = dict[str, str]  # the command, by the type of process


def read(sources: Sources) -> Processes:
    processes: Processes = {}
    for number, line in enumerate(sources.text("Procfile").split("\n"), 1):
        if not (line := line.replace("\xa0", " ").strip()) or line.startswith(("#", "//")):
            continue
        place = f"{sources.manifest('Procfile')}:{number}"
        if not (match := _PROCESS.fullmatch(line)) or not match[2] or "\0" in line:
            raise UserError(f"{place}: expected `TYPE: COMMAND`.", "Write it as in `web: gunicorn app:app`.")
        if (kind := match[1].lower()) in processes:
            raise UserError(f"{place}: `{kind}` is there twice.", "Keep one.")
        processes[kind] = match[2]
    return processes


def with_processes(start: Start, processes: Processes, *, is_web: bool) -> Start:
    """Accounts for each process other than `web`. `is_web` says that `start` stands for that one."""
    others = [kind for kind in processes if kind != "web"]
    notes = list(start.notes)
    if is_web and start.command and "release" in others:
        # A worker's files are its own, so what `release` writes, such as a SQLite database, must be made in each.
        start = start._replace(command=f"sh -c {shlex.quote(processes['release'])} || exit; {start.command}")
        notes.append("The Procfile's `release` runs before `web` each time that a worker starts.")
        others.remove("release")
    if others:
        notes.append(f"These processes of the Procfile are not run: {listing(others)}.")
    return start._replace(notes=tuple(notes))
