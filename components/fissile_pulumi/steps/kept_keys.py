"""Finds the keys that an upgrade must leave as they are.

Services that mounted the master derived each namespace's and each function's key straight from it. Their pods, their
workers, their queue consumers and their users' tokens go on with those keys, which no purpose's key gives. So the run
that replaces such services notes the scopes that there are, once, and these keep their keys until the master rotates.
"""

from collections.abc import Iterable, Sequence

import pulumi
from pulumi import Input, Output, dynamic

from fissile.client.api import Api
from fissile.model import kinds, names
from fissile.model.invoking import function_scope
from fissile_pulumi.providers import Props, Step, connect, is_known

MOST_BYTES = 150_000  # of names and keys. A workload's Secret holds 1 MiB: up to three such lists, for two masters
_KEY_BYTES = 50  # in JSON
_TRIGGERS = (kinds.QUEUE_TRIGGER, kinds.TIME_TRIGGER, kinds.WATCH_TRIGGER)


class KeptKeys(dynamic.Resource, module="fissile", name="KeptKeys"):
    masters: Output[list[str]]  # the fingerprints of those that were in use
    scopes: Output[list[str] | None]  # None where no step runs

    def __init__(
        self, name: str, cluster: Props, namespace: str, masters: Sequence[Input[str]], opts: pulumi.ResourceOptions
    ) -> None:
        # There is nothing to delete, and the program of a rollback could not load this module to be told so.
        opts = opts.merge(pulumi.ResourceOptions(retain_on_delete=True))
        super().__init__(
            _Provider(), name, cluster | {"namespace": namespace, "masters": masters, "scopes": None}, opts
        )


class _Provider(Step):
    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=False)

    def create(self, props: Props) -> dynamic.CreateResult:
        if not is_known(props):
            return dynamic.CreateResult("done", props | {"scopes": []})
        with connect(props) as api:
            return dynamic.CreateResult("done", props | {"scopes": scopes_in_use(api, props["namespace"])})


def scopes_in_use(api: Api, install_namespace: str) -> list[str]:
    pods = (raw["spec"]["template"]["spec"] for raw in api.list(kinds.DEPLOYMENT, install_namespace))
    mounted = (volume.get("secret", {}).get("secretName") for pod in pods for volume in pod.get("volumes", ()))
    if names.MASTER_SECRET not in mounted:
        return []
    labels = (raw["metadata"].get("labels", {}) for raw in api.list(kinds.CONFIG_MAP, install_namespace))
    served = [each[names.TENANT] for each in labels if each.get(names.TENANT)]
    functions = [(raw["metadata"]["namespace"], raw["metadata"]["name"]) for raw in api.list(kinds.FUNCTION, None)]
    called = [
        (raw["metadata"]["namespace"], name)
        for kind in _TRIGGERS
        for raw in api.list(kind, None)
        if (name := (raw.get("spec", {}).get("functionref") or {}).get("name"))
    ]
    with_pools = [raw["metadata"]["namespace"] for raw in api.list(kinds.ENVIRONMENT, None)]
    namespaces = [*served, *with_pools, *(namespace for namespace, _ in functions)]
    return first_that_fit([*namespaces, *(function_scope(*function) for function in [*called, *functions])])


def first_that_fit(scopes: Iterable[str]) -> list[str]:
    kept, room = [], MOST_BYTES
    for scope in dict.fromkeys(scopes):
        if (room := room - len(scope) - _KEY_BYTES) < 0:
            break
        kept.append(scope)
    return kept
