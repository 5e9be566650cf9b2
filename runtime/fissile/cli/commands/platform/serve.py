"""`fissile serve`."""

from fissile.base.signals import exit_on_sigterm
from fissile.cli.framework.command import Argument, Commands, Invocation

commands = Commands()


@commands.add(
    "",
    "Run some of the platform's services in one process, against a Kubernetes cluster.",
    Argument("role", "A service, such as router or executor", repeat=True),
    example="fissile serve router executor",
)
def serve(call: Invocation) -> None:
    exit_on_sigterm()
    from fissile.node.cluster import serve as serve_roles

    serve_roles(call["role"], call["kube-context"])
