"""Masks the values of a function's Secrets in what it printed, sent or responded, before that goes to the page."""

import base64
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from fissile.base.redaction import Redactor
from fissile.client import rollbacks
from fissile.console.connection import Scope
from fissile.console.documents import Mask
from fissile.kube.errors import Forbidden
from fissile.model.kinds import ENVIRONMENT, SECRET
from fissile.model.pods.inputs import pod_inputs
from fissile.model.resources.environment import EnvironmentSpec
from fissile.model.resources.function import Function, FunctionSpec, dependencies_of

EARLIER_SECONDS = 600

_Values = list[tuple[str, bytes]]
_redactor = lru_cache(32)(Redactor)


def mask_for(scope: Scope, function: Function | None) -> Mask:
    """With the Secrets of its earlier Revisions, as those wrote its older lines, and a version may still run one.

    A viewer cannot read Secrets, and so gets what `kubectl logs` would give.
    """
    if function is None:
        return str
    named = (one for _, one in scope.all(ENVIRONMENT) if one.metadata.name == function.spec.environment.name)
    environment = next(named, None)
    present = _secrets_of(function.spec, environment.spec if environment else None)
    values = _values(scope, present)

    def earlier() -> _Values:
        revisions = (one.spec for one in rollbacks.history(scope.api, function))
        return _values(
            scope, {name for one in revisions for name in _secrets_of(one.function, one.environment)} - present
        )

    generations = function.metadata.generation, environment.metadata.generation if environment else 1
    if generations != (1, 1):
        values += scope.remember(("secrets", function.metadata.uid, generations), EARLIER_SECONDS, earlier)
    return _redactor(tuple(values))


def _secrets_of(spec: FunctionSpec, environment: EnvironmentSpec | None) -> set[str]:
    parts = [spec.podspec, *((environment.runtime.podspec, environment.runtime.container) if environment else ())]
    named = [*dependencies_of(spec), *(one[:2] for one in pod_inputs(parts))]
    return {name for kind, name in named if kind == "Secret"}


def _values(scope: Scope, secrets: Iterable[str]) -> _Values:
    values: _Values = []
    for name in sorted(secrets):
        with suppress(Forbidden):
            if secret := scope.api.read(SECRET, scope.namespace, name):
                values += ((key, base64.b64decode(value)) for key, value in sorted(secret.data.items()))
    return values
