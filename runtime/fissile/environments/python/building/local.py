"""Installs the project itself, and the packages that are folders of its source.

An editable install leaves the code where it is, and adds only metadata, scripts and a path to it.
"""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from . import installers
from .files import BuildError, read_text
from .tools import Tools

ROOT = "."


class LocalPackage(NamedTuple):
    path: str  # within the source
    editable: bool
    requires: list[str]


def installed_in(target: Path, source: Path) -> dict[str, LocalPackage]:
    """By distribution name."""
    found = {}
    for file in sorted(target.glob("*.dist-info/direct_url.json")):
        origin = json.loads(file.read_bytes())
        folder = Path(unquote(urlsplit(origin["url"]).path)).resolve()
        if "dir_info" in origin and folder.is_relative_to(source):
            headers = read_text(file.with_name("METADATA")).partition("\n\n")[0]
            requires = sorted(re.findall(r"^Requires-Dist: (.*)", headers.replace(source.as_uri(), ""), re.MULTILINE))
            editable = folder == source or bool(origin["dir_info"].get("editable"))
            found[file.parent.name.partition("-")[0]] = LocalPackage(
                str(folder.relative_to(source)), editable, requires
            )
    return found


def install(packages: list[LocalPackage], deploy: Path, target: Path, tools: Tools) -> bool:
    """Gives whether they still require what they did."""
    if not packages:
        return True
    arguments = [word for one in packages for word in (*["-e"] * one.editable, f"./{one.path}")]
    with installers.any_patch_release(deploy):
        tools.install(deploy, target, "--quiet", "--no-deps", "--no-sources", *arguments)
    return sorted(installed_in(target, deploy).values()) == sorted(packages)


def install_project(deploy: Path, target: Path, tools: Tools) -> None:
    """Many apps have a build backend that a generator chose and that cannot package them. They run all the same."""
    try:
        with installers.any_patch_release(deploy):
            tools.install(deploy, target, "--quiet", "--no-deps", "--no-sources", "-e", ROOT, quiet=True)
    except BuildError as error:
        cause = "\n".join(line for line in str(error).splitlines()[-20:] if line.strip())
        print(f"{cause}\nthe project itself cannot be installed, so it runs without its metadata and scripts")
    else:
        print("installed the project itself, in place")


def make_paths_relative(target: Path, deploy: Path) -> None:
    """An editable install names the folder where it was built, in a .pth file or in a module that one imports."""
    for file in target.glob("*.pth"):
        lines = read_text(file).splitlines()
        lines = [os.path.relpath(line, deploy) if Path(line).is_relative_to(deploy) else line for line in lines]
        file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    literal = repr(str(deploy))[:-1]
    for file in target.glob("_*.py"):
        if literal in (text := read_text(file)):
            here = f"__import__('os').path.dirname(__file__) + {literal[0]}"
            file.write_text(text.replace(literal, here), encoding="utf-8")
