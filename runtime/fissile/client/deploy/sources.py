"""A deploy's source: the code, its project file and what was given besides. Reading it needs no target."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.api import Api
from fissile.client.deploy import envfile, fdk, funcfile, guarding, origins, projectfile, projects
from fissile.client.deploy.config import Config
from fissile.model.kinds import FUNCTION
from fissile.model.schema.fields import Json

_IN_FUNC_FILE = (
    "command",
    "style",
    "timeout",
    "memory",
    "route",
    "prefix",
    "host",
    "methods",
    "ingress",
    "ingress_tls",
    "gateway",
)


class Source(NamedTuple):
    path: Path
    origin: origins.Origin
    func_file: funcfile.Description | None
    project_file: projectfile.ProjectFile
    given: Config  # by flags or arguments

    @property
    def watched(self) -> list[Path]:
        """The files with settings, which git may ignore. Some may not exist."""
        env_file = self.given.over(self.project_file.config).env_file or envfile.beside(self.path)
        own = [self.project_file.path or self.path / projectfile.NAME] if self.path.is_dir() else []
        return [*own, Path(env_file)]


def read(
    path: Path, given: Config, warn: Callable[[str], None], app: str | None = None, origin: origins.Origin | None = None
) -> Source:
    projects.check_exists(path)
    if (project_file := projectfile.read(path)).note:
        warn(project_file.note)
    described = None
    if file := funcfile.find(path):
        described = funcfile.describe(file, app, warn)
        for config, where in ((given, ""), (project_file.config, f" in {project_file.path}")):
            if keys := [key for key in guarding.KEYS if getattr(config, key) is not None]:
                hint = (
                    f"Leave out `{keys[0]}`{where}, and set it with `fissile route update`, which later deploys keep."
                )
                raise UserError(f"{file} gives the triggers, so `deploy` cannot guard them or give them CORS.", hint)
            keys = [key for key in _IN_FUNC_FILE if getattr(config, key) is not None]
            if keys := keys + ["name"] * (config.name not in (None, manifests.kubify(described.fn.name))):
                message = f"{file} gives the name, the triggers, the timeout and the memory."
                raise UserError(message, f"Edit it, and leave out `{keys[0]}`{where}.")
    elif app:
        raise UserError(f"{path} has no func.yaml, so it belongs to no app.", "Leave out --app.")
    return Source(path, origin or origins.origin_of(path), described, project_file, given)


def function_name(api: Api, namespace: str, source: Source) -> str:
    if described := source.func_file:
        return fdk.function_name(api, namespace, described.app, described.fn)
    return source.given.name or source.project_file.config.name or manifests.name_of_code(source.path)


def find_function(api: Api, namespace: str, source: Source) -> tuple[str, Json | None]:
    """Its name, and the Function if it exists. Only --name replaces one that came from elsewhere."""
    name, described = function_name(api, namespace, source), source.func_file
    function = api.find(FUNCTION, namespace, name)
    if (
        function
        and not source.given.name
        and (why := origins.other_maker(function, source.origin, is_fn=bool(described)))
    ):
        fix = f"Give this one another --name, or replace that with --name {name}."
        if described:
            fix = f"Rename this one in func.yaml, or replace that with --name {manifests.kubify(described.fn.name)}."
        raise UserError(f"Function {name!r} exists, and {why}.", fix)
    return name, function
