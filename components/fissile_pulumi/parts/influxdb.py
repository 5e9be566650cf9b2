"""Where logs are kept: an InfluxDB 1 server with a volume, or one that exists."""

from typing import Annotated

import pulumi
from msgspec import Meta
from pulumi import Input

from fissile.model.schema.fields import Json
from fissile.settings.logs import LOG_READER, LOGGER, PASSWORD, USERNAME, WRITER, LogDatabase
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests import network, secrets, workloads
from fissile_pulumi.manifests.meta import present
from fissile_pulumi.manifests.role import Service, role_selector
from fissile_pulumi.objects import Component
from fissile_pulumi.settings.foundation import FoundationArgs, Reference
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.values import Conflicts, ObjectName, Quantity, Secret, Section, Text, Url
from fissile_pulumi.settings.workload import Resources

NAME, PORT = "influxdb", 8086  # by which Fission's CLI finds it
IMAGE = "docker.io/library/influxdb:1.12.4"
FOLDER = "/var/lib/influxdb"
CONFIGURATION = {
    "INFLUXDB_META_DIR": f"{FOLDER}/meta",
    "INFLUXDB_DATA_DIR": f"{FOLDER}/data",
    "INFLUXDB_DATA_WAL_DIR": f"{FOLDER}/wal",
    "INFLUXDB_DATA_INDEX_VERSION": "tsi1",  # each pod is a series, and the other index keeps them all in memory
    "INFLUXDB_DATA_MAX_VALUES_PER_TAG": "0",
    "INFLUXDB_DATA_CACHE_MAX_MEMORY_SIZE": str(128 << 20),
    "INFLUXDB_DATA_QUERY_LOG_ENABLED": "false",
    "INFLUXDB_HTTP_AUTH_ENABLED": "true",
    "INFLUXDB_HTTP_LOG_ENABLED": "false",
    "INFLUXDB_HTTP_PPROF_ENABLED": "false",
    "INFLUXDB_MONITOR_STORE_ENABLED": "false",
    "INFLUXDB_REPORTING_DISABLED": "true",
}


class ExistingServer(Section, frozen=True, kw_only=True):
    url: Url  # the URL of its version 1 API, as pods in any namespace reach it
    # The database, which must exist. Its retention is left as it is.
    database: Annotated[str, Meta(min_length=1, max_length=255)] = LogDatabase().name
    username: Text | None = None  # a user who may read and write that database
    password: Secret | None = None  # that user's password

    def conflicts(self) -> Conflicts:
        if (self.username is None) != (self.password is None):
            yield "username", "and password go together; set both or neither"


class InfluxDbArgs(Section, frozen=True, kw_only=True):
    retention_days: Annotated[int, Meta(ge=1, le=3650)] = 7  # how long lines are kept
    size: Quantity = "10Gi"  # the size of the volume's claim
    storage_class: str | None = None  # its StorageClass. If unset, the cluster's default
    existing_claim: ObjectName | None = None  # use this claim, and create none
    image: Reference | None = None  # a whole image reference, which overrides `images.mirror`
    resources: Resources = Resources()
    existing: ExistingServer | None = None  # use this server, and run none

    def conflicts(self) -> Conflicts:
        if self.existing:
            for name, key in zip(self.__struct_fields__, self.__struct_encode_fields__, strict=True):
                if name != "existing" and getattr(self, name) != getattr(InfluxDbArgs(), name):
                    yield key, "cannot be set beside existing, whose server is left as it is; remove one"


class InfluxDb(Component):
    """An InfluxDB 1 server with a volume, or the credentials of one that exists."""

    database: LogDatabase  # its URL and name
    retention_days: int | None  # for the reader to set; None for a server that exists
    reader: dict[str, Input[str]]  # the reader's `username` and `password`; empty if the server needs none
    writer: dict[str, Input[str]]  # the same for the collectors

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: InfluxDbArgs | None = None,
        *,
        writers_in: str,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """:param writers_in: The collectors' namespace."""
        args, install = checked(args or InfluxDbArgs()), foundation.args
        super().__init__("InfluxDb", name, opts, after=[foundation])
        if server := args.existing:
            self.database, self.retention_days = LogDatabase(url=server.url, name=server.database), None
            self.reader = self.writer = present(username=server.username, password=server.password)
        else:
            self.database = LogDatabase(url=f"http://{NAME}.{install.namespace}:{PORT}")
            self.retention_days = args.retention_days
            self.reader = {"username": "admin", "password": self.random_secret("admin-password")}
            self.writer = {"username": WRITER, "password": self.random_secret("writer-password")}
            service = Service(name=NAME, port=PORT, target=PORT, open_to="platform", type="ClusterIP")
            needs = [network.service(install, NAME, service)]
            if install.network_policy.enabled:
                needs.append(_policy(install.namespace, writers_in))
            volume = [self.add(claim, protect=install.protect)] if (claim := _claim(install, args)) else []
            self.add(_server(install, args), [*volume, *self.add_all(needs)])
        check_volume(foundation, args)
        if self.reader:
            ours = {} if server else {"writerPassword": self.writer["password"]}
            self.add(secrets.secret(install.namespace, NAME, self.reader | ours))
        self.register_outputs({"url": self.database.url})


def check_volume(foundation: Foundation, args: InfluxDbArgs | None) -> None:
    """Refuses to lose the logs' volume unasked. An install whose logs are off calls this with None."""
    made = _claim(foundation.args, args) if args else None
    foundation.check_data("logs", NAME, made=made, existing=args.existing_claim if args else None)


def credential_variables(secret: str, credentials: dict[str, Input[str]]) -> list[Json]:
    keys = {USERNAME: "username", PASSWORD: "password"} if credentials else {}
    return [secrets.variable(name, secret, key) for name, key in keys.items()]


def _claim(install: FoundationArgs, args: InfluxDbArgs) -> Json | None:
    if args.existing or args.existing_claim:
        return None
    return workloads.claim(install.namespace, NAME, args.size, "ReadWriteOnce", args.storage_class)


def _policy(namespace: str, writers_in: str) -> Json:
    peers = [
        network.peer(role_selector(LOG_READER.name), namespace),
        network.peer(role_selector(LOGGER.name), writers_in),
    ]
    return network.opening(namespace, NAME, {"svc": NAME}, PORT, peers)


def _server(install: FoundationArgs, args: InfluxDbArgs) -> Json:
    container = {
        "name": NAME,
        "image": args.image or install.images.third_party(IMAGE),
        "command": ["influxd"],
        "env": [{"name": name, "value": value} for name, value in CONFIGURATION.items()],
        "ports": [{"containerPort": PORT}],
        "volumeMounts": [{"name": "data", "mountPath": FOLDER}, {"name": "tmp", "mountPath": "/tmp"}],
        "resources": args.resources.resolved(),
        "securityContext": workloads.CONTAINER_SECURITY,
        "startupProbe": workloads.probe("/ping", PORT, every=1, failures=600),
        "livenessProbe": workloads.probe("/ping", PORT, every=10, failures=6),
        "readinessProbe": workloads.probe("/ping", PORT, every=2, failures=3),
    }
    claim = {"persistentVolumeClaim": {"claimName": args.existing_claim or NAME}}
    pod = {
        "automountServiceAccountToken": False,
        "containers": [container],
        "volumes": [{"name": "data", **claim}, {"name": "tmp", "emptyDir": {}}],
    }
    return workloads.third_party_server(install, NAME, pod)
