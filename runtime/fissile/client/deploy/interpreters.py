"""Chooses the Environment that has the Python version which a project declares. The target says what it has."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.client.deploy.projects import Project
from fissile.client.packaging.ignoring import Ignores
from fissile.kube.errors import NotFound
from fissile.model import names
from fissile.model.builtins import PYTHON_VERSIONS, PYTHONS_KEY, PYTHONS_PATH, VARIANTS, builtin_for, language_of
from fissile.model.kinds import CONFIG_MAP, ENVIRONMENT

if TYPE_CHECKING:
    from fissile.environments.python.building.versions import Declaration

Releases = Mapping[str, str]  # by built-in, such as `python` or `python-3.12`; empty for an image on another base


class Choice(NamedTuple):
    environment: str
    release: str  # empty if it is not known
    notes: tuple[str, ...] = ()


def fit(api: Api, namespace: str, project: Project, *, may_build: bool = True) -> Project:
    """The project in an Environment that has its Python. Where the target cannot tell, a build checks it."""
    name = project.environment
    if language_of(name) not in ("python", None) or not project.path.is_dir():
        return project
    own = api.read(ENVIRONMENT, namespace, name)
    builtin = (builtin_for(own.spec.runtime.image, stock=not api.target.is_cluster) if own else language_of(name)) or ""
    # An image of the user's own may have any Python, PyPy too.
    if not builtin.startswith("python") or not (declarations := declared(project.path)):
        return project
    releases = at_hand(api)
    if own:
        if builtin not in releases:
            return project
        releases = {**releases, VARIANTS.get(name, name): releases[builtin]}
        may_build &= bool(own.spec.builder.image)
    choice = choose(declarations, name, releases, is_cluster=api.target.is_cluster)
    needs_build = project.needs_build or (may_build and not choice.release)
    notes = (*project.notes, *choice.notes)
    return project._replace(environment=choice.environment, needs_build=needs_build, notes=notes)


def declared(path: Path) -> "list[Declaration]":
    """In the files that a deploy sends."""
    from fissile.environments.python.building import files, versions

    found = (
        {name: file for name, file in files.top_files(path).items() if name in versions.FILES} if path.is_dir() else {}
    )
    if not found:
        return []
    ignores = Ignores(path.resolve(), Path.cwd().resolve())
    try:
        return versions.declared(
            {name: file for name, file in found.items() if not ignores.reason(ignores.base / file.name)}
        )
    except files.BuildError as error:
        raise UserError(f"In {path}, {error}.", "Correct that file.") from None


def at_hand(api: Api) -> Releases:
    try:
        if not api.target.is_cluster:
            return msgspec.convert(api.request("GET", PYTHONS_PATH), dict[str, str])
        install = api.read(CONFIG_MAP, *names.INSTALL_CONFIG_MAP)
        return msgspec.json.decode(install.data.get(PYTHONS_KEY, "") if install else "", type=dict[str, str])
    except (NotFound, msgspec.DecodeError):
        return {"python": ""}


def choose(declarations: "list[Declaration]", environment: str, releases: Releases, *, is_cluster: bool) -> Choice:
    """The default if it will do, or else the oldest that does, which a newly installed Python does not displace."""
    from fissile.environments.python.building import versions

    def allows(release: str) -> bool:
        return bool(release) and versions.allows(declarations, release)

    wanted = versions.describe(declarations)
    if environment != "python":
        builtin = VARIANTS.get(environment, environment)
        offered = {environment: releases.get(builtin, builtin.removeprefix("python-"))}
    else:
        offered = {"python": releases.get("python", "")}
        offered |= {name: releases[builtin] for name, builtin in VARIANTS.items() if builtin in releases}
    for name, release in offered.items():
        if allows(release):
            is_near = any(one.exact.count(".") == 2 and one.exact != release for one in declarations)
            note = f"Using Python {release} for {wanted}" + ", as any release of that minor version will do" * is_near
            return Choice(name, release, (note,) if is_near or name != environment else ())
    possible = [version for version in PYTHON_VERSIONS if allows(version)]
    if not possible:
        supported = f"{PYTHON_VERSIONS[0]} to {PYTHON_VERSIONS[-1]}"
        raise UserError(f"The project needs {wanted}.", f"Declare one version from {supported}, or use your own image.")
    if not offered[environment]:
        return Choice(environment, "")
    if environment != "python":
        cause = f"The project needs {wanted}, and Environment {environment!r} has {offered[environment]}."
        raise UserError(cause, "Name the environment `python`, which follows the project.")
    # Where the range has no upper end, its newest version may not be released.
    version = possible[0] if possible[-1] == PYTHON_VERSIONS[-1] else possible[-1]
    has = ", ".join(sorted(set(offered.values())))
    if is_cluster:
        how = f"`fissile images push REPOSITORY --only python-{version},python-{version}-builder`, then `pulumi up`"
    else:
        how = f"`uv python install {version}` or `pyenv install {version}` on the node's machine"
    raise UserError(
        f"The project needs {wanted}, and the {'cluster' if is_cluster else 'node'} has {has}.", f"Run {how}."
    )
