"""Start-up steps that all node types share: loading settings, and checking ports."""

import socket

from msgspec import structs

from fissile.base import logging
from fissile.http.web import cannot_listen
from fissile.node.options import Options, Port
from fissile.node.process import LoadedSettings, load_settings
from fissile.settings import CommonSettings
from fissile.settings.registry import roles_on
from fissile.settings.router import RouterSettings

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}


def common_settings(options: Options) -> CommonSettings:
    """Also sets up logging."""
    settings = structs.replace(CommonSettings.load(), all_namespaces=True)
    logging.configure(options.log_level or settings.log_level)
    return settings


def role_settings(options: Options) -> LoadedSettings:
    """The settings of the node's roles, with Fn's size limits in place of the router's own."""
    settings = load_settings(roles_on(options.type))
    limits = {"fdk_request_bytes": options.request_bytes, "fdk_response_bytes": options.response_bytes}
    if isinstance(router := settings.get(RouterSettings), RouterSettings):
        given = {name: size for name, size in limits.items() if size}
        settings[RouterSettings] = structs.replace(router, limits=structs.replace(router.limits, **given))
    return settings


def local_address(host: str) -> str:
    """Where this machine reaches what listens on `host`."""
    return _LOOPBACK_FOR.get(host, host)


def check_port(host: str, port: Port) -> int:
    """Fails early if the port is taken. Returns its number, which is a free one if it was 0."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port.number), family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise cannot_listen(error, host, port.number, port.option) from None
