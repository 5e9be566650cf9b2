"""The flags that make a function an MCP tool, and what a command says of the tool afterwards."""

from collections.abc import Callable

from fissile.cli.framework import output, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.client.api import view
from fissile.client.deploy import tools
from fissile.model.kinds import FUNCTION
from fissile.model.resources.tool import MCP_PATH, name_of
from fissile.model.schema.fields import Json

_HELP = {
    "tool_description": "What the tool does. Otherwise a Python handler's docstring",
    "tool_input_schema": "A file with the JSON Schema of its arguments. Otherwise from a Python handler's type hints",
    "tool_output_schema": "A file with the JSON Schema of its result. Otherwise from the handler's return type",
    "tool_name": "The tool's name. Otherwise NAMESPACE-NAME",
    "tool_alias": "The alias that the tool calls. Otherwise the function's latest code",
}
FLAGS = (
    Flag("expose-as-mcp", f"Offer it as an MCP tool at {MCP_PATH}. Any --tool flag implies this", values.switch),
    *(Flag(key.replace("_", "-"), text, values.or_empty(tools.PARSERS[key])) for key, text in _HELP.items()),
)


def settings(call: Invocation) -> Json:
    """Those that flags give, by their keys in a project file."""
    return {flag.name.replace("-", "_"): call[flag.name] for flag in FLAGS if flag.name in call}


def set_tool(call: Invocation, spec: Json) -> None:
    tools.write_function(spec, tools.of_settings(settings(call)))


def announce(call: Invocation, name: str, report: Callable[[str], None] = output.say) -> str | None:
    """Says how to connect to the function's tool, and gives the URL. None if it is no tool."""
    from fissile.client.inspect.tools import wait_for_tool
    from fissile.client.router import router_url

    function = view(FUNCTION, call.api.get(FUNCTION, call.namespace, name))
    if (config := function.spec.tool) is None:
        return None
    if call["wait"] and (warning := wait_for_tool(call.api, *function.key, call["wait-timeout"])):
        output.warn(warning)
    url = router_url(call.api) + MCP_PATH
    report(f"It is the MCP tool {name_of(function.key, config)!r} at {url}")
    report("A client sends the header `Authorization: Bearer KEY`. This prints a key for the namespace's tools:")
    report(f"  fissile apikey create --name my-agent --tools -n {call.namespace}")
    return url
