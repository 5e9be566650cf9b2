"""The settings and roles of the log collector and the log reader."""

from typing import Annotated, ClassVar

from msgspec import Meta

from fissile.model import kinds
from fissile.settings import Settings
from fissile.settings.role import Port, Role, allow

READER_PORT = 8000
# The variables that hold the process's own credentials, and the password that the reader gives the collectors.
USERNAME, PASSWORD, WRITER_PASSWORD = "INFLUXDB_USERNAME", "INFLUXDB_PASSWORD", "INFLUXDB_WRITER_PASSWORD"
WRITER = "logger"


class LoggerSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_LOGGER_SETTINGS"

    links_folder: str = "/var/log/containers"
    state_folder: str = "/var/lib/fissile/logger"
    buffer_mib: Annotated[int, Meta(ge=8)] = 256  # disk space on each node for lines that InfluxDB has not taken yet


class LogDatabase(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_LOG_DATABASE"

    url: str = "http://influxdb:8086"
    name: str = "fissionFunctionLog"


class LogReaderSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_LOG_READER_SETTINGS"

    port: int = READER_PORT
    retention_days: int | None = None  # unset, the server is someone else's and is left as it is


# Neither runs on a node of `fissile start`, which keeps its workers' output itself.
LOGGER = Role(
    name="logger",
    entry_point="fissile.services.logs.logger:run",
    settings=[LoggerSettings, LogDatabase],
    served_rules=allow("list watch", kinds.POD),
    nodes=(),
)

LOG_READER = Role(
    name="logreader",
    entry_point="fissile.services.logs.reader:run",
    settings=[LogReaderSettings, LogDatabase],
    keys=["invoke"],
    port=Port(READER_PORT, open_to="anyone", for_deployers=True),
    nodes=(),
)
