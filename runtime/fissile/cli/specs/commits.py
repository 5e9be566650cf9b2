"""The `commit` label of `--commitlabel`: the git state of the file that an object came from."""

import subprocess
from pathlib import Path

from fissile.base.errors import UserError


def commit_label(file: Path) -> str:
    def git(*words: str) -> "subprocess.CompletedProcess[str]":
        try:
            command = ["git", "--literal-pathspecs", *words]
            return subprocess.run(command, cwd=file.parent, capture_output=True, text=True, errors="replace")
        except FileNotFoundError:
            raise UserError("--commitlabel needs git.", "Install it, or leave the flag out.") from None

    status = git("status", "--porcelain", "--ignored", "--", file.name)
    if status.returncode:
        raise UserError(f"{file} is not in a git repository.", "Leave --commitlabel out.")
    staged, unstaged = status.stdout[:1] or " ", status.stdout[1:2] or " "
    if staged in "?!":
        return "untracked"
    if staged == "A":
        return "staged"
    head = git("rev-parse", "HEAD").stdout[:7]
    return f"{head}-unstaged" if unstaged != " " else f"{head}-staged" if staged != " " else head
