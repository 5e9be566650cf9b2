"""The settings of the log collector and of the service that reads logs back."""

from typing import Annotated, ClassVar

from msgspec import Meta

from fissile.settings import Settings

READER_PORT = 8000
# The variables that hold the process's own login, and for the reader the one that it gives the collectors.
USERNAME, PASSWORD, WRITER_PASSWORD = "INFLUXDB_USERNAME", "INFLUXDB_PASSWORD", "INFLUXDB_WRITER_PASSWORD"
WRITER = "logger"


class LoggerSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_LOGGER_SETTINGS"

    links_folder: str = "/var/log/containers"
    state_folder: str = "/var/lib/fissile/logger"
    buffer_mib: Annotated[int, Meta(ge=8)] = 256  # of each node's disk, for what InfluxDB has yet to take


class LogDatabase(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_LOG_DATABASE"

    url: str = "http://influxdb:8086"
    name: str = "fissionFunctionLog"


class LogReaderSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_LOG_READER_SETTINGS"

    port: int = READER_PORT
    retention_days: int | None = None  # unset, the server is someone else's and is left as it is
