"""The settings and the role of Fn's management API."""

from typing import Annotated, ClassVar

from msgspec import Meta

from fissile.model import kinds
from fissile.settings import Settings
from fissile.settings.role import READ, Port, Role, allow

SERVICE = "fnapi"
PORT = 8891
TOKEN_SECRET = "fissile-key-fn"  # in each served namespace; its prefix keeps functions from reading it


class FnSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_FN_SETTINGS"

    # Where callers reach the router, for the endpoint annotations. Unset, it is the install's `routerUrl`.
    public_url: Annotated[str, Meta(pattern=r"^(https?://[^\s?#]+)?\Z")] = ""


FN_API = Role(
    name=SERVICE,
    entry_point="fissile.services.api.fn.service:run",
    routes="fissile.services.api.fn.service:mount",
    settings=[FnSettings],
    keys=["fn-api"],
    port=Port(PORT, open_to="anyone"),
    served_rules=allow(f"{READ} create update delete", kinds.FUNCTION, kinds.HTTP_TRIGGER, kinds.CONFIG_MAP),
)
