"""Waits until a function that is an MCP tool is listed."""

from fissile.client.api import Api, view
from fissile.client.inspect import waiter
from fissile.client.inspect.progress import Progress
from fissile.model.kinds import FUNCTION
from fissile.model.resources.tool import TOOL_EXPOSED


def wait_for_tool(api: Api, namespace: str, name: str, timeout: float) -> str:
    """Gives what the user should be warned of, if anything. Raises UserError if it cannot be listed."""

    def poll() -> Progress:
        function = view(FUNCTION, api.get(FUNCTION, namespace, name))
        found = function.status.condition(TOOL_EXPOSED)
        if function.spec.tool is None:
            return Progress("done")
        if found is None or found.observed_generation != function.metadata.generation or found.status == "Unknown":
            return Progress("waiting", "its tool to be listed")
        if found.status == "False":
            return Progress("blocked", f"Function {name!r} has loaded, but is not listed as a tool. {found.message}")
        return Progress("done", found.message)

    return waiter.wait(poll, f"Function {name!r}", timeout)
