"""The `Logs` and `LogReader` components."""

from typing import ClassVar

import pulumi

from fissile.settings.logs import LOG_READER, WRITER_PASSWORD, LogReaderSettings
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests import secrets
from fissile_pulumi.manifests.role import ConfiguredRole
from fissile_pulumi.objects import Component
from fissile_pulumi.parts.influxdb import NAME, InfluxDb, InfluxDbArgs, credential_variables
from fissile_pulumi.parts.logger import Logger, LoggerArgs
from fissile_pulumi.parts.part import Part
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.values import Section
from fissile_pulumi.settings.workload import WorkloadArgs


class LogReaderArgs(WorkloadArgs, frozen=True, kw_only=True):
    can_be_hosted: ClassVar[bool] = False  # it is unready until InfluxDB answers, which the router must not be


class LogsArgs(Section, frozen=True, kw_only=True):
    enabled: bool = False  # keep functions' output in InfluxDB. Turning it off needs `deleteUserData`
    influxdb: InfluxDbArgs = InfluxDbArgs()
    logger: LoggerArgs = LoggerArgs()
    reader: LogReaderArgs = LogReaderArgs()


class LogReader(Part):
    """The service through which `fissile fn log` reads from InfluxDB."""

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        influxdb: InfluxDb,
        args: LogReaderArgs | None = None,
        *,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """:param influxdb: The database to read."""
        args = checked(args or LogReaderArgs())
        super().__init__(name, foundation, opts)
        variables = credential_variables(NAME, influxdb.reader)
        if influxdb.retention_days:
            variables.append(secrets.variable(WRITER_PASSWORD, NAME, "writerPassword"))
        role = ConfiguredRole(
            LOG_READER,
            settings=[LogReaderSettings(retention_days=influxdb.retention_days), influxdb.database],
            variables=variables,
            restart_on={"login": foundation.fingerprint(influxdb.reader)},
        )
        self.serve(role, args, after=[influxdb])


class Logs(Component):
    """Logs that outlive their pods: InfluxDB, the collectors and the reader."""

    influxdb: InfluxDb  # the database
    logger: Logger  # the collectors
    reader: LogReader  # the reader

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: LogsArgs | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        args = checked(args or LogsArgs())
        super().__init__("Logs", name, opts)
        apart = args.logger.namespace_beside(foundation.args.namespace)
        self.influxdb = InfluxDb(f"{name}-influxdb", foundation, args.influxdb, writers_in=apart, opts=self.child())
        self.logger = Logger(f"{name}-logger", foundation, self.influxdb, args.logger, opts=self.child())
        self.reader = LogReader(f"{name}-reader", foundation, self.influxdb, args.reader, opts=self.child())
        self.register_outputs({})
