"""The services' settings, and the declaration of each role that runs a service.

There is one struct per concern, passed as JSON in an environment variable of its own. A pod gets only the structs that
its roles read, so a changed setting restarts only those pods. A process loads them once, as it starts.
"""

import os
from typing import Annotated, ClassVar, Literal, Self

import msgspec

from fissile.base.errors import UserError

Count = Annotated[int, msgspec.Meta(gt=0)]


class Settings(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, rename="camel"
):
    """The base class of the settings structs."""

    variable: ClassVar[str]  # the environment variable that holds it

    @classmethod
    def load(cls) -> Self:
        try:
            return msgspec.json.decode(os.environ.get(cls.variable) or "{}", type=cls)
        except msgspec.DecodeError as error:
            raise UserError(f"{cls.variable} is not valid: {error}.", "Correct it or unset it.") from None


class CommonSettings(Settings, frozen=True, kw_only=True):
    """The settings that every role reads."""

    variable: ClassVar[str] = "FISSILE_COMMON_SETTINGS"

    namespace: str = "fission"  # where the platform is installed
    all_namespaces: bool = False  # otherwise those that a tenant ConfigMap names
    key_dir: str = "/etc/fissile/keys"  # a file for each key that its roles use
    metrics_port: int = 8080  # `/metrics`, `/healthz` and `/readyz` of the whole process
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    api_qps: float = 100
    api_burst: int = 200
