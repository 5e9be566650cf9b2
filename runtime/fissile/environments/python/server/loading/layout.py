"""Where a project keeps its modules and its programs."""

import os
import sys
from pathlib import Path


def import_roots(code: Path, start: Path, module: str) -> list[Path]:
    """The folders that the project's imports start from, in order. `module` is the entry point's, in `start`."""
    roots = [start, code]
    for file in sorted(code.glob("*.pth")):  # A build leaves one for an installable project.
        lines = file.read_text("utf-8-sig", "replace").splitlines()
        roots += [code / line.strip() for line in lines if line.strip() and not line.startswith(("#", "import"))]
    top = module.partition(".")[0]
    # Only where it is needed, as whatever else is in `src` could hide a library.
    if top and not ((start / top / "__init__.py").exists() or (start / f"{top}.py").exists()):
        roots += [start / "src"] if any(os.path.lexists(start / "src" / name) for name in (top, f"{top}.py")) else []
    return list(dict.fromkeys(Path(os.path.normpath(root)) for root in roots if os.path.isdir(root)))  # noqa: PTH112


def put_programs_on_path(folder: Path) -> None:
    """As in an active virtual environment: `python` is this one, and the dependencies' scripts are at hand."""
    _prepend("PATH", [folder / ".fissile" / "bin", Path(sys.executable).parent], os.defpath)


def export_import_roots(roots: list[Path]) -> None:
    """Lets other Python processes import what the project can."""
    _prepend("PYTHONPATH", roots, "")


def _prepend(variable: str, folders: list[Path], default: str) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, (*map(str, folders), os.environ.get(variable, default))))
