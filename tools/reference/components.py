"""The reference of Pulumi components, generated from their signatures, docstrings and comments."""

import ast
import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from pkgutil import resolve_name

import fissile_pulumi
from fissile_pulumi.apps.route import HttpTrigger
from fissile_pulumi.platform import PlatformArgs
from fissile_pulumi.settings.foundation import FoundationArgs
from fissile_pulumi.settings.tenant import TenantArgs
from tools.reference import NOTICE
from tools.reference.settings import meaning_of

INTRO = f"""# Components

{NOTICE}

The Pulumi components of `fissile_pulumi`. For examples, see [functions in Pulumi](../functions/pulumi.md) and
[the platform in your own program](../operate/pulumi/components.md).

Every component takes Pulumi's usual `name` first, and `opts`. Pass its other arguments by keyword. An `Input` may be
another resource's output. An argument that is left as `None` takes the default of the resource that it sets.
"""

# By section, each class as `module:name` under `fissile_pulumi`.
SECTIONS = {
    "Applications": """
        apps.function:Function apps.environment:Environment apps.route:HttpTrigger apps.events:TimeTrigger
        apps.events:WatchTrigger apps.queue:QueueTrigger apps.canary:Canary
    """,
    "Installs and tenants": "platform:Platform tenant:Tenant tenant:ServedNamespace tenant:Install",
    "Parts of an install": """
        foundation:Foundation parts.router:Router parts.executor:Executor parts.builder:BuilderManager
        parts.webhook:Webhook parts.mqtrigger:QueueTriggers parts.timer:Timer parts.kubewatcher:KubeWatcher
        parts.canary:CanaryService parts.fn:FnApi archives:Archives parts.storage:Storage parts.relay:Relay
        parts.database:Database
        parts.logs:Logs parts.influxdb:InfluxDb parts.logger:Logger parts.logs:LogReader monitoring:Monitoring
    """,
    "Buckets": "bucket:Bucket bucket:BucketArgs",
    "KEDA components": """
        keda:Keda keda:KedaArgs keda:ScaledObject keda:ScaledObjectArgs keda:Trigger keda:TriggerAuthentication
        keda:TriggerAuthenticationArgs keda:SecretParameter
    """,
}

# The arguments that mean the same to every component that has them, unless its docstring says otherwise.
SHARED = {
    "wait": "Make `up` wait until it is ready, and fail if it does not become so",
    "labels": "Labels for its Kubernetes object",
    "namespace": "Its namespace. The default is that of its function or environment, the provider or the kube context",
    "object_name": "Its name in the cluster. The default is made from `name`",
    "foundation": "The install that it is a part of",
    "install": "`Platform.install`, or an [`Install`](#install) of your own",
    "hosted": "Run it in the pods of the `Router` that lists it in `guests`, and not in pods of its own",
    "place": "`Archives.place`, which it needs if archives are in a bucket",
}
# Attributes of base classes that are not for users.
INTERNAL = ("role", "hosted", "services", "declaration", "args_type")


def classes() -> Iterator[tuple[str, str, type]]:
    """Each class, with its section and the module to import it from."""
    for section, paths in SECTIONS.items():
        for path in paths.split():
            module, _, name = f"fissile_pulumi.{path}".partition(":")
            found = resolve_name(f"{module}:{name}")
            yield section, "fissile_pulumi" if getattr(fissile_pulumi, name, None) is found else module, found


def page() -> str:
    blocks, listed = [INTRO.rstrip()], list(classes())
    index = {section: [one.__name__ for its, _, one in listed if its == section] for section in SECTIONS}
    links = {section: ", ".join(f"[`{name}`](#{name.lower()})" for name in names) for section, names in index.items()}
    blocks.append(_table(["Section", "Classes"], links.items()))
    for section, module, one in listed:
        if f"## {section}" not in blocks:
            blocks.append(f"## {section}")
        blocks += f"### `{one.__name__}`", f"```python\nfrom {module} import {one.__name__}\n```", _about(one)
        if dataclasses.is_dataclass(one):
            blocks.append(_table(["Field", "Type", "Default", "Meaning"], _arguments(one)))
        else:
            blocks.append(_table(["Argument", "Type", "Default", "Meaning"], _arguments(one)))
            blocks.append(_table(["Output", "Type", "Meaning"], _outputs(one)))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _about(one: type) -> str:
    own = inspect.cleandoc(vars(one).get("__doc__") or "")
    return "" if own.startswith(f"{one.__name__}(") else own  # what a dataclass has for want of a docstring


def _arguments(one: type) -> Iterator[tuple[str, ...]]:
    is_data = dataclasses.is_dataclass(one)
    written = _annotations(one) if is_data else _parameter_annotations(one)
    # `Function` and `Canary` pass their route's arguments on to an `HttpTrigger`.
    meanings = _parameter_docs(HttpTrigger) | SHARED | _parameter_docs(one)
    for name, parameter in inspect.signature(one).parameters.items():
        if name in ("name", "opts") and not is_data:
            continue
        default = "required" if parameter.default is parameter.empty else f"`{parameter.default!r}`"
        type_, meaning = written[name], meaning_of(one, name) if is_data else meanings.get(name, "")
        if name == "args":
            struct = getattr(one, "args_type", None) or getattr(inspect.getmodule(one), type_.partition(" ")[0])
            type_, meaning = struct.__name__, _link_to(struct)
        assert meaning or is_data, f"{one.__name__} has no `:param {name}:`"
        yield (
            f"`{name}`",
            _type(type_),
            "" if default in ("`None`", "`()`", "`''`", "`<factory>`") else default,
            meaning,
        )


def _outputs(one: type) -> Iterator[tuple[str, ...]]:
    for base in one.__mro__:
        if base.__module__.startswith("fissile_pulumi"):
            for name, type_ in _annotations(base).items():
                if name not in INTERNAL and not name.startswith("_"):
                    yield f"`{name}`", f"`{type_}`", meaning_of(base, name)


def _link_to(struct: type) -> str:
    """To where its fields are described."""
    if dataclasses.is_dataclass(struct):
        return f"See [`{struct.__name__}`](#{struct.__name__.lower()})"
    if struct in (PlatformArgs, FoundationArgs):
        return "The [settings](settings.md)" + ("" if struct is PlatformArgs else " that all parts share")
    key = "tenants.NAME" if struct is TenantArgs else next(_keys_of(PlatformArgs(), struct))
    return f"The settings under [`{key}`](settings.md#{key.partition('.')[0]})"


def _keys_of(settings: object, struct: type) -> Iterator[str]:
    for name in getattr(settings, "__struct_fields__", ()):
        if type(value := getattr(settings, name)) is struct:
            yield name
        yield from (f"{name}.{key}" for key in _keys_of(value, struct))


def _parameter_docs(one: type) -> dict[str, str]:
    found = re.findall(r"(?ms)^:param (\w+): (.*?)(?=^:param|\Z)", inspect.getdoc(_constructor(one)) or "")
    return {name: " ".join(text.split()).removesuffix(".") for name, text in found}


def _constructor(one: type) -> object:
    return next(vars(base)["__init__"] for base in one.__mro__ if "__init__" in vars(base))


def _parameter_annotations(one: type) -> dict[str, str]:
    arguments = (node for node in ast.walk(_syntax(_constructor(one))) if isinstance(node, ast.arg))
    return {node.arg: ast.unparse(node.annotation) for node in reversed(list(arguments)) if node.annotation}


def _annotations(one: type) -> dict[str, str]:
    """As they are written: at run time, Pulumi's `Input` is a long union."""
    fields = (node for node in ast.iter_child_nodes(_syntax(one)) if isinstance(node, ast.AnnAssign))
    return {ast.unparse(node.target): ast.unparse(node.annotation) for node in fields}


def _syntax(definition: object) -> ast.AST:
    assert inspect.isclass(definition) or inspect.isfunction(definition)
    return ast.parse(textwrap.dedent(inspect.getsource(definition))).body[0]


def _type(written: str) -> str:
    return "`" + re.sub(r"\b(os|pulumi)\.", "", written).replace("Callee", "Function").removesuffix(" | None") + "`"


def _table(head: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = ["| " + " | ".join(_cell(cell) for cell in row) + " |" for row in rows]
    return "\n".join(["| " + " | ".join(head) + " |", "|" + "---|" * len(head), *lines]) if lines else ""


def _cell(text: str) -> str:
    return (text if text == "required" else text[:1].upper() + text[1:]).replace("|", "\\|")
