"""The settings of Fn's API on a cluster."""

from typing import Annotated, ClassVar

from msgspec import Meta

from fissile.settings import Settings

SERVICE = "fnapi"
PORT = 8891
TOKEN_SECRET = "fissile-key-fn"  # in each served namespace; its prefix keeps functions from reading it


class FnSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_FN_SETTINGS"

    # Where callers reach the router, for the endpoint annotations. Unset, it is the install's `routerUrl`.
    public_url: Annotated[str, Meta(pattern=r"^(https?://[^\s?#]+)?\Z")] = ""
