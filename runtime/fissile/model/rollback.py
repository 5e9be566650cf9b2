"""Function rollbacks: the request, the Revision that serves meanwhile, and what ends one.

A client asks in an annotation, and the executor keeps the state in the status. So a client that replaces the
annotations, as `kubectl replace` does, ends nothing.
"""

from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from fissile.model import builds, names
from fissile.model.resources.environment import Environment
from fissile.model.resources.function import Function, FunctionSpec, Rollback
from fissile.model.resources.package import Archive, Package
from fissile.model.resources.revision import RevisionSpec, digest

_CANCEL = "nothing"
_ABSENT: Any = object()
# Each of their entries stands alone, so one can be set where there were none.
_COLLECTIONS = ("resources", "requests", "limits")


class Request(NamedTuple):
    """The value of PINNED_REVISION. A bare pin, from `names.pin`, has only the first two parts."""

    revision: str
    instead_of: str
    source: str = ""
    deployment: str = ""

    @classmethod
    def parse(cls, text: str) -> "Request":
        revision, _, rest = text.partition(" instead of ")
        return cls(revision, *rest.split(" ")[:3])


def request(function: Function, package: Package | None, revision: str | None) -> str:
    """Asks for `revision`, or with None for the end of a rollback. The version tells it from an earlier request."""
    pin = names.pin(revision or _CANCEL, function.status.latest_revision)
    return " ".join((pin, *_code(function, package), function.metadata.resource_version))


def pending_request(function: Function) -> str:
    text = function.metadata.annotations.get(names.PINNED_REVISION, "")
    return "" if text == function.status.rollback.request else text


def state(function: Function, environment: Environment | None, package: Package | None) -> Rollback:
    """The rollback status after any new request and new code. It has no `to` if there is no rollback."""
    found = function.status.rollback
    if text := pending_request(function):
        asked = Request.parse(text)
        # A bare pin does not say which code it is about, so it counts only while nothing has changed.
        if asked.revision == _CANCEL or not (asked.source or asked.instead_of == function.status.latest_revision):
            return Rollback(request=text)
        source, deployment = (asked.source, asked.deployment) if asked.source else _code(function, package)
        found = Rollback(
            request=text,
            to=asked.revision,
            revision=asked.revision,
            instead_of=asked.instead_of,
            source=source,
            deployment=deployment,
        )
    if found.to and _has_new_code(found, function, environment, package):
        return Rollback(request=found.request)
    return found


def with_edits(served: RevisionSpec, before: RevisionSpec, after: RevisionSpec) -> RevisionSpec:
    """`served` with the settings that were edited between `before` and `after`. Its code stays."""
    function = _merged_view(served.function, before.function, after.function)
    if served.function.executor == "container":
        strategy = structs.replace(function.strategy, executor_type="container")
        invoke_strategy = structs.replace(function.invoke_strategy, execution_strategy=strategy)
        return structs.replace(served, function=structs.replace(function, invoke_strategy=invoke_strategy))
    edited = structs.replace(served, function=function)
    if function.environment.name != after.function.environment.name or after.environment is None:
        return edited
    if served.function.environment.name == before.function.environment.name == function.environment.name:
        return structs.replace(
            edited,
            environment=_merged_view(served.environment, before.environment, after.environment),
            service_account=_merged(served.service_account, before.service_account, after.service_account),
        )
    return structs.replace(edited, environment=after.environment, service_account=after.service_account)


def after_edits(found: Rollback, served: RevisionSpec, instead_of: str) -> Rollback:
    """The state once the edits up to `instead_of` are in `served`."""
    calls = structs.replace(served.function, secrets=[], configmaps=[], env=[], env_from=[], resources={}, podspec={})
    return structs.replace(found, revision=served.name, instead_of=instead_of, calls=msgspec.to_builtins(calls))


def notice(function: Function) -> str:
    """Tells a user that the function is rolled back. Empty if it is not."""
    name, to = function.metadata.name, function.status.rollback.to
    return to and (
        f"Function {name!r} is rolled back to the code of revision {to}. "
        f"New code ends that, or `fissile fn rollback --name {name} --cancel`."
    )


def differences(served: FunctionSpec, spec: FunctionSpec) -> list[str]:
    """The fields of the spec that differ in a Revision, which has no Package and only what changes a worker."""
    package = structs.replace(spec.package, ref=served.package.ref)
    spec = structs.replace(spec.for_workers(), package=package)
    return [one.encode_name for one in structs.fields(spec) if getattr(served, one.name) != getattr(spec, one.name)]


def _code(function: Function, package: Package | None) -> tuple[str, str]:
    """Digests of the source and of what is deployed."""
    if function.spec.executor == "container":
        return _content(Archive()), digest([one.get("image") for one in function.spec.podspec.get("containers", [])])
    source, deployment = (package.spec.source, package.spec.deployment) if package else (Archive(), Archive())
    return _content(source), _content(deployment)


def _content(archive: Archive) -> str:
    """The same bytes may be uploaded again, to another address."""
    return digest(archive.literal or archive.checksum.sum or archive.url)


def _has_new_code(
    found: Rollback, function: Function, environment: Environment | None, package: Package | None
) -> bool:
    source, deployment = _code(function, package)
    if function.spec.executor == "container" or (package and builds.build_state(package, environment) == "none"):
        return deployment != found.deployment
    # Another build of the same source may give other bytes, but it is the same code.
    return bool(package and not package.spec.source.empty and source != found.source)


def _merged_view(served: Any, before: Any, after: Any) -> Any:
    return msgspec.convert(_merged(*map(msgspec.to_builtins, (served, before, after))), type(after))


def _merged(served: Any, before: Any, after: Any, key: str = "") -> Any:
    """A three-way merge, in which the edit wins."""
    if before == after:
        return served
    present = [one for one in (served, before, after) if one is not _ABSENT]
    if all(isinstance(one, dict) for one in present) and (key in _COLLECTIONS or len(present) == 3):
        fields = _side_by_side(*({} if one is _ABSENT else one for one in (served, before, after)))
        merged = {name: _merged(ours, old, new, name) for name, (ours, old, new) in fields.items()}
        return {name: value for name, value in merged.items() if value is not _ABSENT}
    if all(map(_is_named_list, present)):
        lists: list[list[Any]] = [[] if one is _ABSENT else one for one in (served, before, after)]
        named = _side_by_side(*({item["name"]: item for item in one} for one in lists))
        items = (_merged_item(ours, old, new, key) for ours, old, new in named.values())
        return [item for item in items if item is not _ABSENT]
    return after


def _side_by_side(*versions: dict[str, Any]) -> dict[str, list[Any]]:
    return {name: [one.get(name, _ABSENT) for one in versions] for version in versions for name in version}


def _merged_item(served: Any, before: Any, after: Any, key: str) -> Any:
    """A container's image must stay when its other fields are edited. A variable or a volume is one setting."""
    if key == "containers":
        return _merged(served, before, after)
    return served if before == after else after


def _is_named_list(value: Any) -> bool:
    named = isinstance(value, list) and all(isinstance(one, dict) and isinstance(one.get("name"), str) for one in value)
    return named and len({one["name"] for one in value}) == len(value)
