"""The table of command groups. `fissile --help` reads this table alone, so that it loads no group."""

# By folder in `commands/`: each group's names (its module, then its aliases), and what the group is for.
GROUPS = {
    "develop": {
        "init": "Write a project file from what is in a folder",
        "deploy": "Deploy a file or folder, and print its URL",
        "undeploy": "Remove what `deploy` made",
        "dev": "Deploy on every save, and follow the logs",
        "console": "Open a web page that shows what runs, what failed and why",
        "logs": "Show or follow a function's log",
        "top": "Watch each function's calls, errors, latency and workers",
        "invocation/invocations": "Async calls, timer runs and failed calls",
        "exec": "Run a script whose SDK calls the target",
    },
    "resources": {
        "function/fn": "Create, call, inspect, publish and roll back functions",
        "alias": "Names such as prod, which move between a function's versions",
        "environment/env": "Language runtimes and their warm pools",
        "package/pkg": "Code, and its builds",
        "archive/ar": "Stored code that is too large for a Package",
        "spec/specs": "Keep an application as YAML files, and apply them",
        "secret": "Secrets that functions read",
        "configmap": "Settings that functions read",
    },
    "triggers": {
        "httptrigger/ht/route": "Call a function on an HTTP request",
        "apikey": "API keys for guarded routes and MCP tools",
        "mqtrigger/mqt": "Call a function for each message on a queue",
        "timetrigger/tt/timer": "Call a function on a schedule",
        "watch/w": "Call a function when Kubernetes objects change",
        "canary/canary-config": "Move calls to a new function or version in steps",
    },
    "platform": {
        "start": "Run the whole platform on this machine",
        "systemd": "Print the units that run a node as a service",
        "target": "Show or choose the node or cluster that commands work on",
        "backup": "Save a node's resources, archives and invocations to a file",
        "restore": "Fill a node's home from a backup",
        "check": "Check that the platform is healthy",
        "support": "Gather what a bug report needs",
        "token": "Log in to a router that asks for it",
        "version": "Show the client's and the platform's versions",
        "completion": "Print a script for shell completion",
        "serve": "Run some of the platform's services, as its pods do",
        "images": "Build the images that a cluster needs, and push them",
    },
}
HEADINGS = {"develop": "Develop", "resources": "Resources", "triggers": "Triggers", "platform": "Run the platform"}


def overview() -> str:
    lines = ["Fissile runs functions, on Kubernetes or on this machine.", "", "Usage: fissile COMMAND [FLAGS]"]
    for folder, groups in GROUPS.items():
        lines += ["", f"{HEADINGS[folder]}:"]
        lines += [f"  {names.replace('/', ', '):<28}{summary}" for names, summary in groups.items()]
    return "\n".join([*lines, "", "`fissile COMMAND --help` shows a command's flags and examples."])


def modules() -> dict[str, str]:
    """Every name and alias, with its module."""
    return {name: names.split("/")[0] for groups in GROUPS.values() for names in groups for name in names.split("/")}


def import_path(module: str) -> str:
    folder = next(folder for folder, groups in GROUPS.items() for names in groups if names.split("/")[0] == module)
    return f"fissile.cli.commands.{folder}.{module}"
