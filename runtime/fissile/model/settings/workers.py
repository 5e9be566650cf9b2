"""How the executor shapes the pods that functions run in."""

from typing import ClassVar, Literal

from fissile.model.resources.fields import Json
from fissile.model.settings import Settings

# On every worker pod, with its purpose as the value. NetworkPolicies select on it.
WORKER_LABEL = "fissile.dev/worker"
# The one port of a worker pod that routers and the executor need. Its number may vary, so policies use the name.
AGENT_PORT_NAME = "http-fetcher"


class WorkerSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_WORKER_SETTINGS"

    agent_image: str = ""  # the platform's image
    agent_resources: Json = {}  # ResourceRequirements; what it leaves out is requested as 10m and 24Mi
    agent_variables: dict[str, str] = {}  # such as OTEL_*

    images: dict[str, str] = {}  # by built-in name: `python`, `python-builder`...
    map_stock_images: bool = False  # Fission's image names run ours
    builtin_resources: Json = {}  # for what an Environment leaves unset; after that 25m and 48Mi are requested

    pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    pull_secrets: tuple[str, ...] = ()  # each must exist in every served namespace

    # A PodSpec merged under the Environment's own. Its container named `*` stands for the function's container.
    runtime_podspec: Json = {}
    priority_class: str = ""
    pod_labels: dict[str, str] = {}
    pod_annotations: dict[str, str] = {}
    grace_seconds: int = 60  # for open calls to finish, where the Environment or Function gives none

    istio: bool = False
    owner_references: bool = True
