"""One tool that its type hints describe, one with a schema of its own, and a key for both."""

import pulumi

from fissile_pulumi import ApiKey, Function

SCHEMA = {"type": "object", "properties": {"a": {"type": "number", "maximum": 2.5, "default": None}, "b": {}}}

Function("add", code="./add.py", expose_as_mcp=True)
Function("small", code="./add.py", tool_name="add_small", tool_description="Adds little.", tool_input_schema=SCHEMA)
pulumi.export("key", ApiKey("agent", tools=True).key)
