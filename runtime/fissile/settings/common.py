"""The settings that every role reads."""

from typing import ClassVar, Literal

from fissile.settings import Settings


class CommonSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_COMMON_SETTINGS"

    namespace: str = "fission"  # where the platform is installed
    all_namespaces: bool = False  # otherwise those that a tenant ConfigMap names
    key_dir: str = "/etc/fissile/keys"  # a file for each key that its roles use
    metrics_port: int = 8080  # `/metrics`, `/healthz` and `/readyz` of the whole process
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    api_qps: float = 100
    api_burst: int = 200
