"""Deploys the projects in the stack's settings, each with nothing but a route."""

import pulumi

from fissile_pulumi import Function

for name, code in pulumi.Config().require_object("projects").items():
    pulumi.export(name, Function(name, code=code, route=True).url)
