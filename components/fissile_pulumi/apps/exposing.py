"""The arguments of `HttpTrigger` that write its `routeConfig`."""

import msgspec

from fissile.base.errors import UserError
from fissile.model.resources.route_config import GatewayConfig, RouteConfig, parse_parent
from fissile.model.schema.fields import Json


def route_config_fields(gateway: bool | str | None, config: RouteConfig | None, *, has_ingress: bool) -> Json:
    """What they add to the spec."""
    if sum((bool(gateway), config is not None, has_ingress)) > 1:
        raise UserError("give only one of gateway, route_config and ingress.")
    if gateway:
        parents = [parse_parent(gateway)] if isinstance(gateway, str) else []
        config = RouteConfig(provider="gateway", gateway=GatewayConfig(parent_refs=parents))
    return {"routeConfig": msgspec.to_builtins(config)} if config else {}
