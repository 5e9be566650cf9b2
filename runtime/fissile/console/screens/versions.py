"""A function's Revisions, versions, aliases and canaries, and moving between them."""

from fissile.client import releases, rollbacks
from fissile.client.inspect import changes, health
from fissile.client.inspect.ownership import Owner, owner_of
from fissile.console.connection import Scope
from fissile.console.documents import Document, Named, Nothing, Readiness, readiness_of, seconds_of
from fissile.model.kinds import CANARY, FUNCTION_ALIAS, FUNCTION_VERSION
from fissile.model.releases import rollback_target, versions_of
from fissile.model.resources.canary import CanaryConfig


class Revision(Document):
    name: str
    created: float | None
    is_serving: bool
    versions: list[str]
    changes: list[str]  # since the one before


class Version(Document):
    name: str
    published: float | None
    description: str
    changes: list[str]


class Alias(Document):
    name: str
    owner: Owner
    shares: dict[str, int]
    previous: str  # where a rollback would take it
    is_default: bool  # it takes the calls that name no alias
    readiness: Readiness


class Canary(Document):
    name: str
    old: str
    new: str
    status: str
    weight: int
    message: str


class Versions(Document):
    """The newest first."""

    revisions: list[Revision]
    versions: list[Version]
    aliases: list[Alias]
    canaries: list[Canary]
    is_rolled_back: bool


class Rollback(Named):
    to: str | None  # None ends one


class Move(Named):
    alias: str
    version: str


def read(scope: Scope, query: Named) -> Versions:
    scope.prefetch(FUNCTION_VERSION, FUNCTION_ALIAS, CANARY)
    function = scope.function(query.name).view
    versions = versions_of(function, (one for _, one in scope.all(FUNCTION_VERSION)))
    history = rollbacks.history(scope.api, function)
    specs, published = {one.metadata.name: one.spec for one in history}, list(versions.values())

    def changed(old: str, new: str) -> list[str]:
        return changes.between(specs.get(old), specs[new]) if new in specs else []

    revisions = [
        Revision(
            name=name,
            created=seconds_of(revision.metadata.creation_timestamp),
            is_serving=name == rollbacks.served(function),
            versions=[one.metadata.name for one in published if one.revision == name],
            changes=changed(before, name),
        )
        for before, name, revision in zip(["", *specs], specs, history, strict=False)
    ]
    return Versions(
        revisions=revisions[::-1],
        versions=[
            Version(
                name=one.metadata.name,
                published=seconds_of(one.metadata.creation_timestamp),
                description=one.description,
                changes=changed(before, one.revision),
            )
            for before, one in zip(["", *(one.revision for one in published)], published, strict=False)
        ][::-1],
        aliases=[
            Alias(
                name=alias.alias,
                owner=owner_of(raw),
                shares=alias.shares,
                previous=rollback_target(alias),
                is_default=alias.alias == function.status.serving_alias,
                readiness=readiness_of(alias.status),
            )
            for raw, alias in scope.all(FUNCTION_ALIAS)
            if alias.function == function.key
        ],
        canaries=[
            _canary(one)
            for _, one in scope.all(CANARY)
            if {one.spec.old_function, one.spec.new_function} & {query.name, *versions}
        ],
        is_rolled_back=bool(function.status.rollback.to),
    )


def roll_back(scope: Scope, asked: Rollback) -> Nothing:
    function = scope.function(asked.name).view
    rollbacks.request(
        scope.api, function, None if asked.to is None else rollbacks.choose(scope.api, function, asked.to)
    )
    return Nothing()


def move_alias(scope: Scope, move: Move) -> Nothing:
    alias = releases.get_alias(scope.api, scope.namespace, move.alias, move.name)
    rollbacks.move_alias(scope.api, scope.function(move.name).view, alias, move.version)
    return Nothing()


def _canary(canary: CanaryConfig) -> Canary:
    step, seen = canary.status.step, canary.status.condition("Progressing") or canary.status.condition("Ready")
    return Canary(
        name=canary.metadata.name,
        old=canary.spec.old_function,
        new=canary.spec.new_function,
        status=canary.status.status or "pending",
        weight=step.weight,
        message=health.first_line(seen) if seen else "",
    )
