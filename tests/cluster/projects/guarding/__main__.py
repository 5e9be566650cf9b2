"""A function whose route may be open or ask for a key."""

import pulumi

from fissile_pulumi import Function

pulumi.export("url", Function("secretive", code="app.py", route="/secretive", auth=pulumi.Config().get("auth")).url)
