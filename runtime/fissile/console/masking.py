"""Masks the values of a function's Secrets in what it printed, sent or responded, before that goes to the page."""

import base64
from contextlib import suppress
from functools import lru_cache

from fissile.base.redaction import Redactor
from fissile.console.connection import Scope
from fissile.console.documents import Mask
from fissile.kube.errors import Forbidden
from fissile.model.kinds import ENVIRONMENT, FUNCTION, SECRET
from fissile.model.pods.inputs import pod_inputs
from fissile.model.resources.function import Function

_redactor = lru_cache(32)(Redactor)


def mask_for(scope: Scope, function: Function | None) -> Mask:
    """A viewer cannot read Secrets, and so gets what `kubectl logs` would give."""
    values: list[tuple[str, bytes]] = []
    with suppress(Forbidden):
        for name in sorted(_secrets_of(scope, function) if function else ()):
            if secret := scope.api.read(SECRET, scope.namespace, name):
                values += ((key, base64.b64decode(value)) for key, value in sorted(secret.data.items()))
    return _redactor(tuple(values))


def _secrets_of(scope: Scope, function: Function) -> set[str]:
    environments = (one for _, one in scope.all(ENVIRONMENT) if one.metadata.name == function.spec.environment.name)
    parts = [function.spec.podspec, *((one.spec.runtime.podspec, one.spec.runtime.container) for one in environments)]
    named = [
        *(FUNCTION.dependencies(function) if FUNCTION.dependencies else ()),
        *(one[:2] for one in pod_inputs(parts)),
    ]
    return {name for kind, name in named if kind == "Secret"}
