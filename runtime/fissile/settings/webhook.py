"""The webhook's settings and role, and the names by which the API server finds it."""

from typing import Any, ClassVar

from fissile.model.kinds import Kind
from fissile.settings import Settings
from fissile.settings.role import Role

SERVICE = "webhook-service"
MUTATE_PACKAGE_PATH = "/mutate-fission-io-v1-package"
REBASE_PATH = "/rebase"
OWN_FIELDS_PATH = "/own-fields"
UNSUPPORTED_PATH = "/unsupported"


class WebhookSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_WEBHOOK_SETTINGS"

    port: int = 10250  # the kubelet's, which is open to the API server wherever a firewall stands between them
    cert_dir: str = "/etc/fissile/webhook"  # `tls.crt` and `tls.key`
    reload_seconds: float = 5  # how often they are read again


def validate_path(kind: Kind[Any]) -> str:
    return f"/validate-{kind.api_version.replace('.', '-').replace('/', '-')}-{kind.name.lower()}"


# The API of `fissile start` applies the same rules itself.
WEBHOOK = Role(name="webhook", entry_point="fissile.services.webhook.service:run", settings=[WebhookSettings], nodes=())
