"""What every screen needs: the target, what the user may do, and the namespaces to choose from."""

from contextlib import suppress
from typing import Any

from fissile.client.router import find_install
from fissile.console.connection import Scope
from fissile.console.documents import Document, Names, Nothing
from fissile.kube.errors import Forbidden
from fissile.model.invoking import INSTALL_KEY_SECRET, NAMESPACE_KEY_SECRET
from fissile.model.kinds import API_KEY, FUNCTION, FUNCTION_ALIAS, SECRET, Kind

RIGHTS_SECONDS = 30
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Rights(Document):
    """They only tell the page what to offer. The target decides."""

    edit: bool = True
    move_aliases: bool = True
    manage_keys: bool = True
    call: bool = True  # also to retry and cancel


class Session(Document):
    target: str
    context: str  # a cluster's, for the commands that the page shows
    rights: Rights


def read(scope: Scope, _: Nothing) -> Session:
    target = scope.api.target
    install = find_install(scope.api)  # which also finds out whether the target still answers
    rights = Rights()
    if target.is_cluster:
        rights = scope.remember("rights", RIGHTS_SECONDS, lambda: _rights(scope, install.namespace))
    return Session(target=target.description, context=target.context, rights=rights)


def namespaces(scope: Scope, _: Nothing) -> Names:
    """Those with functions, for a user who may look in all."""
    found = {scope.namespace, scope.api.target.namespace}
    with suppress(Forbidden):
        found.update(raw["metadata"]["namespace"] for raw in scope.api.list(FUNCTION, None))
    return Names(names=sorted(found))


def _rights(scope: Scope, install: str) -> Rights:
    def may(verb: str, kind: Kind[Any], name: str = "", namespace: str = scope.namespace) -> bool:
        asked = {"namespace": namespace, "verb": verb, "group": kind.group, "resource": kind.plural, "name": name}
        return bool(scope.api.request("POST", _REVIEWS, {"spec": {"resourceAttributes": asked}})["status"]["allowed"])

    return Rights(
        edit=may("update", FUNCTION),
        move_aliases=may("patch", FUNCTION_ALIAS),
        manage_keys=may("create", API_KEY),
        call=may("get", SECRET, NAMESPACE_KEY_SECRET) or may("get", SECRET, INSTALL_KEY_SECRET, install),
    )
