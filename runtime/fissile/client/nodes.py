"""A cluster's nodes."""

from fissile.client.api import Api
from fissile.model.schema.fields import Json

NODES = "/api/v1/nodes"


def linux_nodes(api: Api) -> list[Json]:
    """From the API server's cache, which is quick in a large cluster too."""
    query = {"labelSelector": "kubernetes.io/os=linux", "resourceVersion": "0"}
    return api.request("GET", NODES, query=query).get("items") or []
