"""A function behind an alias, and one that canaries release. Each has a secret value that changes with its code."""

import pulumi

from fissile_pulumi import Alias, Function, HttpTrigger, TimeTrigger

config = pulumi.Config()
variables = {"EDITION": pulumi.Output.secret(config.require("edition"))}

pinned = Function("pinned", code="app.py", variables=variables)
prod = Alias("prod", function=pinned, version=config.get("pin"))
HttpTrigger("pinned", function=prod, route="/pinned")
TimeTrigger("pinned", function=prod, cron="@yearly")

canary = {"canary_step": 50, "canary_interval": "1s", "canary_min_calls": 5}
Function("gradual", code="app.py", route="/gradual", variables=variables, **canary)
pulumi.export("version", prod.version)
