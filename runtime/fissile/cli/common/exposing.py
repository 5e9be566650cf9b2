"""The flags of `fissile route` that write its `routeConfig`."""

import msgspec

from fissile.base.errors import UserError
from fissile.cli.common import edits
from fissile.cli.framework import values
from fissile.cli.framework.command import Flag, Invocation
from fissile.model.resources.route_config import PARENT_FORM, parse_parent
from fissile.model.schema.fields import Json

FLAGS = (
    Flag(
        "route-provider",
        "Expose it through `gateway` or `ingress`. `-` ends that",
        values.choice("gateway", "ingress", "-"),
    ),
    Flag("gateway", f"A Gateway, as {PARENT_FORM}. `-` is the install's default", repeat=True),
    Flag("route-host", "A host to expose it on. Otherwise --host, or every host. `-` removes all", repeat=True),
    Flag("route-path", "Expose only what is under this path. `-` is all of the route"),
    Flag("route-annotation", "KEY=VALUE on the HTTPRoute or Ingress. `-` removes all", repeat=True),
    Flag("route-tls", "The TLS Secret, for the provider `ingress`. `-` removes it"),
)


def set_route_config(call: Invocation, spec: Json, old_path: str) -> None:
    """`old_path` is the route's path before this edit."""
    config = spec.get("routeConfig")
    config = config if isinstance(config, dict) else {}
    if config.get("path") == old_path:  # Fission's CLI copies it, and it must not stay behind
        del config["path"]
    if not (given := [flag.name for flag in FLAGS if flag.name in call]):
        return
    if call["route-provider"] == "-":
        if len(given) > 1:
            raise UserError(f"--{given[1]} has no effect with `--route-provider -`.", "Leave one out.")
        spec.pop("routeConfig", None)
        return
    provider = call["route-provider"] or ("gateway" if "gateway" in call else config.get("provider"))
    if not provider:
        raise UserError(f"--{given[0]} needs a provider.", "Add --route-provider gateway, or --route-provider ingress.")
    if provider != config.get("provider"):
        config.pop("tls" if provider == "gateway" else "gateway", None)
    spec["routeConfig"] = config
    config["provider"] = provider
    if "gateway" in call:
        parents = [msgspec.to_builtins(parse_parent(text)) for text in _listed(call, "gateway")]
        edits.put(config, "gateway", parents and {"parentRefs": parents})
    if "route-host" in call:
        edits.put(config, "hostnames", _listed(call, "route-host"))
    for flag, field in (("route-path", "path"), ("route-tls", "tls")):
        if flag in call:
            edits.put(config, field, "" if call[flag] == "-" else call[flag])
    set_annotations(call, "route-annotation", config)


def set_annotations(call: Invocation, flag: str, config: Json) -> None:
    for text in call[flag]:
        key, equals, value = text.partition("=")
        if text == "-":
            config.pop("annotations", None)
        elif key and equals:
            edits.part(config, "annotations")[key] = value
        else:
            raise UserError(f"--{flag} takes KEY=VALUE or `-`, not {text!r}.")


def _listed(call: Invocation, flag: str) -> list[str]:
    return [text for text in dict.fromkeys(call[flag]) if text != "-"]
