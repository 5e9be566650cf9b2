"""A team's application with too much code to inline. The test writes the folder."""

import pulumi

from fissile_pulumi import Function

pulumi.export("url", Function("heavy", code="./heavy", build=True, route=f"/{pulumi.get_stack()}").url)
