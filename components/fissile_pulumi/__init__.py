"""Typed Pulumi components: the platform, its parts and tenants, and functions as resources."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from fissile.base.errors import extra_hint

if not (find_spec("pulumi") and find_spec("pulumi_kubernetes")):
    raise ModuleNotFoundError(f"fissile_pulumi needs Pulumi's packages. {extra_hint('pulumi')}.", name="pulumi")

if TYPE_CHECKING:
    from fissile_pulumi.apps.alias import Alias as Alias
    from fissile_pulumi.apps.apikey import ApiKey as ApiKey
    from fissile_pulumi.apps.canary import Canary as Canary
    from fissile_pulumi.apps.environment import Environment as Environment
    from fissile_pulumi.apps.events import TimeTrigger as TimeTrigger
    from fissile_pulumi.apps.events import WatchTrigger as WatchTrigger
    from fissile_pulumi.apps.function import Function as Function
    from fissile_pulumi.apps.queue import QueueTrigger as QueueTrigger
    from fissile_pulumi.apps.route import HttpTrigger as HttpTrigger
    from fissile_pulumi.foundation import Foundation as Foundation
    from fissile_pulumi.platform import Platform as Platform
    from fissile_pulumi.platform import PlatformArgs as PlatformArgs
    from fissile_pulumi.settings.foundation import FoundationArgs as FoundationArgs
    from fissile_pulumi.settings.tenant import TenantArgs as TenantArgs
    from fissile_pulumi.tenant import Tenant as Tenant

# Imported on first use, as the process of each dynamic provider imports this package too.
_MODULES = {
    "Environment": "apps.environment",
    "Function": "apps.function",
    "HttpTrigger": "apps.route",
    "QueueTrigger": "apps.queue",
    "TimeTrigger": "apps.events",
    "WatchTrigger": "apps.events",
    "Alias": "apps.alias",
    "ApiKey": "apps.apikey",
    "Canary": "apps.canary",
    "Foundation": "foundation",
    "FoundationArgs": "settings.foundation",
    "Platform": "platform",
    "PlatformArgs": "platform",
    "Tenant": "tenant",
    "TenantArgs": "settings.tenant",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
