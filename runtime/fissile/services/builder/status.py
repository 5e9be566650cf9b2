"""Writes a Package's build status and conditions, with Fission's values."""

from fissile.control.status import publish
from fissile.model.conditions import condition, timestamp
from fissile.model.kinds import PACKAGE
from fissile.model.resources.package import BuildRecord, BuildStatus, Package
from fissile.model.schema.fields import UNSUPPORTED_FIELD
from fissile.store.base import Store

# The reason, and whether BuildSucceeded holds.
_MEANINGS: dict[BuildStatus, tuple[str, bool | None]] = {
    "none": ("NoBuildRequired", True),
    "pending": ("BuildPending", None),
    "running": ("BuildRunning", None),
    "succeeded": ("BuildSucceeded", True),
    "failed": ("BuildFailed", False),
}


async def write_status(
    store: Store, package: Package, status: BuildStatus, record: BuildRecord, log: str = "", message: str = ""
) -> None:
    """Writes nothing if it is so already. Raises Conflict if `package` is stale."""
    reason, succeeded = _MEANINGS[status]
    reason = UNSUPPORTED_FIELD if package.unsupported else reason
    old = package.status
    has_changed = (old.build_status, old.build, old.build_log) != (status, record, log)
    await publish(
        store,
        PACKAGE,
        package,
        [condition("BuildSucceeded", succeeded, reason, message), condition("Ready", bool(succeeded), reason, message)],
        build_status=status,
        build_log=log,
        build=record,
        last_update_timestamp=timestamp() if has_changed else old.last_update_timestamp,
    )
