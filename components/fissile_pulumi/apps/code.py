"""A function's code as a Package."""

from pulumi import Output

from fissile.client import archives
from fissile.client.packing import pack_project
from fissile.client.projects import Project
from fissile.model.kinds import PACKAGE
from fissile_pulumi.apps.base import AppComponent, present


def declare(owner: AppComponent, project: Project, environment: str, build_command: str | None) -> Output[str]:
    """Gives the Package's name, which changes with the code."""
    with owner.checking():
        archive = archives.literal(pack_project(project.path))
    spec = present(
        {
            "environment": {"namespace": owner.namespace, "name": environment},
            "source" if project.needs_build else "deployment": archive,
            "buildcmd": build_command,
        }
    )
    return owner.declare_versioned(PACKAGE, "code", spec=spec).metadata["name"]
