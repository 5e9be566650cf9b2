"""A project's settings for versions and canaries, as fields of its Function."""

from typing import TYPE_CHECKING

from msgspec import structs

from fissile.client.api import Api
from fissile.model.kinds import FUNCTION
from fissile.model.resources.versioning import CanaryPolicy
from fissile.model.schema.fields import Json

if TYPE_CHECKING:
    from fissile.client.deploy.config import Config

CANARY = "canary"
PLACES: dict[str, list[tuple[str, ...]]] = {
    "versioning": [("versioning", "mode")],
    "retain_versions": [("versioning", "retain")],
    CANARY: [("versioning", "canary")],
}


def of_config(config: "Config") -> Json:
    """None is undeclared. Any of a canary's settings asks for one, unless `canary` is false."""
    given = {
        "step": config.canary_step,
        "interval": config.canary_interval and f"{config.canary_interval}s",
        "threshold": config.canary_threshold,
        "minCalls": config.canary_min_calls,
    }
    given = {name: value for name, value in given.items() if value is not None}
    defaults = {one.encode_name: one.default for one in structs.fields(CanaryPolicy)}
    is_wanted = bool(given) or None if config.canary is None else config.canary
    return {
        "versioning": config.versioning,
        "retain_versions": config.retain_versions,
        CANARY: is_wanted and defaults | given,
    }


def set_canary_first(api: Api, function: Json, policy: Json | None) -> None:
    """Before new code is written, which would otherwise get every call at once."""
    if policy and not (function["spec"].get("versioning") or {}).get("canary"):
        key = function["metadata"]["namespace"], function["metadata"]["name"]
        api.patch(FUNCTION, *key, {"spec": {"versioning": {"canary": policy}}})
