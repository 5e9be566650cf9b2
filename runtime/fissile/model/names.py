"""Labels, annotations and derived object names. Fission's are kept, as its CLI selects on them."""

from fissile.model.schema.fields import Metadata

FINALIZER = "fission.io/function-cleanup"

EXECUTOR_TYPE = "executorType"
MANAGED = "managed"
PROVISIONED = "fission.io/provisioned"  # "true" on a worker that is kept as provisioned concurrency
FUNCTION_NAME, FUNCTION_NAMESPACE, FUNCTION_UID = "functionName", "functionNamespace", "functionUid"
FUNCTION_VERSION = "fission.io/function-version"
ENVIRONMENT_NAME, ENVIRONMENT_NAMESPACE, ENVIRONMENT_UID = "environmentName", "environmentNamespace", "environmentUid"

SHARED = "shared"  # the FUNCTION_UID of a worker that holds several functions
HELD_REVISIONS = "fissile.dev/revisions"  # a worker's annotation, with commas between them

TENANT = "fissile.dev/tenant"  # label of the ConfigMap that makes a namespace served
OWNER_UID = "fissile.dev/owner-uid"  # label of all that the services make for a user's resource
KEDA_FINALIZER = "finalizer.keda.sh"  # on each object that KEDA's operator looks after
QUEUE_TRIGGER_UID = "fissile.dev/queue-trigger"  # label of a KEDA consumer's objects
ROUTED_FOR = "fissile.dev/trigger"  # an Ingress's annotation: its trigger's name, which may not fit a label
IDENTITY = "restart.fissile.dev/identity"  # a pod's annotation, which changes with those of its service account
PRELOAD = "fissile.dev/preload"  # "false" on a Function keeps its libraries from being imported ahead of it
RELEASED_BY = "fissile.dev/released-by"  # label of the alias and the CanaryConfig that `versioning.canary` makes
PINNED_REVISION = "fissile.dev/pinned-revision"  # asks for a rollback: see `model.rollback`

MASTER_SECRET = "fission-internal-auth"
WEBHOOK_SECRET = "fission-webhook-certs"
AGENT_KEY_PREFIX = "fissile-key-"
ROUTERS_LEASE = "fissile-routers"  # on which each router says which aliases it has moved
INSTALL_CONFIG_MAP = ("kube-public", "fissile-install")

# The router's Services, each with its port.
PUBLIC_SERVICE = ("router", 80)  # what an Ingress points at
TLS_SERVICE = ("router-tls", 443)


def is_platform_secret(name: str) -> bool:
    """Secrets that no function may read, in whatever namespace."""
    return name in {MASTER_SECRET, WEBHOOK_SECRET} or name.startswith(AGENT_KEY_PREFIX)


def qualified(function: str, qualifier: str) -> str:
    """`FUNCTION:ALIAS` or `FUNCTION:VERSION`. No object's name has a colon."""
    return f"{function}:{qualifier}" if qualifier else function


def function_of(name: str) -> str:
    return name.partition(":")[0]


def qualifier_of(name: str) -> str:
    return name.partition(":")[2]


def role_label(role: str) -> str:
    """It is "true" on each pod that runs the role."""
    return f"role.fissile.dev/{role}"


def function_labels(function: Metadata) -> dict[str, str]:
    """Also takes what `FunctionVersion.as_function` gives. A version's workers are found as its function's."""
    version = qualifier_of(function.name)
    return {
        FUNCTION_NAME: label_value(function_of(function.name)),
        FUNCTION_NAMESPACE: function.namespace,
        FUNCTION_UID: function.owner_references[0].uid if version else function.uid,
        **({FUNCTION_VERSION: version_label(version)} if version else {}),
    }


def version_label(version: str) -> str:
    """Its end, which has the number."""
    return version[-63:].lstrip("-.")


def environment_labels(environment: Metadata) -> dict[str, str]:
    return {
        ENVIRONMENT_NAME: label_value(environment.name),
        ENVIRONMENT_NAMESPACE: environment.namespace,
        ENVIRONMENT_UID: environment.uid,
    }


def shared_log_uid(environment: str) -> str:
    """What stands for a Function's uid in the stored lines of an Environment's shared workers."""
    return f"{SHARED}-{label_value(environment)}"


def revision_stem(function: str) -> str:
    """A revision's name is this and a digest."""
    return function[:46].rstrip("-.")


def stem_of(revision: str) -> str:
    return revision.rpartition("-")[0] or revision


def label_value(name: str) -> str:
    """An object's name may be longer than a label's value."""
    return name[:63].rstrip("-.")


def pool_name(environment: Metadata, template_digest: str) -> str:
    return f"poolmgr-{_pair(environment, 37, 18)}-{template_digest[:10]}"


def deployment_name(executor: str, function: Metadata) -> str:
    return f"{executor}-{_pair(function, 35, 17)}-{function.uid[-17:]}"


def _pair(owner: Metadata, limit: int, cut: int) -> str:
    name, namespace = (qualifier_of(owner.name) or owner.name).replace(".", "-"), owner.namespace
    if len(name) + len(namespace) >= limit:
        name, namespace = name[:cut], namespace[:cut]
    return f"{name}-{namespace}"


def pin(revision: str, instead_of: str) -> str:
    """A value of PINNED_REVISION that asks for `revision`, if the spec still amounts to `instead_of`."""
    return f"{revision} instead of {instead_of}"
