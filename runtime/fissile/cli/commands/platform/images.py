"""`fissile images`."""

import queue
import threading

from fissile.base.errors import UserError
from fissile.cli.framework import output
from fissile.cli.framework.command import Argument, Commands, Flag, Invocation
from fissile.cli.framework.values import choice, switch
from fissile.images import catalog, deliver, engines, lock, platforms, tags

commands = Commands()

NODES_SECONDS = 5

REGISTRY = Argument("registry", "The one repository for all images, such as registry.example.com/fissile", default="")
ONLY = Flag(
    "only",
    f"Only these images, from {', '.join(catalog.names())}, or such as python-3.12 and python-3.12-builder",
    repeat=True,
)


@commands.add(
    "push",
    "Build the images that a cluster needs, and push those that the registry lacks.",
    REGISTRY,
    ONLY,
    Flag("kind", "Load the images into this kind cluster instead, with no registry"),
    Flag("platform", "Build for these, such as linux/amd64,linux/arm64, and not for the cluster's nodes", repeat=True),
    Flag("base", "Build on this image from now on; NAME=IMAGE applies to one of ours", repeat=True),
    Flag("engine", "Build with this program, and not the first that is installed", choice(*engines.PROGRAMS)),
    Flag("insecure", "Allow plain HTTP or an untrusted certificate", switch),
    Flag("force/-f", "Build and push also the tags that exist", switch),
    example="fissile images push registry.example.com/fissile --only platform,python,python-builder",
)
def push(call: Invocation) -> None:
    if not call["registry"] and not call["kind"]:
        raise UserError("`fissile images push` needs a REGISTRY, or --kind NAME.", "See `fissile images push --help`.")
    repository = _repository(call)
    bases = {name: image for name, _, image in (base.rpartition("=") for base in call["base"])}
    request = deliver.ImageRequest(repository, _names(call), _items(call["platform"]), bases)
    engine = engines.find_engine(call["engine"], insecure=call["insecure"] or deliver.is_on_loopback(repository))
    delivery = deliver.Delivery(request, engine, output.say, output.warn)
    if call["kind"]:
        delivery.load_into_kind(call["kind"], _node_platforms(deliver.kubeconfig_of_kind(call["kind"]), None))
    else:
        delivery.push(_node_platforms(None, call["kube-context"]), force=call["force"])
    if delivery.changed_lock:
        output.say(f"Wrote {lock.path()}. Commit it; `pulumi up` takes the tags from it.")
    if repository != tags.LOCAL_REPOSITORY:
        output.say(f"Point a stack at them with: pulumi config set --path images.repository {repository}")


@commands.add(
    "list/ls",
    "Show each image's reference, as this source and the lock file name it.",
    REGISTRY,
    ONLY,
    example="fissile images list registry.example.com/fissile",
)
def list_(call: Invocation) -> None:
    output.table(["NAME", "IMAGE"], [[name, tags.reference(_repository(call), name)] for name in _names(call)])


def _node_platforms(config: str | None, context: str | None) -> list[str]:
    """Empty where no cluster responds in time, as images are also pushed before there is one."""
    from fissile.client.api import Api
    from fissile.client.pods import linux_nodes
    from fissile.client.target import cluster_target
    from fissile.kube.kubeconfig import default_paths

    results: queue.SimpleQueue[tuple[list[str], str]] = queue.SimpleQueue()

    def ask() -> None:
        try:
            # Never the cluster that this process runs in, which would be a CI runner's.
            with Api(cluster_target(config or default_paths(), context)) as api:
                results.put((platforms.of_nodes(linux_nodes(api)), api.target.description))
        except UserError as error:
            results.put(([], error.message))

    # A thread, as a credential plugin can hang as well as a connection.
    threading.Thread(target=ask, daemon=True).start()
    try:
        found, detail = results.get(timeout=NODES_SECONDS)
    except queue.Empty:
        found, detail = [], f"No response in {NODES_SECONDS} s"
    output.say(f"The nodes of {detail} are {', '.join(found)}" if found else f"Found no nodes to build for: {detail}")
    return found


def _repository(call: Invocation) -> str:
    return tags.parse_repository(call["registry"] or tags.LOCAL_REPOSITORY)


def _names(call: Invocation) -> list[str]:
    return _items(call["only"]) or tags.names_in(_repository(call))


def _items(values: list[str]) -> list[str]:
    """From a flag that is repeated, or holds a comma list."""
    return list(dict.fromkeys(item.strip() for value in values for item in value.split(",") if item.strip()))
