"""`fissile route`."""

from fissile.base.errors import UserError
from fissile.cli.common import edits, exposing, guarding, versioning, writing
from fissile.cli.common.resources import ResourceCommands
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.client import manifests
from fissile.client.api import view
from fissile.model.kinds import HTTP_TRIGGER
from fissile.model.schema.fields import Json

commands = ResourceCommands(HTTP_TRIGGER, flags.TRIGGER_NAMESPACE)

_SETTINGS = (
    Flag(
        "function",
        "The function to call. Several share the calls by --weight",
        values.label,
        required=True,
        repeat=True,
    ),
    Flag("weight", "A function's share in percent, in the order of --function", values.whole(0, 100), repeat=True),
    *versioning.TRIGGER_FLAGS,
    *flags.ROUTE,
    Flag("keepprefix", "Leave the prefix in the path that the function sees", values.switch),
    Flag("createingress", "Also create an Ingress", values.switch),
    Flag("ingressrule", "HOST=PATH of the Ingress. `-` resets it"),
    Flag("ingressannotation", "KEY=VALUE on the Ingress. `-` removes all", repeat=True),
    Flag("ingresstls", "The Ingress's TLS Secret. `-` removes it"),
    *exposing.FLAGS,
    Flag("host", "Match only requests for this host"),
    flags.MODE,
    *guarding.FLAGS,
    *flags.WAIT,
)


@commands.add(
    "create",
    "Create a route to a function.",
    flags.OPTIONAL_NAME,
    *_SETTINGS,
    *flags.SPEC,
    example="fissile route create --function items --url '/items/{id}' --method GET --method PUT\n"
    "fissile route create --name orders --function orders --prefix /orders --auth apikey --rate-limit 10/m\n"
    "fissile route create --name shop --prefix /shop --function old --weight 90 --function new --weight 10",
)
def create(call: Invocation) -> None:
    raw = writing.draft(call, HTTP_TRIGGER, manifests.route(""))
    _edit(call, raw)
    served = writing.check_functions(call, call["function"])
    if writing.create(call, raw) and served:
        writing.wait_for_trigger(call, HTTP_TRIGGER, raw["metadata"]["name"])
        guarding.announce(call, raw["metadata"]["name"])


@commands.add_update(*_SETTINGS, example="fissile route update --name shop --function new")
def update(call: Invocation) -> None:
    written = view(HTTP_TRIGGER, writing.update(call, HTTP_TRIGGER, lambda raw: _edit(call, raw)))
    if writing.check_functions(call, written.spec.function_ref.functions):
        writing.wait_for_trigger(call, HTTP_TRIGGER, call["name"])
        guarding.announce(call, call["name"])


commands.add_get()


@commands.add(
    "list",
    "List routes.",
    Flag("function", "Only those to this function"),
    flags.ALL_NAMESPACES,
    flags.OUTPUT,
)
def list_(call: Invocation) -> None:
    commands.show(call, to_function(call, call["function"]) if call["function"] else commands.fetch(call))


@commands.add(
    "delete",
    "Delete a route, or all routes to a function.",
    Flag("name", "Its name"),
    Flag("function", "The function whose routes to delete"),
    flags.IGNORE_NOT_FOUND,
)
def delete(call: Invocation) -> None:
    if bool(call["name"]) == bool(call["function"]):
        raise UserError("Give either --name or --function.")
    routes = to_function(call, call["function"]) if call["function"] else []
    to_delete = [call["name"]] if call["name"] else [raw["metadata"]["name"] for raw in routes]
    if not to_delete:
        output.say(f"There is no route to Function {call['function']!r}")
    for name in to_delete:
        commands.delete(call, name)


commands.add_wait()


def to_function(call: Invocation, name: str) -> list[Json]:
    from fissile.client.deploy.apply import routes_to

    return routes_to(call.api, call.listed_namespace, name)


def _edit(call: Invocation, raw: Json) -> None:
    from fissile.client.deploy.apply import check_route

    spec = raw["spec"]
    old_path, old_reference = manifests.path_of(spec), spec.get("functionref")
    if "function" in call or "weight" in call:
        spec["functionref"] = manifests.function_ref(_weighted(call["function"], call["weight"]))
    versioning.edit_reference(call, spec, old_reference)
    if call["url"] or call["prefix"]:
        spec["relativeurl"] = manifests.rooted(call["url"] or "")
        edits.put(spec, "prefix", manifests.rooted(call["prefix"] or ""))
    if not (path := manifests.path_of(spec)):
        raise UserError("A route needs a path.", "Give --url or --prefix.")
    if call["url"] and call["prefix"]:
        output.warn("--prefix wins over --url, which is not used.")
    if "method" in call:
        spec["methods"] = list(dict.fromkeys(call["method"]))
        spec.pop("method", None)
    fields = {"keepprefix": "keepPrefix", "createingress": "createingress", "host": "host"}
    edits.copy_flags(call, spec, fields, creating=False)
    if "invocation-mode" in call:
        edits.put(spec, "invocationMode", call["invocation-mode"])
    if spec.get("createingress") or any(flag in call for flag in ("ingressrule", "ingressannotation", "ingresstls")):
        _edit_ingress(call, edits.part(spec, "ingressconfig"), spec.get("host") or "*", path, old_path)
    guarding.set_guards(call, spec)
    exposing.set_route_config(call, spec, old_path)
    check_route(None if writing.offline(call) else call.api, raw)


def _weighted(functions: list[str], weights: list[int]) -> str | dict[str, int]:
    if len(functions) == 1 and weights in ([], [100]):
        return functions[0]
    if len(set(functions)) != len(functions) or len(functions) != len(weights) or sum(weights) != 100:
        raise UserError("Give each --function once, each with a --weight, and make the weights add up to 100.")
    return dict(zip(functions, weights, strict=True))


def _edit_ingress(call: Invocation, ingress: Json, host: str, path: str, old_path: str) -> None:
    rule = call["ingressrule"]
    if rule == "-" or not ingress.get("host"):
        ingress["host"] = host
    if rule == "-" or ingress.get("path") in (None, "", old_path):
        ingress["path"] = path
    if rule and rule != "-":
        ingress["host"], _, ingress["path"] = rule.partition("=")
        if not ingress["host"] or not ingress["path"]:
            raise UserError(f"--ingressrule takes HOST=PATH or `-`, not {rule!r}.")
    if "ingresstls" in call:
        edits.put(ingress, "tls", "" if call["ingresstls"] == "-" else call["ingresstls"])
    exposing.set_annotations(call, "ingressannotation", ingress)
