"""A queue trigger, and the objects that `mqtrigger` makes of it."""

import base64
import time

from msgspec.structs import replace

from fissile.model import kinds
from fissile.services.queues.keda.manifests import KedaPlan, build_objects
from fissile.services.queues.pod import Assignment
from fissile.services.queues.subscription import subscription_of
from fissile.settings.triggers import QueueSettings
from fissile.settings.workers import WorkerSettings

CREATED = 1767225600
REDIS = {"address": "redis:6379"}


def trigger(annotations=None, namespace="shop", name="orders", **spec):
    base = {"functionref": {"type": "name", "name": "work"}, "topic": "jobs", "messageQueueType": "redis"}
    spec = base | {"mqtkind": "keda", "metadata": REDIS} | spec
    metadata = {"uid": "uid-1", "creationTimestamp": "2026-01-01T00:00:00Z", "annotations": annotations or {}}
    return kinds.QUEUE_TRIGGER.parse(kinds.QUEUE_TRIGGER.manifest(namespace, name, metadata, spec=spec))


def objects(one, secret=None, accounts=(), since=None):
    subscription = replace(subscription_of(one, secret or {}, {}), since=since or int(time.time()))
    assignment = Assignment(subscription=subscription, router_url="http://router", key=b"key", drain_seconds=20)
    pods = WorkerSettings(agent_image="platform")
    return build_objects(KedaPlan(one, assignment, accounts, QueueSettings(), pods))


def told(made):
    """The metadata of KEDA's first scaler, and the parameters that it finds through its TriggerAuthentication."""
    metadata = dict(made[kinds.SCALED_OBJECT]["spec"]["triggers"][0]["metadata"])
    del metadata["fissileVersion"]
    references = made.get(kinds.TRIGGER_AUTHENTICATION, {}).get("spec", {}).get("secretTargetRef", [])
    secrets = {made[kinds.SECRET]["metadata"]["name"]: made[kinds.SECRET]["data"]}
    return metadata, {
        one["parameter"]: base64.b64decode(secrets[one["name"]][one["key"]]).decode() for one in references
    }
