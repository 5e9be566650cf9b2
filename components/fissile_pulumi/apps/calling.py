"""The two ends of a call: a function, and a component that names one or more."""

from collections.abc import Sequence

import pulumi
from pulumi import Input, Output

from fissile_pulumi.apps.base import AppComponent
from fissile_pulumi.objects import KubernetesObject


class Callee(AppComponent):
    """What a trigger calls: a `Function`."""

    loaded: Output[str]  # the function's name, known once its code serves
    resource: KubernetesObject


class Caller(AppComponent):
    def __init__(
        self,
        kind: str,
        name: str,
        functions: Sequence[Callee | str],
        object_name: str | None,
        namespace: Input[str] | None,
        opts: pulumi.ResourceOptions | None,
    ) -> None:
        """With no namespace it takes that of the first function that the program declares."""
        declared = [one for one in functions if isinstance(one, Callee)]
        if namespace is None and declared:
            namespace = declared[0].namespace
        super().__init__(kind, name, object_name, namespace, opts)
        self._names = [one if isinstance(one, str) else one.object_name for one in functions]
        self._functions: list[pulumi.Resource] = [one.resource for one in declared]
        self._loaded = [one.loaded for one in declared]
