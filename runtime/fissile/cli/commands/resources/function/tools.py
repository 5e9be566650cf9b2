"""`fn tools`."""

import json

from fissile.cli.framework import flags, output
from fissile.cli.framework.command import Commands, Invocation
from fissile.client.api import view
from fissile.model.kinds import FUNCTION
from fissile.model.resources.function import Function
from fissile.model.resources.tool import TOOL_EXPOSED, ToolConfig, name_of
from fissile.model.schema.fields import Json

commands = Commands(flags.FUNCTION_NAMESPACE)

_SUMMARY_LENGTH = 60


@commands.add(
    "tools",
    "List the Functions that are MCP tools. `-o json` also gives their schemas.",
    flags.ALL_NAMESPACES,
    flags.OUTPUT,
)
def list_tools(call: Invocation) -> None:
    functions = (view(FUNCTION, raw) for raw in call.api.list(FUNCTION, call.listed_namespace))
    tools = [_described(one, one.spec.tool) for one in functions if one.spec.tool]
    if call["output"] in ("json", "yaml"):
        output.document(tools, call["output"])
        return
    rows = (
        (one["tool"], one["function"], one["namespace"], _summary(one["description"]), one["exposed"]) for one in tools
    )
    output.table(("TOOL", "FUNCTION", "NAMESPACE", "DESCRIPTION", "EXPOSED"), rows)


def _described(function: Function, config: ToolConfig) -> Json:
    status, exposed = function.status.tool, function.status.condition(TOOL_EXPOSED)
    return {
        "tool": name_of(function.key, config),
        "function": function.metadata.name,
        "namespace": function.metadata.namespace,
        "description": config.description,
        "exposed": "Unknown" if exposed is None else "True" if exposed.reason == TOOL_EXPOSED else exposed.reason,
        **(json.loads(status.definition) if status and status.definition else {}),
    }


def _summary(description: str) -> str:
    line = "".join(filter(str.isprintable, description.strip().partition("\n")[0]))
    return line if len(line) <= _SUMMARY_LENGTH else f"{line[: _SUMMARY_LENGTH - 3]}..."
