"""A function that someone then edits in the console."""

from fissile_pulumi import Function

Function("owned", code="./hello.py", timeout=20)
