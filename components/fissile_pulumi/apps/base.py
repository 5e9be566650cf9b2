"""What the application components share: their names, their namespace, and a way to ask the cluster.

Waiting happens in the program, not in a resource of its own. It therefore leaves nothing in the state, and an
`up` after a failed one asks again instead of trusting that nothing has changed.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import pulumi
from pulumi import Input, Output
from pulumi.runtime.mocks import MockMonitor

from fissile.base.aio import in_daemon_thread
from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.api import Api
from fissile.client.deploy import apply
from fissile.client.target import NoTarget, cluster_target
from fissile.model.kinds import Kind
from fissile.model.resources.revision import digest
from fissile.model.schema.fields import Json
from fissile.model.schema.objectmeta import is_dns_label
from fissile_pulumi.objects import Component, KubernetesObject
from fissile_pulumi.providers import cluster_of
from fissile_pulumi.settings.parse import SettingsError

T = TypeVar("T")

_connecting = threading.Lock()


class AppComponent(Component):
    """The base class of the application components."""

    namespace: Output[str]  # the namespace that it is in
    object_name: str  # its name in the cluster

    def __init__(
        self,
        kind: str,
        name: str,
        object_name: str | None,
        namespace: Input[str] | None,
        opts: pulumi.ResourceOptions | None,
    ) -> None:
        """With no namespace it takes the provider's, or else the kube context's."""
        self.title = f"{kind} {name!r}"
        self.object_name = object_name or (name if is_dns_label(name) else manifests.kubify(name))
        if not is_dns_label(self.object_name):
            raise SettingsError(f"{self.title} needs an object_name of lower-case letters, digits and inner dashes.")
        super().__init__(kind, name, opts)
        self._loop = asyncio.get_event_loop()
        self.given_namespace = namespace
        self.provider = self.get_provider("kubernetes:core/v1:Namespace")
        self.namespace = self._default_namespace() if namespace is None else Output.from_input(namespace)

    @contextmanager
    def checking(self) -> Iterator[None]:
        """A bad argument stops the preview, with no traceback."""
        try:
            yield
        except SettingsError:
            raise
        except (UserError, OSError) as error:
            raise SettingsError(f"{self.title}: {error}") from None

    def check(self, kind: Kind[Any], spec: Json, metadata: Json | None = None) -> None:
        """The model's rules, on a spec that has placeholders for what is not known yet."""
        with self.checking():
            apply.check(apply.in_namespace(kind.manifest("", self.object_name, metadata, spec=spec), "default"))

    def declare(
        self, kind: Kind[Any], spec: Input[Json], metadata: Json, after: list[pulumi.Resource] | None = None
    ) -> KubernetesObject:
        identity = {"name": self.object_name, "namespace": self.namespace}
        raw = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata | identity, "spec": spec}
        return KubernetesObject(self.name, raw, self.child(after or ()))

    def declare_versioned(
        self, kind: Kind[Any], purpose: str, *, is_retained: bool = False, **body: Any
    ) -> KubernetesObject:
        """A change makes a new object under a new name, and the old one goes only at the end of a good `up`.

        So whatever refers to it moves over in one write, and what still serves after a failed `up` keeps it.
        Pulumi never deletes one that `is_retained`.
        """
        # Pulumi's name for it must be unique in the stack, which an object_name is not.
        own = self.name if is_dns_label(self.name) else f"{self.object_name}-{digest(self.name)[:8]}"
        stem = own if len(own) <= 44 else manifests.package_name(own)[-44:]
        metadata = {"namespace": self.namespace}
        raw = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, **body}
        opts = pulumi.ResourceOptions(parent=self, replace_on_changes=list(body), retain_on_delete=is_retained or None)
        return KubernetesObject(f"{stem.lstrip('-')}-{purpose}", raw, opts)

    def ask(self, work: Callable[[Api, str], T], *after: Input[Any]) -> Output[T]:
        """`work(api, namespace)` in a thread, once `after` is known. A UserError from it fails the run."""

        async def run(values: list[Any]) -> T:
            cluster, namespace = values[:2]
            return await _in_thread(lambda: work(_api(cluster["kubeconfig"], cluster["context"]), namespace))

        # Nothing that is asked for is secret, though the kubeconfig is.
        return Output.unsecret(Output.all(cluster_of(self), self.namespace, *after).apply(run))

    def ask_first(self, work: Callable[[Api, str], T], otherwise: T) -> Output[T]:
        """As `ask`, before anything is declared. Gives `otherwise` where no cluster is meant to be reached."""
        if cluster_of(self).get("renders") or isinstance(pulumi.runtime.settings.get_monitor(), MockMonitor):
            return Output.from_input(otherwise)
        return self.ask(work)

    def once_live(self, made: KubernetesObject, work: Callable[[Api, str], str], *after: Input[Any]) -> Output[str]:
        """As `ask`, when the object exists. Gives "" if it was only rendered, and so has no uid."""
        # A preview has no uid either where the server could not dry-run the change.
        otherwise: Any = pulumi.UNKNOWN if pulumi.runtime.is_dry_run() else ""
        result = made.metadata.apply(lambda metadata: self.ask(work, *after) if metadata.get("uid") else otherwise)
        return Output.unsecret(Output.all(made.id, result).apply(lambda values: str(values[1])))

    def report(self, message: str) -> None:
        """From `work`'s thread. Pulumi's log needs the program's loop."""
        self._loop.call_soon_threadsafe(lambda: pulumi.log.info(message, self, ephemeral=True))

    def _default_namespace(self) -> Output[str]:
        def of_context(cluster: Json) -> str:
            try:
                return _api(cluster["kubeconfig"], cluster["context"]).target.namespace
            except NoTarget:
                return "default"  # manifests can be rendered with no cluster

        async def choose(values: list[Any]) -> str:
            return str(values[0] or await _in_thread(lambda: of_context(values[1])))

        chosen = vars(self.provider).get("namespace") if self.provider else pulumi.Config("kubernetes").get("namespace")
        return Output.unsecret(Output.all(chosen, cluster_of(self)).apply(choose))


class Callee(AppComponent):
    """What a trigger calls: a `Function` or an `Alias`."""

    loaded: Output[str]  # the function's name, known once its code serves
    resource: KubernetesObject  # its Kubernetes object

    @property
    def target(self) -> str:
        """The name by which it is called."""
        return self.object_name


class Caller(AppComponent):
    """A component that calls one or more functions."""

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
        self._names = [one if isinstance(one, str) else one.target for one in functions]
        self._functions: list[pulumi.Resource] = [one.resource for one in declared]
        self._loaded = [one.loaded for one in declared]


def present(fields: Mapping[str, Any]) -> Json:
    """What is None is left to the model's defaults."""
    return {key: value for key, value in fields.items() if value is not None}


def metadata_of(labels: Mapping[str, str] | None, annotations: Mapping[str, str | None] | None = None) -> Json:
    return present({"labels": labels and dict(labels), "annotations": present(annotations or {}) or None})


def _api(config: str | None, context: str | None) -> Api:
    with _connecting:
        return _connected(config or None, context or None)


@cache
def _connected(config: str | None, context: str | None) -> Api:
    return Api(cluster_target(config, context))


async def _in_thread(work: Callable[[], T]) -> T:
    """Not the loop's own pool: Pulumi registers resources through that, and would wait for it at exit."""
    try:
        return await in_daemon_thread(work)
    except UserError as error:
        raise SettingsError(str(error)) from None
