"""How the executor shapes the pods that functions run in."""

from typing import ClassVar, Literal

from fissile.model.schema.fields import Json
from fissile.settings import Settings

# On every worker pod, with its purpose as the value. NetworkPolicies select on it.
WORKER_LABEL = "fissile.dev/worker"
# The one port of a worker pod that routers and the executor need. Its number may vary, so policies use the name.
AGENT_PORT_NAME = "http-fetcher"


class WorkerSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_WORKER_SETTINGS"

    agent_image: str = ""  # the platform's image
    agent_resources: Json = {}  # the agent's requests and limits; where unset it requests 10m and 24Mi
    agent_variables: dict[str, str] = {}  # variables for the agent in each function's pod

    images: dict[str, str] = {}  # by built-in name: `python`, `python-builder`...
    map_stock_images: bool = False  # Fission's image names run ours
    builtin_resources: Json = {}  # defaults for built-in environments; where unset they request 25m and 48Mi

    pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    pull_secrets: tuple[str, ...] = ()  # each must exist in every served namespace

    # A PodSpec merged under the Environment's own. Its container named `*` stands for the function's container.
    runtime_podspec: Json = {}
    priority_class: str = ""  # of function pods whose pod spec names none
    pod_labels: dict[str, str] = {}  # on every function pod
    pod_annotations: dict[str, str] = {}  # on every function pod
    grace_seconds: int = 60  # for open calls to finish, where the Environment or Function gives none

    isolated: bool = True  # NetworkPolicies are enforced, or are said not to be needed
    policies: tuple[Json, ...] = ()  # NetworkPolicies for a namespace that is served and not listed

    istio: bool = False  # `allowAccessToExternalNetwork` leaves Istio's sidecar out
    owner_references: bool = True  # Kubernetes deletes workers with their Environment or Function

    def has_open_port(self, image: str, *, is_container: bool = False, is_fdk: bool = False) -> bool:
        """Whether a function's container listens on a port, which only a NetworkPolicy keeps other pods from."""
        return not is_fdk if is_container else image not in self.images.values()
