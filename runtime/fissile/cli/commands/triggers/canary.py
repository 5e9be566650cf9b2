"""`fissile canary`."""

from fissile.base.errors import UserError
from fissile.cli.common import edits, writing
from fissile.cli.common.resources import ResourceCommands
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.client.api import view
from fissile.model.kinds import CANARY, FUNCTION, HTTP_TRIGGER
from fissile.model.resources import canary as rules
from fissile.model.resources.version import full_name
from fissile.model.resources.versioning import DEFAULT_MIN_CALLS, MOST_MIN_CALLS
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
        f"The calls that a step needs. Otherwise {DEFAULT_MIN_CALLS}",
        values.whole(1, MOST_MIN_CALLS),
    ),
)


@commands.add(
    "create",
    "Move a route's calls to a new function, or an alias's to a new version, in steps, and back if that fails.",
    flags.NEW_NAME,
    Flag("httptrigger", "The route, which weights both functions or names an alias"),
    Flag("alias", "In place of a route, the alias"),
    Flag("function", "That alias's Function. Needed only if several have an alias of that name"),
    Flag("newfunction/newfn/version", "The function or the version that gains calls", required=True),
    Flag("oldfunction/oldfn", "The one that has them now. For an alias, otherwise its version"),
    *_SETTINGS,
    example="fissile canary create --name shop-v2 --httptrigger shop --oldfn shop-v1 --newfn shop-v2 --step 25\n"
    "fissile canary create --name shop-v3 --function shop --alias prod --version v3",
)
def create(call: Invocation) -> None:
    from fissile.client import releases

    if bool(call["httptrigger"]) == bool(call["alias"]):
        raise UserError("Give either --httptrigger or --alias.")
    route = call.api.read(HTTP_TRIGGER, call.namespace, call["httptrigger"] or "") if call["httptrigger"] else None
    named = (
        (route.spec.function_ref.alias, route.spec.function_ref.name) if route else (call["alias"], call["function"])
    )
    alias = releases.get_alias(call.api, call.namespace, named[0], named[1] or "") if named[0] else None
    old, new = call["oldfunction"], call["newfunction"]
    if alias:
        function = view(FUNCTION, call.api.get(FUNCTION, *alias.function))
        given = (full_name(function.key[1], one) for one in (old or alias.status.resolved_version, new))
        old, new = (releases.get_version(call.api, function, one).metadata.name for one in given)
    elif not old:
        raise UserError("Give --oldfunction, the function that has the route's calls now.")
    spec = {"trigger": call["httptrigger"] or "", "newfunction": new, "oldfunction": old, "failureType": "status-code"}
    raw = writing.draft(call, CANARY, spec | ({"alias": alias.metadata.name} if alias and not route else {}))
    _edit(call, raw, creating=True)
    canary = view(CANARY, raw)
    if (
        error := rules.canary_alias_error(canary, alias)
        if alias
        else rules.canary_route_error(canary, route.spec if route else None)
    ):
        raise UserError(error.message)
    writing.check_functions(call, [] if alias else [old, new])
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
