"""The settings of the queue trigger service."""

from typing import Annotated, ClassVar

from msgspec import Meta

from fissile.model.schema.fields import Json
from fissile.settings import Settings


class QueueSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_QUEUE_SETTINGS"

    keda: bool = False  # the cluster has KEDA
    kafka_brokers: tuple[str, ...] = ()  # HOST:PORT, for `mqtkind: fission` triggers that name none
    kafka_secret_dir: str = ""  # a file for each parameter of the login to those
    drain_seconds: Annotated[float, Meta(ge=0, le=3600)] = 20  # for open calls to finish when a consumer stops
    consumer_resources: Json = {}  # of each consumer pod whose trigger sets none; unset, it requests 25m and 64Mi
