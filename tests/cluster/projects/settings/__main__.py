"""A function whose settings are all in its project file."""

import pulumi

from fissile_pulumi import Function

pulumi.export("url", Function("quotes", code="./quotes").url)
