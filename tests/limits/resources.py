"""Probes of what is written to the store, and of what controllers then make of it."""

import base64
import json

import msgspec

from fissile.model import builds
from fissile.model.cron import parse_cron
from fissile.model.kinds import CONFIG_MAP, FUNCTION, HTTP_TRIGGER, PACKAGE, QUEUE_TRIGGER, SECRET, TIME_TRIGGER
from fissile.model.path_templates import compile_regex, parse_template
from fissile.model.resources.delivery import delivery_error
from fissile.model.resources.timetrigger import timer_error
from fissile.protocol.logs import LogQuery
from fissile.services.builder.index_access import access_in
from fissile.services.builder.plan import _timeout
from fissile.services.queues.subscription import subscription_of
from fissile.settings.builder import BuilderSettings
from fissile.store.semantics import encoded
from tests.limits.table import probes
from tests.support.objects import build


def written(rig, kind, change):
    reply = rig.api.post(kind.path("default"), params={"dryRun": "All"}, json=build(kind, "default", change))
    return None if reply.is_success else reply.json()["message"]


def letters(count):
    return base64.b64encode(b"x" * count).decode()


@probes("An object as JSON", "make it smaller")
def _(rig, size):
    raw = build(FUNCTION, "default", {"spec.later": ""})
    raw["spec"]["later"] = "x" * (size - len(msgspec.json.encode(raw)))
    encoded(FUNCTION, raw)


@probes("An object's depth, on the embedded node", "nested more than")
def _(rig, depth):
    inner = depth - 2  # below the object and its spec
    return written(rig, FUNCTION, {"spec.later": json.loads("[" * inner + "]" * inner)})


@probes("Windows of a provisioned schedule", "32")
def _(rig, count):
    windows = [{"name": f"w{number}", "start": "0 8 * * *", "duration": "1h", "target": 1} for number in range(count)]
    return written(rig, FUNCTION, {"spec.provisionedConcurrency": {"windows": windows}})


@probes("An object's annotations", "together they exceed")
def _(rig, size):
    return written(rig, CONFIG_MAP, {"metadata.annotations": {"a": "x" * (size - 1)}})


@probes("The values of a Secret or ConfigMap", "split them")
def _(rig, size):
    return written(rig, SECRET, {"data": {"a": letters(size - 1), "b": letters(1)}})


@probes("Code inside a Package", "upload the archive")
def _(rig, size):
    return written(rig, PACKAGE, {"spec.deployment": {"type": "literal", "literal": letters(size)}})


@probes("A function's variables", "spec.env")
def _(rig, count):
    return written(rig, FUNCTION, {"spec.env": [{"name": f"V{number}"} for number in range(count)]})


@probes("A function's command", "spec.command")
def _(rig, length):
    return written(rig, FUNCTION, {"spec.command": "x" * length})


@probes("A route's path", "spec.relativeurl")
def _(rig, length):
    return written(rig, HTTP_TRIGGER, {"spec.relativeurl": "/".ljust(length, "x")})


@probes("A route's template", "characters. The most is")
def _(rig, length):
    parse_template("/{a}/".ljust(length, "x"))


@probes("A template's variables", "variables. The most is")
def _(rig, count):
    parse_template("".join(f"/{{v{number}}}" for number in range(count)))


@probes("A template's regex", "RE2 instructions")
def _(rig, instructions):
    # A letter is one instruction.
    compile_regex("x" * (instructions - compile_regex("x", "it").programsize + 1), "it")


@probes("A request to the embedded API", "413")
def _(rig, size):
    body = json.dumps(build(CONFIG_MAP, "default")).ljust(size)
    reply = rig.api.post(CONFIG_MAP.path("default"), params={"dryRun": "All"}, content=body)
    return None if reply.is_success else str(reply.status_code)


@probes("A schedule", "Use ranges and steps")
def _(rig, length):
    parse_cron("* * * * *".ljust(length))


@probes("A timer's subpath", "InvalidTarget")
def _(rig, length):
    timer = TIME_TRIGGER.parse(build(TIME_TRIGGER, "default", {"spec.subpath": "/".ljust(length, "x")}))
    return (problem := timer_error(timer.spec)) and str(problem)


def subscribe(retries=0, **metadata):
    change = {"spec.maxRetries": retries, "spec.metadata": {"bootstrapServers": "kafka:9092", **metadata}}
    subscription_of(QUEUE_TRIGGER.parse(build(QUEUE_TRIGGER, "default", change)), {}, {})


@probes("A consumer's calls at once", "give a whole number")
def _(rig, count):
    subscribe(concurrent=str(count))


@probes("Retries of a message", "maxRetries must be")
def _(rig, count):
    subscribe(retries=count)


@probes("The annotation `fissile.dev/build-timeout`", "must be from 1s")
def _(rig, seconds):
    _timeout({builds.TIMEOUT_ANNOTATION: f"{seconds}s"}, BuilderSettings())


@probes("A value in a build's Secret", "over the limit")
def _(rig, size):
    access_in(SECRET.parse(build(SECRET, "default", {"data": {"TOKEN": letters(size)}})))


@probes("Log lines in one answer", "count")
def _(rig, count):
    msgspec.convert({"namespace": "default", "function_uid": "1", "count": count}, LogQuery)


@probes("Retries of a tick or an event", "InvalidRetries")
def _(rig, count):
    raw = build(TIME_TRIGGER, "default", {"metadata.annotations": {"fissile.dev/max-retries": str(count)}})
    return (problem := delivery_error(TIME_TRIGGER.parse(raw))) and problem.reason
