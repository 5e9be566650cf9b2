"""The Python that a Lambda template's runtime names. Unlike a project's own declaration, another one may stand in."""

from fissile.client.deploy.interpreters import Choice, Releases, declared
from fissile.client.deploy.projects import Project
from fissile.model.builtins import VARIANTS


def wanted(project: Project) -> str:
    """Such as `3.12`. Empty where something else chooses."""
    runtime = project.template.runtime
    is_open = project.environment == "python" and runtime.startswith("python") and not declared(project.path)
    return runtime.removeprefix("python") if is_open else ""


def choose(version: str, releases: Releases) -> Choice:
    default = releases.get("python", "")
    if f"{default}.".startswith(f"{version}."):
        return Choice("python", default)
    for name, builtin in VARIANTS.items():
        if builtin == f"python-{version}" and builtin in releases:
            return Choice(name, releases[builtin], (f"Using Python {version}, the template's runtime",))
    note = f"The template's runtime, Python {version}, is not at hand, so this runs on {default or 'the default'}."
    return Choice("python", default, (f"{note} A .python-version file insists on a version.",))
