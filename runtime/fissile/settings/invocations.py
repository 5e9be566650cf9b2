"""The settings of async calls, history and state, and the role that serves their SQLite database to routers."""

from typing import Annotated, ClassVar

from msgspec import Meta

from fissile.settings import Count, Settings
from fissile.settings.role import Port, Role

STATESTORE_PORT = 8892


class InvocationSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_INVOCATION_SETTINGS"

    enabled: bool = True  # without it there is no database, and so no async call, history or state
    postgres_url_file: str = ""  # a file with the URL of a PostgreSQL database, to use in place of SQLite
    body_mib: Count = 256  # the largest request of an async call, and the largest response
    waiting_per_function: Count = 2_000_000  # how many of one function's async calls may be unfinished
    waiting_per_namespace: Count = 4_000_000  # the same for all the functions of a namespace
    waiting_mib_per_function: Count = 1024  # how much one function's unfinished calls may hold
    waiting_mib_per_namespace: Count = 2048  # the same for all the functions of a namespace
    running_per_function: Count = 100  # how many of one function's async calls run at once, over all routers
    running_per_router: Count = 1024  # how many async calls each router runs at once
    # How long a call stays with a router that has stopped renewing its lease.
    lease_seconds: Annotated[float, Meta(ge=2)] = 30
    max_depth: Count = 16  # how many calls deep functions may call functions
    history_hours: Annotated[float, Meta(gt=0)] = 168  # how long finished calls and their results are kept
    history_mib_per_namespace: Count = 2048  # beyond this, the function that holds most loses its oldest
    state_mib_per_namespace: Count = 256  # how much the key-value state of a namespace may hold


class StatestoreSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_STATESTORE_SETTINGS"

    port: int = STATESTORE_PORT
    folder: str = "/var/lib/fissile/state"


STATESTORE = Role(
    name="statestore",
    entry_point="fissile.services.statestore:run",
    routes="fissile.services.statestore:mount",
    settings=[StatestoreSettings],
    keys=["state"],
    port=Port(STATESTORE_PORT, open_to="platform"),
    nodes=("api",),  # the embedded node's router opens the file itself
)
