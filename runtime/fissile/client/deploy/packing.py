"""Packs a project as its build needs it."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from fissile.base.errors import UserError
from fissile.client.deploy.projects import Project
from fissile.client.packaging.packing import Packed, pack_project
from fissile.model.builtins import language_of


def pack(project: Project, private: Collection[Path] = ()) -> Packed:
    """The files in `private` are left out."""
    builder = language_of(project.environment) if project.needs_build and project.path.is_dir() else None
    if builder == "python" and (root := _locked_workspace(project.path.resolve())):
        raise UserError(
            f"{project.path} is a member of the uv workspace in {root}, whose uv.lock would not be sent.",
            "Deploy that folder, or run `uv export --no-dev -o requirements.txt` in the member.",
        )
    return pack_project(project.path, private, node_modules=builder != "node")


def _locked_workspace(folder: Path) -> Path | None:
    from fissile.environments.python.building import files, manifests

    root = next((above for above in folder.parents if (above / "pyproject.toml").is_file()), None)
    if not (root and (root / "uv.lock").is_file()):
        return None
    try:
        manifest = manifests.find(folder)
        workspace = files.table(files.read_toml(root / "pyproject.toml"), "tool", "uv", "workspace")
    except files.BuildError as error:
        raise UserError(f"{error}.", "Correct that file.") from None

    def is_in(key: str) -> bool:
        globs, relative = workspace.get(key), str(folder.relative_to(root))
        return isinstance(globs, list) and any(fnmatchcase(relative, str(Path(str(one)))) for one in globs)

    has_no_list = manifest and manifest.kind in ("pyproject", "package")
    return root if has_no_list and is_in("members") and not is_in("exclude") else None
