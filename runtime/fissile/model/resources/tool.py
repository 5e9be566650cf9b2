"""A Function's settings as an MCP tool, what its status says of the tool, and who has a name that several want."""

import hashlib
from typing import Annotated

from msgspec import Meta

from fissile.model.schema.fields import Json, Key, OptionalLabel, Value

TOOL_EXPOSED = "ToolExposed"  # a condition
# On a Revision: the JSON of the Definition that its handler's type hints and docstring gave as it loaded.
SIGNATURE_ANNOTATION = "fissile.dev/signature"
MCP_PATH = "/mcp"
NAMESPACES_CLAIM = "allowed_namespaces"  # of a token: `*`, a name or a list
TOOLS_AUDIENCE = "fissile-mcp"  # of the login's tokens that are for tools, which open no route
MAX_TOKEN_SECONDS = 366 * 86400
MAX_NAME_LENGTH = 64
MAX_DESCRIPTION_LENGTH = 8192
NAME_PATTERN = r"^[-_a-zA-Z0-9]*\Z"
NAME_ADVICE = f"use up to {MAX_NAME_LENGTH} letters, digits, '_' and '-'"


class ToolConfig(Value, frozen=True, kw_only=True):
    # What it does, for a model to read. Unset, a Python handler's docstring.
    description: Annotated[str, Meta(max_length=MAX_DESCRIPTION_LENGTH)] = ""
    input_schema: Json = {}  # The JSON Schema of its arguments. Unset, it follows from a Python handler's type hints.
    output_schema: Json = {}  # The JSON Schema of its result. Unset, it follows from the handler's return type.
    # The name that clients call. Unset, NAMESPACE-NAME.
    tool_name: Annotated[str, Meta(pattern=NAME_PATTERN, max_length=MAX_NAME_LENGTH, extra={"advice": NAME_ADVICE})] = (
        ""
    )
    alias: OptionalLabel = ""  # Describe and call this alias of the function.


class Definition(Value, frozen=True, kw_only=True):
    """What clients are told of a tool, besides its name."""

    description: str = ""
    input_schema: Json = {}
    output_schema: Json = {}


class ToolStatus(Value, frozen=True, kw_only=True):
    name: str = ""  # The name that it asks for.
    claimed_at: str = ""  # Since when. The earliest claim to a name holds.
    alias: str = ""  # The alias that calls go to.
    response_seconds: int = 0  # How long a response may last once it has begun. 0 leaves that to `streaming`.
    # The description and the schemas, as JSON text, which keeps nulls and the order of keys. Empty if it is not listed.
    definition: str = ""

    def rank(self, function: Key) -> tuple[str, Key]:
        """The lowest has the name."""
        return self.claimed_at, function


def name_of(function: Key, config: ToolConfig) -> str:
    if config.tool_name:
        return config.tool_name
    name = "-".join(function).replace(".", "_")
    if len(name) <= MAX_NAME_LENGTH:
        return name
    return f"{name[: MAX_NAME_LENGTH - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
