"""A Function as an MCP tool: its definition, its claim to a name, and the condition ToolExposed.

A handler's signature is kept on its Revision, so a rollback or an alias is described as the code that runs.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import structs

from fissile.kube.errors import NotFound
from fissile.model import releases
from fissile.model.conditions import condition
from fissile.model.kinds import FUNCTION, FUNCTION_VERSION, REVISION
from fissile.model.resources.alias import FunctionAlias
from fissile.model.resources.function import Function, FunctionSpec
from fissile.model.resources.revision import Revision
from fissile.model.resources.tool import (
    MAX_DESCRIPTION_LENGTH,
    SIGNATURE_ANNOTATION,
    TOOL_EXPOSED,
    Definition,
    ToolConfig,
    ToolStatus,
    name_of,
)
from fissile.model.schema.fields import Condition, Key
from fissile.services.context import Context
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.rollout import Rollout, TrialResult
from fissile.store.base import find

_UNDESCRIBED = "The tool has no description. Give it one with --tool-description, or in a Python handler's docstring."


class Exposure(NamedTuple):
    status: ToolStatus | None = None
    conditions: tuple[Condition, ...] = ()


class Code(NamedTuple):
    """The Revision that the tool's calls run."""

    signature: str
    spec: FunctionSpec
    is_aliased: bool  # whether `tool.alias` leads to it


def decide(function: Function, code: Code | None, contenders: Iterable[Function], now: str) -> Exposure:
    """`code` is None until some has loaded. `contenders` are the namespace's functions that claim the same name."""
    if (config := function.spec.tool) is None:
        return Exposure()
    name, before = name_of(function.key, config), function.status.tool
    status = ToolStatus(name=name, claimed_at=before.claimed_at if before and before.name == name else now)

    def unlisted(holds: bool | None, reason: str, message: str) -> Exposure:
        return Exposure(status, (condition(TOOL_EXPOSED, holds, reason, message),))

    claims = (one.status.tool.rank(one.key) for one in contenders if one.status.tool and one.key != function.key)
    if (first := min(claims, default=None)) and first < status.rank(function.key):
        message = f"Function {first[1][1]!r} has the tool name {name!r}. Choose another with --tool-name."
        return unlisted(False, "ToolNameConflict", message)
    if code is None:
        return unlisted(None, "NotLoaded", "It is listed once its code has loaded.")
    definition, problem, is_described = _definition(msgspec.json.encode(config), code.signature)
    if problem:
        return unlisted(False, "InvalidSchema", problem)
    reason, message = TOOL_EXPOSED, "" if is_described else _UNDESCRIBED
    if config.alias and not code.is_aliased:
        reason, message = "ToolAliasFallback", f"The alias {config.alias!r} leads nowhere, so the latest code serves."
    seconds = 0 if code.spec.streaming else code.spec.call_seconds
    alias = config.alias if code.is_aliased else ""
    listed = structs.replace(status, definition=definition, alias=alias, response_seconds=seconds)
    return Exposure(listed, (condition(TOOL_EXPOSED, True, reason, message),))


@lru_cache(256)
def _definition(encoded_config: bytes, signature: str) -> tuple[str, str, bool]:
    """Its JSON, what is wrong with it, and whether it has a description. What is given outranks the signature."""
    from fissile.model.toolschemas import problem_of

    given, inferred = msgspec.json.decode(encoded_config, type=ToolConfig), _parsed(signature)
    definition = Definition(
        description=given.description or inferred.description[:MAX_DESCRIPTION_LENGTH],
        input_schema=given.input_schema or inferred.input_schema or {"type": "object"},
        output_schema=given.output_schema or inferred.output_schema,
    )
    for field, schema, is_given in (
        ("inputSchema", definition.input_schema, bool(given.input_schema)),
        ("outputSchema", definition.output_schema, bool(given.output_schema)),
    ):
        if schema and (problem := problem_of(schema, is_inferred=not is_given)):
            return "", f"{f'spec.tool.{field}' if is_given else f'The {field} of its type hints'} {problem}.", False
    return msgspec.json.encode(definition).decode(), "", bool(definition.description)


def _parsed(signature: str) -> Definition:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(signature, type=Definition)
    return Definition()


def without_secrets(signature: str, plan: RevisionPlan) -> str:
    """A parameter's default may be read from a Secret or a variable, which a tool's callers must not see."""
    from fissile.model.toolschemas import without_defaults

    def is_private(value: object) -> bool:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return plan.inputs.masked(text) != text or value in plan.inputs.variables.values()

    definition = _parsed(signature)
    with suppress(RecursionError):
        without_defaults([definition.input_schema, definition.output_schema], is_private)
        described = structs.replace(definition, description=plan.inputs.masked(definition.description))
        return msgspec.json.encode(described).decode()
    return "{}"


class Tools:
    def __init__(
        self, context: Context, aliases_of: Callable[[Key], Iterable[FunctionAlias]], enqueue: Callable[[Key], None]
    ) -> None:
        """`enqueue` is given each function whose contender for a name has come or gone."""
        self._store, self._revisions, self._enqueue = context.store, context.informer(REVISION), enqueue
        self._versions, self._aliases_of = context.informer(FUNCTION_VERSION), aliases_of
        self._claimants = context.informer(FUNCTION).index(_claims)  # by namespace and name
        context.informer(FUNCTION).subscribe(self._on_function)

    async def reconcile(
        self,
        function: Function,
        rollout: Rollout,
        results: Mapping[str, TrialResult],
        plans: Iterable[RevisionPlan | None],
    ) -> Exposure:
        """`plans` are those that `results` may be of."""
        if (config := function.spec.tool) is None:
            return Exposure()
        namespace, fresh = function.metadata.namespace, {}
        for plan in filter(None, plans):
            if (result := results.get(plan.revision)) and result.signature:
                fresh[plan.revision] = signature = without_secrets(result.signature, plan)
                await self._keep(namespace, plan.revision, signature)
        aliased = self._revision_of(function, config.alias)
        name = aliased or self._revision_of(function, function.status.serving_alias)
        name = name or (rollout.serving if rollout.serving == rollout.loaded else "")
        code = None
        if name and (revision := await self._revision(namespace, name)):
            signature = fresh.get(name) or revision.metadata.annotations.get(SIGNATURE_ANNOTATION, "")
            code = Code(signature, revision.spec.function, bool(aliased))
        contenders = self._claimants((namespace, name_of(function.key, config)))
        return decide(function, code, contenders, datetime.now(UTC).isoformat(timespec="microseconds"))

    def _revision_of(self, function: Function, name: str) -> str:
        """That of the alias's primary version. Empty if there is no such alias, or it leads nowhere."""
        alias = releases.aliases_of(self._aliases_of(function.key)).get(name)
        version = alias and self._versions.get(function.key[0], alias.status.resolved_version)
        return version.revision if version else ""

    async def _revision(self, namespace: str, name: str) -> Revision | None:
        return self._revisions.get(namespace, name) or await find(self._store, REVISION, namespace, name)

    async def _keep(self, namespace: str, name: str, signature: str) -> None:
        revision = await self._revision(namespace, name)
        if revision and signature != revision.metadata.annotations.get(SIGNATURE_ANNOTATION, "{}"):
            with suppress(NotFound):
                change = {"metadata": {"annotations": {SIGNATURE_ANNOTATION: signature}}}
                await self._store.patch(REVISION, namespace, name, change)

    def _on_function(self, old: Function | None, new: Function | None) -> None:
        for claim in {*_claims(old)} ^ {*_claims(new)}:
            for contender in self._claimants(claim):
                self._enqueue(contender.key)


def _claims(function: Function | None) -> list[Key]:
    """A claim counts once it is in the status, and for as long as the spec asks for it."""
    if not (function and (config := function.spec.tool) and (status := function.status.tool)):
        return []
    is_held = status.name == name_of(function.key, config) and not function.metadata.deletion_timestamp
    return [(function.metadata.namespace, status.name)] if is_held else []
