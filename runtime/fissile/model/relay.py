"""The relay's pod names and port. RBAC grants a port-forward by the pod's name, so the names are fixed."""

NAME = "fissile-relay"
PODS = (f"{NAME}-0", f"{NAME}-1")  # a small install has only the first
PORT = 8000


def host_port(namespace: str, service: str, port: int) -> str:
    """What the relay is asked to connect to."""
    return f"{service}.{namespace}:{port}"
