"""`fissile images`."""

from fissile.cli import output
from fissile.cli.grammar import Argument, Commands, Flag
from fissile.cli.invocation import Invocation
from fissile.cli.values import choice, switch
from fissile.images import catalog, deliver, engines, tags
from fissile.model.errors import UserError

commands = Commands()

REGISTRY = Argument("registry", "The one repository for all images, such as registry.example.com/fissile", default="")
ONLY = Flag("only", f"Only these images, from {', '.join(catalog.names())}", repeat=True)


@commands.add(
    "push",
    "Build the images that a cluster needs, and push those that the registry lacks.",
    REGISTRY,
    ONLY,
    Flag("kind", "Load the images into this kind cluster instead, with no registry"),
    Flag("platform", "Build for these platforms, such as linux/amd64,linux/arm64", repeat=True),
    Flag("base", "Build on this image; NAME=IMAGE applies to one of ours", repeat=True),
    Flag("engine", "Build with this program, and not the first that is installed", choice(*engines.PROGRAMS)),
    Flag("insecure", "Allow plain HTTP or an untrusted certificate", switch),
    Flag("force/-f", "Build and push also the tags that exist, as after a change of base", switch),
    example="fissile images push registry.example.com/fissile --only platform,python",
)
def push(call: Invocation) -> None:
    if not call["registry"] and not call["kind"]:
        raise UserError("`fissile images push` needs a REGISTRY, or --kind NAME. See `fissile images push --help`.")
    repository = _repository(call)
    bases = {name: image for name, _, image in (base.rpartition("=") for base in call["base"])}
    order = deliver.Order(repository, _names(call), _items(call["platform"]), bases)
    engine = engines.find_engine(call["engine"], insecure=call["insecure"] or deliver.is_on_loopback(repository))
    if call["kind"]:
        deliver.load_into_kind(order, engine, call["kind"], output.say)
    else:
        deliver.push(order, engine, output.say, force=call["force"])
    if repository != tags.LOCAL_REPOSITORY:
        output.say(f"Point a stack at them with: pulumi config set --path images.repository {repository}")


@commands.add(
    "list/ls",
    "Show each image's reference, as this version of the source names it.",
    REGISTRY,
    ONLY,
    example="fissile images list registry.example.com/fissile",
)
def list_(call: Invocation) -> None:
    output.table(["NAME", "IMAGE"], [[name, tags.reference(_repository(call), name)] for name in _names(call)])


def _repository(call: Invocation) -> str:
    return tags.parse_repository(call["registry"] or tags.LOCAL_REPOSITORY)


def _names(call: Invocation) -> list[str]:
    return _items(call["only"]) or catalog.names()


def _items(values: list[str]) -> list[str]:
    """From a flag that is repeated, or holds a comma list."""
    return list(dict.fromkeys(item.strip() for value in values for item in value.split(",") if item.strip()))
