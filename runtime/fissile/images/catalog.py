"""The image catalog: the names of the images, and the build context of each.

A context is read from the installed package, so a clone and a wheel give the same one.
"""

import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from fissile.base.errors import UserError
from fissile.images import native
from fissile.model.builtins import VARIANTS

PLATFORM = "platform"
RECIPE = "Containerfile"
BUILDER_RECIPE = "Containerfile.builder"
BUILDER_SUFFIX = "-builder"

PACKAGE = Path(__file__).resolve().parent.parent
PLATFORM_EXTRAS = ("postgres", "queues", "s3", "tracing")
# Large packages that only a workstation (builds) or the Python environment uses.
NOT_IN_PLATFORM = frozenset({"uv", "fastapi", "flask", "httplib2"})

Context = dict[str, bytes]


def names() -> list[str]:
    return [PLATFORM, *_environment_recipes()]


def variants() -> list[str]:
    """The Python images for one version each, which are built only once they have been asked for."""
    return [name + suffix for name in VARIANTS.values() for suffix in ("", BUILDER_SUFFIX)]


def context(name: str) -> Context:
    """The image's build context, as contents by relative path. Its recipe is at `RECIPE`."""
    if name == PLATFORM:
        return _platform_context()
    if name in variants():
        return _variant_context(name)
    recipe = _environment_recipes().get(name)
    if recipe is None:
        raise UserError(f"there is no image named {name!r}; choose from {', '.join([*names(), *variants()])}")
    files = dict(_read_tree(recipe.parent))
    files.pop(BUILDER_RECIPE, None)
    if name == "python":
        files |= {f"fissile_sdk/{path}": content for path, content in _read_tree(PACKAGE.with_name("fissile_sdk"))}
    return files | {RECIPE: recipe.read_bytes()}


def default_base(name: str) -> str:
    found = re.search(r"^ARG BASE=(\S+)", context(name)[RECIPE].decode(), re.MULTILINE)
    if not found:
        raise UserError(f"the recipe of {name} names no base; start it with `ARG BASE=IMAGE` and `FROM ${{BASE}}`")
    return found[1]


def python_version(base: str) -> str:
    """Empty unless the name of the base says."""
    found = re.search(r"(?:^|/)python:(3\.\d+)\b", base)
    return found[1] if found else ""


def _variant_context(name: str) -> Context:
    version = name.split("-")[1]
    files = context(name.replace(f"-{version}", ""))
    # With --base it could be any other version.
    check = f"RUN python3 -V | grep -F ' {version}.' || {{ echo 'the base does not have Python {version}'; exit 1; }}\n"
    recipe = re.sub(r"/python:3\.\d+", f"/python:{version}", files[RECIPE].decode())
    return files | {RECIPE: recipe.replace("FROM ${BASE}\n", f"FROM ${{BASE}}\n{check}", 1).encode()}


def _environment_recipes() -> dict[str, Path]:
    recipes = {}
    for path in sorted(PACKAGE.glob(f"environments/*/{RECIPE}*")):
        if path.name == RECIPE:
            recipes[path.parent.name] = path
        elif path.name == BUILDER_RECIPE:
            recipes[path.parent.name + BUILDER_SUFFIX] = path
    return recipes


def _platform_context() -> Context:
    images = PACKAGE / "images"
    left_out = {images / "project", images / RECIPE, *(recipe.parent for recipe in _environment_recipes().values())}
    return {
        RECIPE: (images / RECIPE).read_bytes(),
        "requirements.txt": _lines(_platform_requirements()),
        "constraints.txt": _project_file("constraints.txt").read_bytes(),
        "native/build.py": (images / "native.py").read_bytes(),
        "native/requirements.txt": _lines(_project()["optional-dependencies"]["native"]),
        **{f"native/sources/fissile/{path}": (PACKAGE / path).read_bytes() for path in native.MODULES},
        **{f"fissile/{path}": content for path, content in _read_tree(PACKAGE, left_out)},
    }


def _lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _project() -> Any:
    return tomllib.loads(_project_file("pyproject.toml").read_text(encoding="utf-8"))["project"]


def _platform_requirements() -> list[str]:
    project = _project()
    extras = (line for extra in PLATFORM_EXTRAS for line in project["optional-dependencies"][extra])
    lines = {*project["dependencies"], *extras}
    return sorted(line for line in lines if re.split(r"[^\w.-]", line)[0].lower() not in NOT_IN_PLATFORM)


def _project_file(name: str) -> Path:
    """A wheel carries a copy of the file; a clone has it at its root."""
    copy = PACKAGE / "images" / "project" / name
    return copy if copy.exists() else PACKAGE.parent.parent / name


def _read_tree(folder: Path, left_out: Collection[Path] = ()) -> Iterator[tuple[str, bytes]]:
    for path in sorted(folder.iterdir()):
        if path in left_out or _is_junk(path.name):
            continue
        if path.is_dir():
            yield from ((f"{path.name}/{below}", content) for below, content in _read_tree(path, left_out))
        else:
            yield path.name, path.read_bytes()


def _is_junk(name: str) -> bool:
    """What Python, editors and file managers leave behind, which must not change a tag."""
    return name in ("__pycache__", "node_modules") or name.startswith(".") or name.endswith("~")
