"""The executor's settings and role."""

from typing import ClassVar

from fissile.model import kinds
from fissile.settings import Settings
from fissile.settings.role import READ, WRITE, Port, Role, allow
from fissile.settings.workers import WorkerSettings

# Not Fission's 8888, which the router has when the two share a pod.
EXECUTOR_PORT = 8890


class ExecutorSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_EXECUTOR_SETTINGS"

    port: int = EXECUTOR_PORT
    finalizer: bool = True  # keep a deleted Function until its workers take no more calls
    worker_ready_seconds: int = 300  # how long a cold start waits for a warm worker
    revisions_kept: int = 5  # how many Revisions of each function are kept for rollback
    trials_at_once: int = 4  # how many new revisions are loaded at once, when no call waits for them
    # Memory for all the warm workers that have heavy libraries preloaded; 0 turns preloading off.
    preload_mebibytes: int = 1024
    preload_mebibytes_per_namespace: int = 512  # how much of that one namespace may use
    provisioned_per_function: int = 100  # the most workers that one function's provisioned concurrency keeps
    provisioned_per_namespace: int = 500  # the most for all of a namespace's functions, which share them fairly


EXECUTOR = Role(
    name="executor",
    entry_point="fissile.services.executor.service:run",
    settings=[ExecutorSettings, WorkerSettings],
    keys=["agent", "archives", "demand"],
    port=Port(EXECUTOR_PORT, open_to="platform"),
    served_rules=[
        *allow(READ, kinds.ENVIRONMENT, kinds.PACKAGE, kinds.FUNCTION, kinds.REVISION, kinds.CONFIG_MAP),
        *allow("patch", kinds.FUNCTION),
        *allow("patch", kinds.FUNCTION, kinds.ENVIRONMENT, sub="status"),
        *allow("create patch delete", kinds.REVISION),
        *allow(f"{READ} create patch", kinds.FUNCTION_VERSION),
        *allow(f"{READ} create patch delete", kinds.FUNCTION_ALIAS, kinds.CANARY),
        *allow("patch", kinds.FUNCTION_VERSION, kinds.FUNCTION_ALIAS, sub="status"),
        *allow("list watch", *kinds.TRIGGER_KINDS),  # for the versions that they call
        *allow(f"{READ} patch delete", kinds.POD),
        *allow("get", kinds.POD, sub="log"),
        *allow(f"{READ} {WRITE}", kinds.SECRET, kinds.SERVICE, kinds.DEPLOYMENT, kinds.AUTOSCALER),
    ],
    singleton=True,
    nodes=("all",),
)
