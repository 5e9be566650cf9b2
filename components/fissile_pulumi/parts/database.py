"""The `Database` component: where async calls, history and state are kept."""

from typing import Annotated, Literal

import msgspec
import pulumi
from msgspec import Meta
from pulumi import Output

from fissile.settings.invocations import STATESTORE, InvocationSettings, StatestoreSettings
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests import secrets, workloads
from fissile_pulumi.manifests.role import ConfiguredRole, Mount
from fissile_pulumi.objects import Component
from fissile_pulumi.parts import postgres
from fissile_pulumi.parts.part import Part
from fissile_pulumi.settings.foundation import Reference
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.values import Conflicts, ObjectName, Quantity, Section, derived
from fissile_pulumi.settings.workload import Resources, WorkloadArgs

CLAIMS = {"sqlite": "fissile-sqlite", "postgres": "fissile-postgres"}
SECRET, SECRET_DIR = "fissile-database", "/etc/fissile/database"
_OF_VOLUME = ("size", "storage_class", "existing_claim", "image", "resources")


class DatabaseArgs(Section, frozen=True, kw_only=True):
    # `sqlite` is a file that one pod serves, so it is down while that pod is replaced. `postgres` is a server.
    engine: Literal["sqlite", "postgres"] = "sqlite"
    size: Quantity = "10Gi"  # the size of the volume's claim
    storage_class: str | None = None  # its StorageClass. If unset, the cluster's default
    existing_claim: ObjectName | None = None  # use this claim, and create none
    image: Reference | None = None  # a whole reference to PostgreSQL's image, which overrides `images.mirror`
    resources: Resources = Resources()  # of its pod, unless SQLite is served by the storage service's
    existing_secret: ObjectName | None = None  # a Secret with the URL of your own PostgreSQL, so that none is run
    existing_secret_key: Annotated[str, Meta(pattern=r"^[-\w][-.\w]*$")] = "url"  # the key that holds that URL
    options: Annotated[InvocationSettings, derived("postgres_url_file")] = InvocationSettings()

    def conflicts(self) -> Conflicts:
        keys = dict(zip(self.__struct_fields__, self.__struct_encode_fields__, strict=True))
        for name in ("image", "existing_secret"):
            if getattr(self, name) and self.engine != "postgres":
                yield keys[name], "needs engine to be postgres"
        for name in _OF_VOLUME if self.existing_secret else ():
            if getattr(self, name) != getattr(DatabaseArgs(), name):
                yield keys[name], "cannot be set beside existingSecret, whose server is left as it is; remove one"


class Statestore(Part):
    """The statestore, which serves the SQLite database to the routers."""

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        claim: str,
        resources: Resources,
        *,
        hosted: bool,
        after: list[pulumi.Resource],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(name, foundation, opts)
        settings = StatestoreSettings()
        volume = Mount("database", settings.folder, {"persistentVolumeClaim": {"claimName": claim}}, writable=True)
        role = ConfiguredRole(STATESTORE, settings=[settings], mounts=[volume], one_pod_at_a_time=True)
        self.serve(role, WorkloadArgs(resources=resources), after=after, hosted=hosted)


class Database(Component):
    """The database of async calls, history and state: SQLite or PostgreSQL on a volume, or your own PostgreSQL."""

    settings: InvocationSettings  # for the routers
    mounts: list[Mount]  # the routers' too: the Secret with PostgreSQL's URL
    secrets: list[pulumi.Resource]  # what those mounts need
    statestore: Statestore | None = None  # the part that serves SQLite
    place: str  # where the data is, in words

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: DatabaseArgs | None = None,
        *,
        hosted: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """:param hosted: Gives `statestore` no pod of its own. Pass it among the `guests` of a `Storage` of one pod."""
        args, install = checked(args or DatabaseArgs()), foundation.args
        super().__init__("Database", name, opts, after=[foundation])
        self.settings, self.mounts, self.secrets, self.place = args.options, [], [], "off"
        runs = args.engine if args.options.enabled and not args.existing_secret else None
        volume: list[pulumi.Resource] = []
        for engine, own in CLAIMS.items():
            made, existing = None, args.existing_claim if engine == runs else None
            if engine == runs and not existing:
                made = workloads.claim(install.namespace, own, args.size, "ReadWriteOnce", args.storage_class)
                volume.append(self.add(made, protect=install.protect))
            foundation.check_data(f"async calls and state ({engine})", own, made=made, existing=existing)
        claim = args.existing_claim or CLAIMS[args.engine]
        if runs == "sqlite":
            self.statestore = Statestore(
                f"{name}-statestore", foundation, claim, args.resources, hosted=hosted, after=volume, opts=self.child()
            )
        elif runs == "postgres":
            password = self.random_secret("password")
            where = f"{postgres.NAME}.{install.namespace}:{postgres.PORT}/{postgres.DATABASE}?sslmode=disable"
            url = Output.concat(f"postgresql://{postgres.USER}:", password, f"@{where}")
            self.secrets = [self.add(secrets.secret(install.namespace, SECRET, {"password": password, "url": url}))]
            server = postgres.server(install, args.image, args.resources.resolved(), claim, SECRET)
            self.add(server, [*volume, *self.secrets, *self.add_all(postgres.access(install))])
            self._reach_by(SECRET, "url")
        elif args.options.enabled and args.existing_secret:
            self._reach_by(args.existing_secret, args.existing_secret_key)
            self.place = f"postgres, by the Secret {args.existing_secret}"
        if runs:
            self.place = f"{runs}, on the claim {claim}"
        self.register_outputs({})

    def _reach_by(self, secret: str, key: str) -> None:
        self.settings = msgspec.structs.replace(self.settings, postgres_url_file=f"{SECRET_DIR}/{key}")
        self.mounts = [Mount.secret(secret, SECRET_DIR)]
