"""A function with dependencies. The test writes its folder."""

from fissile_pulumi import Function

Function("tables", code="./tables", route="/tables")
