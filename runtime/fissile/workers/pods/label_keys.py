"""The labels and annotations that hold all the state of groups and workers on a cluster."""

from collections.abc import Mapping

from fissile.model import names

GROUP = "fissile.dev/group"  # on each part of a group, and on each pod that it made
MEMBER = "fissile.dev/member"  # what the ReplicaSet and the Service select; a claim removes it
CRASHED = "fissile.dev/crashed"  # on a pod that is kept only for its log: its function's uid
AGENT_KEY = "fissile.dev/agent-key"

# Annotations.
OWNER = "fissile.dev/owner"  # the owner reference, as JSON
VERSION = "fissile.dev/version"
REVISIONS = names.HELD_REVISIONS
IMAGES = "fissile.dev/images"  # those of the install's that it was given; a webhook may rewrite the pod's own
PROTOCOL = "fissile.dev/agent-protocol"  # read here and not from the agent, whose answer could be forged
CRASHED_AT = "fissile.dev/crashed-at"  # in nanoseconds since the epoch
CONTENT_HASH = "fissile.dev/stamp"
KEY_VERSION = "fissile.dev/key-version"
MAIN_CONTAINER = "kubectl.kubernetes.io/default-container"
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"

_NOT_INHERITED = (
    "fissile.dev/",
    names.IDENTITY,
    "pod-template-hash",
    # These belong to the tools that manage the owner, which would roll or prune what bore them.
    "kubectl.kubernetes.io/",
    "deployment.kubernetes.io/",
    "pulumi.com/",
    "meta.helm.sh/",
    "argocd.argoproj.io/",
    "kustomize.toolkit.fluxcd.io/",
    "applyset.kubernetes.io/",
    # These would do what the allow-list refuses: lift confinement, or choose what a privileged sidecar runs.
    "container.apparmor.security.beta.kubernetes.io/",
    "container.seccomp.security.alpha.kubernetes.io/",
    "seccomp.security.alpha.kubernetes.io/",
    "sidecar.istio.io/proxyImage",
    "sidecar.istio.io/userVolume",
    "inject.istio.io/",
    "proxy.istio.io/overrides",
)


def inherited(metadata: Mapping[str, str]) -> dict[str, str]:
    """Those of an Environment's or Function's labels or annotations that its workers get."""
    return {name: value for name, value in metadata.items() if not name.startswith(_NOT_INHERITED)}
