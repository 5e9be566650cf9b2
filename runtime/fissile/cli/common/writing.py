"""Creates and updates objects on the target, in the spec folder (`--spec`) or on stdout (`--dry`).

Validation and waiting are imported where they are used, so that a `list` does not pay for them.
"""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

from fissile.base.errors import UserError
from fissile.cli.common import edits
from fissile.cli.framework import output
from fissile.cli.framework.command import Invocation
from fissile.client.api import view
from fissile.kube.errors import ApiError
from fissile.model.kinds import FUNCTION, Kind
from fissile.model.schema.fields import Json

TRIGGER_SECONDS = 30


def offline(call: Invocation) -> bool:
    """Such a command needs no target, so it checks nothing against one."""
    return bool(call.get("spec") or call.get("dry"))


def namespace(call: Invocation) -> str:
    """A spec names a namespace only if a flag does, so that it can be applied to any."""
    return (call.given_namespace or "") if offline(call) else call.namespace


def draft(call: Invocation, kind: Kind[Any], spec: Json) -> Json:
    """A new object, named by `--name`, or at random."""
    raw = kind.manifest(namespace(call), call["name"] or str(uuid.uuid4()), spec=spec)
    edits.set_metadata(call, raw)
    return raw


def check(raw: Json) -> None:
    from fissile.client.deploy import apply

    if "apiVersion" in raw:  # an upload rule is no resource
        apply.check(apply.in_namespace(raw, raw["metadata"]["namespace"] or "default"))


def create(call: Invocation, *objects: Json) -> bool:
    """All of them or none. Tells whether they went to the target."""
    from fissile.client.deploy import apply

    if offline(call):
        from fissile.cli.specs.saving import as_documents, save_new

        for raw in objects:
            check(raw)
        if call.get("dry"):
            print(as_documents(objects), end="")
        else:
            output.say(f"Saved to {save_new(objects)}")
        return False
    try:
        apply.create_all(call.api, objects)
    except ApiError as error:
        if error.reason == "AlreadyExists":
            raise UserError(f"{error}.", "Use `update`, or another --name.") from None
        raise
    for raw in objects:
        output.say(f"{raw['kind']} {raw['metadata']['name']!r} created")
    return True


def update(call: Invocation, kind: Kind[Any], edit: Callable[[Json], None]) -> Json:
    """Updates the object that `--name` names. `edit` changes it in place."""
    versions: list[str] = []

    def edit_all(raw: Json) -> None:
        versions.append(raw["metadata"]["resourceVersion"])
        edits.set_metadata(call, raw)
        edit(raw)

    written = call.api.update(kind, call.namespace, call["name"], edit_all)
    changed = written["metadata"]["resourceVersion"] != versions[-1]
    output.say(f"{kind.name} {call['name']!r} {'updated' if changed else 'is unchanged'}")
    return written


def update_spec(call: Invocation, kind: Kind[Any], edit: Callable[[Json], None]) -> None:
    """As `update`, in the spec folder."""
    from fissile.cli.specs.saving import save_edit

    def edit_all(raw: Json) -> None:
        edits.set_metadata(call, raw)
        edit(raw)
        check(raw)

    output.say(f"Saved to {save_edit(kind, call['name'], call.given_namespace, edit_all)}")


def check_functions(call: Invocation, functions: Sequence[str]) -> bool:
    """A trigger may be made before its function, so a missing one is only a warning."""
    absent = [name for name in functions if not offline(call) and not call.api.find(FUNCTION, call.namespace, name)]
    for name in absent:
        output.warn(f"There is no Function {name!r} in namespace {call.namespace!r} yet.")
    return not absent


def wait_for_trigger(call: Invocation, kind: Kind[Any], name: str) -> None:
    from fissile.client.inspect import waiter

    if call["wait"]:
        timeout = min(call["wait-timeout"], TRIGGER_SECONDS)
        waiter.wait_until_ready(call.api, kind, call.namespace, name, timeout, output.say)


def wait_for_function(call: Invocation, name: str) -> None:
    from fissile.client.inspect import waiter

    if call["wait"]:
        revision = waiter.wait_for_function(call.api, call.namespace, name, call["wait-timeout"], output.say)
        if view(FUNCTION, call.api.get(FUNCTION, call.namespace, name)).spec.canary_policy:
            output.say(f"Function {name!r} has loaded revision {revision}, which a canary releases")
        else:
            output.say(f"Function {name!r} serves revision {revision}")


def wait_for_release(call: Invocation, name: str, *, retries: bool = False) -> None:
    """After `wait_for_function`."""
    from fissile.client import releases

    if call["wait"]:
        if retries:
            releases.retry_failed_release(call.api, call.namespace, name)
        releases.wait_for_release(call.api, call.namespace, name, call["wait-timeout"], output.say)
