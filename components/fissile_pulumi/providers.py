"""What the dynamic providers share: a connection to the stack's cluster, a base class, and quiet errors."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import TracebackType
from typing import Any

import pulumi
from pulumi import dynamic
from pulumi.runtime.rpc import UNKNOWN, unwrap_rpc_secret

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.client.target import cluster_target
from fissile.kube.errors import NotFound
from fissile.model.schema.fields import Json
from fissile_pulumi.manifests.meta import PART_OF

Props = dict[str, Any]

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
NAMESPACES = "/api/v1/namespaces"
OWNER = "fissile.dev/install"  # annotation of each CRD: `project/stack`

_WHICH_CLUSTER = "Check that the cluster is up, and that KUBECONFIG and the stack's kubernetes:context name it."


def cluster_of(resource: pulumi.Resource) -> Props:
    """The properties for `connect`: those of the resource's provider, or else of the stack's default one."""
    if provider := resource.get_provider("kubernetes:core/v1:Namespace"):
        found = {key: vars(provider).get(key) for key in ("kubeconfig", "context")}
        renders = vars(provider).get("render_yaml_to_directory")
    else:
        config = pulumi.Config("kubernetes")
        found = {"kubeconfig": config.get_secret("kubeconfig"), "context": config.get("context")}
        renders = config.get("renderYamlToDirectory")
    if found["kubeconfig"] is not None:
        found["kubeconfig"] = pulumi.Output.secret(found["kubeconfig"])
    return found | ({"renders": True} if renders else {})


def is_known(props: Props) -> bool:
    """False in a preview of the run that makes the cluster, and where the provider only writes files."""
    return not props.get("renders") and UNKNOWN not in (props.get("kubeconfig"), props.get("context"))


@contextmanager
def connect(props: Props) -> Iterator[Api]:
    with without_traceback():
        try:
            with Api(cluster_target(props.get("kubeconfig") or None, props.get("context") or None)) as api:
                yield api
        except UserError as error:
            # A hint that offers a node in place of the cluster is for the CLI's users.
            raise UserError(error.message, _WHICH_CLUSTER if "`fissile start`" in error.hint else error.hint) from None


def refuse(errors: Sequence[str]) -> None:
    if errors:
        raise UserError("\n  ".join(["Nothing was changed, because:", *errors]))


def find(api: Api, path: str) -> Json | None:
    try:
        return api.request("GET", path)
    except NotFound:
        return None


def is_ours(raw: Json) -> bool:
    """Whether Pulumi made it for these components. A cluster holds one install, so the stack need not be asked."""
    metadata = raw["metadata"]
    by_pulumi = any(entry["manager"].startswith("pulumi-") for entry in metadata.get("managedFields", ()))
    return by_pulumi and metadata.get("labels", {}).items() >= PART_OF.items()


def drop_finalizer(finalizer: str, raw: Json) -> None:
    raw["metadata"]["finalizers"] = [kept for kept in raw["metadata"].get("finalizers", ()) if kept != finalizer]


def plain_value(value: Any) -> Any:
    """Unwraps secrets, and restores integers: Pulumi gives every number as a float, which the API server refuses."""
    value = unwrap_rpc_secret(value)
    if isinstance(value, dict):
        return {key: plain_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain_value(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def poll(seconds: float, every: float = 0.5) -> Iterator[None]:
    """A loop over this runs at once, and then at intervals until the time is up."""
    deadline = time.monotonic() + seconds
    yield
    while time.monotonic() <= deadline:
        time.sleep(every)
        yield


class Step(dynamic.ResourceProvider):
    """It changes when a property does, and is never replaced, as a replacement would run `delete`."""

    serialize_as_secret_always = False

    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        try:
            self.verify(olds, news)
        except UserError as error:
            return dynamic.CheckResult(news, [dynamic.CheckFailure("", str(error))])
        return dynamic.CheckResult(news, [])

    def verify(self, olds: Props, news: Props) -> None:
        """Runs on every preview and update. It may edit `news`, and raises UserError to stop with nothing changed."""

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=any(olds.get(key) != news.get(key) for key in olds.keys() | news.keys()))

    def create(self, props: Props) -> dynamic.CreateResult:
        self.run(props)
        return dynamic.CreateResult("done", props)

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        self.run(news)
        return dynamic.UpdateResult(news)

    def run(self, props: Props) -> None:
        """What it does when it is made or changed."""


@contextmanager
def without_traceback() -> Iterator[None]:
    """Pulumi shows the traceback of whatever a provider raises; a UserError from within loses its own."""
    try:
        yield
    except UserError:
        sys.tracebacklimit = 0
        raise


@cache
def quiet_when_interrupted() -> None:
    """After a step fails, the engine interrupts a program that is still failing each resource that waited for it."""
    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if not issubclass(kind, KeyboardInterrupt):
            report(kind, error, trace)

    sys.excepthook = hook
