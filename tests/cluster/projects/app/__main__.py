"""An application as a team would write it. It knows nothing of the platform's stack."""

import pulumi

from fissile_pulumi import Function, HttpTrigger
from fissile_pulumi.objects import KubernetesObject

config = pulumi.Config()
database = KubernetesObject("database", {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "database"}})

greet = Function(
    "greet",
    code="./greet",
    route="/greet",
    variables={
        "PLAIN": "costs $(HOME) & more",
        "RETRIES": 3,
        "DATABASE": database.metadata["uid"],
        "PASSWORD": config.require_secret("password"),
    },
)
other = Function("other", code="./greet/helper.py")

pulumi.export("url", greet.url)
pulumi.export("database", database.metadata["uid"])
pulumi.export("split", HttpTrigger("split", function={greet: 0, other: 100}, prefix="/split").url)
