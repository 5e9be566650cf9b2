"""The roles that act on triggers, and their settings: the timer, the watcher, queue triggers and canary releases."""

from typing import Annotated, ClassVar

from msgspec import Meta

from fissile.model import kinds
from fissile.model.schema.fields import Json
from fissile.settings import Settings
from fissile.settings.role import READ, Role, allow
from fissile.settings.workers import WorkerSettings


class TimerSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_TIMER_SETTINGS"

    catch_up_seconds: Annotated[int, Meta(ge=5)] = 3600  # a tick that is overdue by more than this is skipped
    attempts: Annotated[int, Meta(ge=1, le=20)] = 10  # how many times to try a tick that does not reach its function


class QueueSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_QUEUE_SETTINGS"

    keda: bool = False  # the cluster has KEDA
    kafka_brokers: tuple[str, ...] = ()  # HOST:PORT of the brokers for `mqtkind: fission` triggers that name none
    kafka_secret_dir: str = ""  # the credentials for those brokers, with a file for each parameter
    drain_seconds: Annotated[float, Meta(ge=0, le=3600)] = 20  # time for open calls to finish when a consumer stops
    # Requests and limits of each consumer pod whose trigger sets none. If unset, it requests 25m and 64Mi.
    consumer_resources: Json = {}


class CanarySettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_CANARY_SETTINGS"

    poll_seconds: Annotated[int, Meta(ge=1)] = 5  # how often the routers' counters are read


TIMER = Role(
    name="timer",
    entry_point="fissile.services.timer.service:run",
    settings=[TimerSettings],
    keys=["invoke"],
    served_rules=[*allow("list watch", kinds.TIME_TRIGGER), *allow("patch", kinds.TIME_TRIGGER, sub="status")],
    singleton=True,
    nodes=("all", "lb"),
)

KUBE_WATCHER = Role(
    name="kubewatcher",
    entry_point="fissile.services.watcher.service:run",
    keys=["invoke"],
    served_rules=[
        *allow(READ, kinds.WATCH_TRIGGER),
        *allow("patch", kinds.WATCH_TRIGGER, sub="status"),
        *allow("list watch", kinds.POD, kinds.SERVICE, "replicationcontrollers", "jobs.batch"),
    ],
    singleton=True,
)

QUEUE_TRIGGERS = Role(
    name="mqtrigger",
    entry_point="fissile.services.queues.service:run",
    settings=[QueueSettings, WorkerSettings],
    keys=["invoke"],
    served_rules=[
        *allow(READ, kinds.QUEUE_TRIGGER),
        *allow("patch", kinds.QUEUE_TRIGGER, sub="status"),
        *allow("list watch", kinds.POD, kinds.SERVICE),  # to tell which namespace a broker belongs to
    ],
    singleton=True,
    nodes=("all", "lb"),
)

CANARY = Role(
    name="canary",
    entry_point="fissile.services.canary.service:run",
    settings=[CanarySettings],
    served_rules=[
        *allow(READ, kinds.CANARY),
        *allow("patch", kinds.CANARY, sub="status"),
        *allow("get patch", kinds.HTTP_TRIGGER),
        *allow("get list patch", kinds.FUNCTION_ALIAS),
    ],
    install_rules=allow("list", kinds.POD),  # to find the routers
    singleton=True,
    nodes=("all", "lb"),
)
