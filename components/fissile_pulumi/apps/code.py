"""A function's code as a Package."""

import pulumi
from pulumi import Input, Output

from fissile.client.api import Api
from fissile.client.deploy.projects import Project
from fissile.client.packaging import archives
from fissile.client.packaging.packing import Packed, pack_project
from fissile.client.packaging.storage import Storage
from fissile.model.archives import ArchiveId
from fissile.model.kinds import CONFIG_MAP, PACKAGE
from fissile.model.schema.fields import Json
from fissile_pulumi.apps.base import AppComponent, present


def declare(owner: AppComponent, project: Project, environment: str, build_command: str | None) -> Output[str]:
    """Gives the Package's name, which changes with the code."""
    with owner.checking():
        packed = pack_project(project.path)
    if packed.note:
        pulumi.log.info(packed.note, owner)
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
    # Only an object's uid tells a real cluster from rendering. The Package cannot be that object, as its build
    # would start before its source was there.
    witness = owner.declare_versioned(CONFIG_MAP, "upload")
    if pulumi.runtime.is_dry_run():
        return named

    def upload(api: Api, namespace: str) -> str:
        owner.report(f"storing {packed.size:,} bytes of code")
        return str(Storage(api, namespace).upload(packed))

    return owner.once_live(witness, upload).apply(lambda _: named)
