"""The settings of the pods that functions run in."""

from typing import ClassVar, Literal

from fissile.model.schema.fields import Json
from fissile.settings import Settings

# On every worker pod, with its purpose as the value. NetworkPolicies select on it.
WORKER_LABEL = "fissile.dev/worker"
# The one port of a worker pod that routers and the executor need. Its number may vary, so policies use the name.
AGENT_PORT_NAME = "http-fetcher"


class WorkerSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_WORKER_SETTINGS"

    agent_image: str = ""  # the agent's image. If unset, it is the platform's
    agent_resources: Json = {}  # the agent's requests and limits; where unset it requests 10m and 24Mi
    agent_variables: dict[str, str] = {}  # variables for the agent in each function's pod

    images: dict[str, str] = {}  # by built-in name: `python`, `python-builder`...
    map_stock_images: bool = False  # run our images in place of Fission's stock ones
    # Default requests and limits of built-in environments. If unset, they request 25m and 48Mi.
    builtin_resources: Json = {}

    pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    pull_secrets: tuple[str, ...] = ()  # each must exist in every served namespace

    # A PodSpec merged under the Environment's own. Its container named `*` stands for the function's container.
    runtime_podspec: Json = {}
    priority_class: str = ""  # the PriorityClass of function pods whose pod spec names none
    pod_labels: dict[str, str] = {}  # labels for every function pod
    pod_annotations: dict[str, str] = {}  # annotations for every function pod
    grace_seconds: int = 60  # time for open calls to finish, unless the Environment or Function sets one

    isolated: bool = True  # NetworkPolicies are enforced, or are said not to be needed
    policies: tuple[Json, ...] = ()  # NetworkPolicies for a namespace that is served and not listed

    istio: bool = False  # `allowAccessToExternalNetwork` leaves Istio's sidecar out
    owner_references: bool = True  # Kubernetes deletes workers with their Environment or Function

    def has_open_port(self, image: str, *, is_container: bool = False, is_fdk: bool = False) -> bool:
        """Whether a function's container listens on a port, which only a NetworkPolicy keeps other pods from."""
        return not is_fdk if is_container else image not in self.images.values()
