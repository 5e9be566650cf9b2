"""`fissile canary`."""

from fissile.base.errors import UserError
from fissile.cli.common import edits, writing
from fissile.cli.common.resources import ResourceCommands
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.client.api import view
from fissile.model.kinds import CANARY, HTTP_TRIGGER
from fissile.model.resources import canary as rules
from fissile.model.schema.fields import Json

commands = ResourceCommands(CANARY, flags.CANARY_NAMESPACE)

_FIELDS = {
    "increment-step": "weightincrement",
    "increment-interval": "duration",
    "failure-threshold": "failurethreshold",
}
_SETTINGS = (
    Flag("increment-step/step", "The percentage that each step moves", values.whole(1, 100), default="20"),
    Flag("increment-interval/internal/interval", "How long each step is watched", default="2m"),
    Flag("failure-threshold/threshold", "Roll back above this percentage", values.whole(0, 100), default="10"),
    Flag(
        "failures",
        "Which responses count as failures. Otherwise 5xx, and 4xx beyond the old rate",
        values.choice(*rules.FIRST_FAILING_STATUS),
    ),
    Flag(
        "min-calls",
        f"The calls that a step needs. Otherwise {rules.DEFAULT_MIN_CALLS}",
        values.whole(1, rules.MOST_MIN_CALLS),
    ),
)


@commands.add(
    "create",
    "Move a route's calls to a new function in steps, and back if it fails.",
    flags.NEW_NAME,
    Flag("httptrigger", "The route, which weights both functions", required=True),
    Flag("newfunction/newfn", "The function that gains calls", values.label, required=True),
    Flag("oldfunction/oldfn", "The function that has them now", values.label, required=True),
    *_SETTINGS,
    example="fissile canary create --name shop-v2 --httptrigger shop --oldfn shop-v1 --newfn shop-v2 --step 25",
)
def create(call: Invocation) -> None:
    spec = {"trigger": call["httptrigger"], "newfunction": call["newfunction"], "oldfunction": call["oldfunction"]}
    raw = writing.draft(call, CANARY, spec | {"failureType": "status-code"})
    _edit(call, raw, creating=True)
    route = call.api.read(HTTP_TRIGGER, call.namespace, call["httptrigger"])
    if error := rules.canary_route_error(view(CANARY, raw), route.spec if route else None):
        raise UserError(error.message)
    writing.check_functions(call, [call["oldfunction"], call["newfunction"]])
    writing.create(call, raw)


@commands.add_update(*_SETTINGS, example="fissile canary update --name shop-v2 --increment-interval 10m")
def update(call: Invocation) -> None:
    status = view(CANARY, writing.update(call, CANARY, lambda raw: _edit(call, raw, creating=False))).status.status
    if status not in ("", "pending"):
        output.warn(f"It has ended as {status}, and stays so. To run it again, delete it and create it.")


commands.add_all()


def _edit(call: Invocation, raw: Json, *, creating: bool) -> None:
    edits.copy_flags(call, raw["spec"], _FIELDS, creating=creating)
    for flag, annotation in (("failures", rules.FAILURES_ANNOTATION), ("min-calls", rules.MIN_CALLS_ANNOTATION)):
        if call[flag]:
            edits.part(raw, "metadata", "annotations")[annotation] = str(call[flag])
    if error := rules.canary_error(view(CANARY, raw)):
        raise UserError(error.message)
