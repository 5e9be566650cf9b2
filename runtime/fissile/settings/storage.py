"""The storage service's settings and role."""

from typing import Annotated, ClassVar

from msgspec import Meta

from fissile.model import archives, kinds
from fissile.settings import Settings
from fissile.settings.role import Port, Role, allow

STORAGE_PORT = 8000
# An empty ConfigMap in the install namespace. Its uid tells this install's archives from another's in one bucket.
IDENTITY_CONFIG_MAP = "fissile-storage-identity"


class StorageSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_STORAGE_SETTINGS"

    port: int = STORAGE_PORT
    prune: bool = True  # delete the archives that no Package or Revision refers to
    prune_interval_seconds: Annotated[float, Meta(gt=0)] = 3600  # how often the pruner runs
    # How long an archive is kept after it was last uploaded or seen in use. If unset, 30 days on a cluster and an hour
    # on a node.
    prune_after_seconds: Annotated[float, Meta(gt=0)] | None = None
    namespace_quota_mib: Annotated[int, Meta(ge=0)] = 0  # how much one namespace may store; 0 for no limit


class ArchivePlace(Settings, frozen=True, kw_only=True):
    """Where archives are kept. It is a struct of its own, as every role that resolves a Package's URL reads it."""

    variable: ClassVar[str] = "FISSILE_ARCHIVE_PLACE"

    folder: str = ""  # unset, `archives` in the embedded node's home
    bucket: str = ""  # in place of the folder
    prefix: str = ""
    region: str | None = None
    endpoint: str | None = None


STORAGE = Role(
    name=archives.SERVICE,
    entry_point="fissile.services.archives.service:run",
    routes="fissile.services.archives.service:mount",
    settings=[StorageSettings],
    keys=["archives", "state"],
    port=Port(STORAGE_PORT, open_to="anyone", for_deployers=True),
    served_rules=allow("list", kinds.PACKAGE, kinds.REVISION),
    install_rules=allow("get", kinds.CONFIG_MAP, names=[IDENTITY_CONFIG_MAP]),
    singleton=True,  # for the pruner; every replica serves archives
)
