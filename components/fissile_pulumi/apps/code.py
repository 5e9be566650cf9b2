"""A function's code as a Package."""

import pulumi
from pulumi import Input, Output

from fissile.client import archives
from fissile.client.api import Api
from fissile.client.packing import Packed, pack_project
from fissile.client.projects import Project
from fissile.client.storage import Storage
from fissile.model.archives import ArchiveId
from fissile.model.kinds import PACKAGE
from fissile.model.resources.fields import Json
from fissile_pulumi.apps.base import AppComponent, _provider_setting, present


def declare(owner: AppComponent, project: Project, environment: str, build_command: str | None) -> Output[str]:
    """Gives the Package's name, which changes with the code."""
    with owner.checking():
        packed = pack_project(project.path)
    archive: Input[Json] = archives.literal(packed) if archives.is_inline(packed) else _stored(owner, packed)
    spec = present(
        {
            "environment": {"namespace": owner.namespace, "name": environment},
            "source" if project.needs_build else "deployment": archive,
            "buildcmd": build_command,
        }
    )
    return owner.declare_versioned(PACKAGE, "code", spec=spec).metadata["name"]


def _stored(owner: AppComponent, packed: Packed) -> Output[Json]:
    """The Archive follows from the code and the namespace alone, so a preview knows it and uploads nothing."""
    named = owner.namespace.apply(lambda namespace: ArchiveId(namespace, packed.sha256).archive)
    if pulumi.runtime.is_dry_run():
        return named

    def upload(api: Api, namespace: str) -> Json:
        owner.report(f"storing {packed.size:,} bytes of code")
        return Storage(api, namespace).upload(packed).archive

    # The URN is known only once what the Function depends on, such as the platform, is there.
    rendering = Output.from_input(_provider_setting(owner, "renderYamlToDirectory"))
    return Output.unsecret(rendering.apply(lambda folder: named if folder else owner.ask(upload, owner.urn)))
