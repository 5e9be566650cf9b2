"""Function: an entry point in a Package, and how to run it."""

from collections.abc import Callable, Iterator
from typing import Annotated, Literal

from msgspec import Meta, convert, field, structs

from fissile.model.pods.safety import pod_rules, unsafe_pod
from fissile.model.resources import variables
from fissile.model.resources.invocation import InvocationConfig, invocation_violations
from fissile.model.resources.provisioned import ProvisionedConcurrency, window_violations
from fissile.model.resources.references import foreign_namespace, platform_secret
from fissile.model.resources.state import StateConfig, state_violations
from fissile.model.resources.streaming import Streaming
from fissile.model.resources.tool import ToolConfig, ToolStatus
from fissile.model.resources.variables import MAX_SOURCES, MAX_VARIABLES, EnvFromSource, ObjectRefs, Variable
from fissile.model.resources.versioning import CanaryPolicy, Versioning, versioning_violations
from fissile.model.schema.fields import (
    EnvironmentRef,
    Json,
    OptionalLabel,
    PodSpec,
    Resource,
    Resources,
    Status,
    Value,
)
from fissile.model.schema.kind import READY_COLUMNS, Kind, PrinterColumn, Reference, readiness, request_and_limit
from fissile.model.schema.rules import AdmissionRule, SchemaRule, Violation

ExecutorType = Literal["poolmgr", "newdeploy", "container"]
Style = Literal["", "app", "lambda", "lambda-v1"]
APP_SLOTS = 80
MAX_COMMAND_LENGTH = 4096
FDK_SOCKET_DIR = "/tmp/iofs"
FDK_VARIABLES = {"FN_FORMAT": "http-stream", "FN_LISTENER": f"unix:{FDK_SOCKET_DIR}/lsnr.sock"}
FDK_USER = 1000
DEFAULT_CPU_PERCENT = 80


class PackageRef(Value, frozen=True, kw_only=True):
    namespace: str = ""  # Empty, or the Function's own namespace.
    name: OptionalLabel = ""  # The Package's name.
    # The Package's version when the Function was written.
    resource_version: str = field(default="", name="resourceversion")


class FunctionPackage(Value, frozen=True, kw_only=True):
    ref: PackageRef = field(default=PackageRef(), name="packageref")  # The Package that holds the code.
    function_name: Annotated[str, Meta(description="The entry point.")] = ""


class ExecutionStrategy(Value, frozen=True, kw_only=True, rename="pascal"):
    executor_type: Literal["", "poolmgr", "newdeploy", "container"] = ""  # Empty means poolmgr.
    min_scale: int = 0  # The fewest workers. For poolmgr it counts only up to retainPods.
    max_scale: int = 0  # The most workers. Not for poolmgr.
    # The CPU use to scale at. 80 if neither this nor hpaMetrics is set.
    target_cpu_percent: int = field(default=0, name="TargetCPUPercent")
    specialization_timeout: int = 0  # Seconds that loading the code may take. Below 120 means 120.
    hpa_metrics: list[Json] = field(default_factory=list, name="hpaMetrics")  # The HorizontalPodAutoscaler's `metrics`.
    hpa_behavior: Json = field(default_factory=dict, name="hpaBehavior")  # The HorizontalPodAutoscaler's `behavior`.


class InvokeStrategy(Value, frozen=True, kw_only=True, rename="pascal"):
    strategy_type: Literal["", "execution"] = ""  # It has no effect.
    execution_strategy: ExecutionStrategy = ExecutionStrategy()  # The executor and its scaling.


def utilization(resource: str, percent: int) -> Json:
    """A HorizontalPodAutoscaler metric, as `hpaMetrics` lists them."""
    target = {"type": "Utilization", "averageUtilization": percent}
    return {"type": "Resource", "resource": {"name": resource, "target": target}}


class FunctionSpec(Value, frozen=True, kw_only=True):
    """The properties give each setting as it applies, with Fission's defaults for what is unset."""

    environment: EnvironmentRef  # The Environment that runs it. A container function names none.
    package: FunctionPackage  # Its code.
    invoke_strategy: InvokeStrategy = field(name="InvokeStrategy")  # How its workers are started.
    secrets: ObjectRefs = []  # Secrets to put under /secrets/NAMESPACE/NAME, or /secrets/MOUNTPATH.
    configmaps: ObjectRefs = []  # ConfigMaps to put under /configs/NAMESPACE/NAME, or /configs/MOUNTPATH.
    env: Annotated[
        list[Variable], Meta(max_length=MAX_VARIABLES, description="Variables, set before the code is imported.")
    ] = []
    # Objects whose keys all become variables. A later one wins, and the Environment's variables and `env` win over all.
    env_from: Annotated[list[EnvFromSource], Meta(max_length=MAX_SOURCES)] = []
    resources: Resources = {}  # Each worker's CPU and memory, instead of the Environment's.
    function_timeout: int = 0  # Seconds that a call may take. 0 means 60.
    streaming: Streaming | None = None  # Limits on streams and WebSockets, in place of functionTimeout.
    idletimeout: int | None = None  # Seconds before an idle worker stops. Unset means 120, or 60 for a container.
    concurrency: Annotated[int, Meta(description="The most workers. 0 means 500.")] = 0
    requests_per_pod: Annotated[
        int, Meta(description=f"Calls at once on one worker. 0 means 1, or {APP_SLOTS} for an app.")
    ] = 0
    once_only: bool = False  # Gives every call a fresh worker.
    retain_pods: int = 0  # Workers to keep when idle, for poolmgr.
    # Workers to start and keep with no call, for poolmgr. It is in no Revision, so a change replaces no worker.
    provisioned_concurrency: ProvisionedConcurrency | None = None
    podspec: PodSpec = {}  # Merged into the worker's pod. A container function names its image here.
    protocol: Annotated[Literal["", "fn"], Meta(description="fn: the code is written for one of Fn's FDKs.")] = ""
    style: Style = ""  # How the code is called. Empty is Fission's way. `lambda-v1` gets payload format 1.0, not 2.0.
    # A shell command that starts a server on $PORT, in place of an entry point. That is an app.
    command: Annotated[str, Meta(max_length=MAX_COMMAND_LENGTH)] = ""
    invocation: InvocationConfig | None = None  # Retries and destinations of its async calls. It is in no Revision.
    # The limits of its key-value state. Even an empty one adds the variables that Fission's clients read.
    state: StateConfig | None = None
    tool: ToolConfig | None = None  # Offers it as an MCP tool. A Revision records only that it is one.
    versioning: Versioning | None = None  # When its versions are published, kept and released. It is in no Revision.

    def for_workers(self) -> "FunctionSpec":
        """Without the settings that change no worker, and so are in no Revision."""
        state = self.state and StateConfig(keyspace=self.state.keyspace)
        tool = self.tool and ToolConfig()
        return structs.replace(
            self, provisioned_concurrency=None, invocation=None, state=state, tool=tool, versioning=None
        )

    @property
    def canary_policy(self) -> CanaryPolicy | None:
        return self.versioning.canary if self.versioning else None

    @property
    def is_fdk(self) -> bool:
        return self.protocol == "fn"

    @property
    def is_app(self) -> bool:
        return self.style == "app" or bool(self.command)

    @property
    def preserves_host(self) -> bool:
        """Whether the code sees the caller's host, scheme and address, and its route's prefix."""
        return bool(self.style or self.command)

    @property
    def is_pooled(self) -> bool:
        """Whether waiting calls start its workers. The others have a Deployment, which scales on metrics."""
        return self.executor == "poolmgr" or (self.is_fdk and self.executor == "container")

    @property
    def strategy(self) -> ExecutionStrategy:
        return self.invoke_strategy.execution_strategy

    @property
    def executor(self) -> ExecutorType:
        return self.strategy.executor_type or "poolmgr"

    @property
    def call_seconds(self) -> int:
        """How long a call may take until its response begins."""
        if self.streaming:
            return self.streaming.head_seconds
        return self.function_timeout if self.function_timeout > 0 else 60

    @property
    def idle_seconds(self) -> int:
        if self.idletimeout is not None:
            return max(self.idletimeout, 0)
        return 60 if self.executor == "container" else 120

    @property
    def load_seconds(self) -> int:
        return max(self.strategy.specialization_timeout, 120)

    @property
    def min_workers(self) -> int:
        """Those that poolmgr starts with no call. It takes both fields, as Fission starts none for either."""
        return min(self.retain_pods, self.strategy.min_scale, self.max_workers) if self.executor == "poolmgr" else 0

    @property
    def max_workers(self) -> int:
        return self.concurrency if self.concurrency > 0 else 500

    @property
    def slots(self) -> int:
        """Calls at once on one worker. 0 is unlimited: those executors scale on metrics, not on calls."""
        if not self.is_pooled:
            return 0
        if self.once_only:
            return 1
        return self.requests_per_pod if self.requests_per_pod > 0 else APP_SLOTS if self.is_app else 1


class LoadFailure(Value, frozen=True, kw_only=True):
    revision: str = ""  # The Revision that failed.
    type: str = ""  # The exception's type.
    message: str = ""  # The exception's message.
    file: str = ""  # The file in which it was raised.
    line: int = 0  # The line in that file.
    traceback: str = ""  # The stack trace.


class Rollback(Value, frozen=True, kw_only=True):
    """`model.rollback` gives these their meaning. With no rollback there is at most a `request`."""

    request: Annotated[str, Meta(description="The last request that was acted on.")] = ""
    to: Annotated[str, Meta(description="The Revision that was chosen.")] = ""
    revision: Annotated[str, Meta(description="That one with the edits since, which should serve.")] = ""
    instead_of: Annotated[str, Meta(description="The Revision that further edits are measured from.")] = ""
    source: Annotated[str, Meta(description="A digest of the source that was rolled back.")] = ""
    deployment: Annotated[str, Meta(description="A digest of the archive or images that were rolled back.")] = ""
    calls: Annotated[Json, Meta(description="The part of that Revision's spec that routers go by.")] = {}


class FunctionStatus(Status, frozen=True, kw_only=True):
    serving_revision: Annotated[str, Meta(description="The Revision that calls run.")] = ""
    serving_style: Annotated[str, Meta(description="That Revision's style. One with a command is an app.")] = ""
    serving_alias: str = ""  # The alias that takes the calls that name none, while canaries release it.
    latest_revision: Annotated[str, Meta(description="The Revision that the spec now amounts to.")] = ""
    loaded_revision: Annotated[str, Meta(description="The last Revision that passed its trial load.")] = ""
    load_error: Annotated[LoadFailure, Meta(description="Why the latest or serving Revision does not load.")] = (
        LoadFailure()
    )
    rollback: Rollback = Rollback()  # The state of `fissile fn rollback`.
    tool: ToolStatus | None = None  # What routers list at /mcp.
    start_seconds: int = 0  # The longest that a worker of the loaded Revision took to start. It sets a window's lead.
    provisioned_spec_target: int = 0  # The workers that provisionedConcurrency asks for now.
    provisioned_target: int = 0  # As many of those as the limits allow.
    provisioned_ready: int = 0  # As many of those as are ready.


class Function(Resource, frozen=True, kw_only=True):
    spec: FunctionSpec
    status: FunctionStatus = FunctionStatus()

    @property
    def keyspace(self) -> str:
        return (self.spec.state and self.spec.state.keyspace) or self.metadata.name

    @property
    def call_settings(self) -> FunctionSpec:
        """The spec, with the timeouts, limits and protocol of the Revision that a rollback has put in its place."""
        calls = self.status.rollback.calls
        return convert(calls, FunctionSpec) if calls else self.spec


def reach_violations(function: Function) -> Iterator[Violation]:
    """A function reaches nothing outside its namespace, and nothing of the platform's."""
    spec = function.spec
    yield from foreign_namespace(function, "spec.environment.namespace", spec.environment.namespace)
    yield from foreign_namespace(function, "spec.package.packageref.namespace", spec.package.ref.namespace)
    for name, refs in (("secrets", spec.secrets), ("configmaps", spec.configmaps)):
        for index, ref in enumerate(refs):
            yield from foreign_namespace(function, f"spec.{name}[{index}].namespace", ref.namespace, may_be_empty=False)
    for index, ref in enumerate(spec.secrets):
        yield from platform_secret(f"spec.secrets[{index}].name", ref.name)
    for index, variable in enumerate(spec.env):
        if source := variable.value_from.secret_key_ref:
            yield from platform_secret(f"spec.env[{index}].valueFrom.secretKeyRef.name", source.name)
    for index, whole in enumerate(spec.env_from):
        if whole.secret_ref:
            yield from platform_secret(f"spec.envFrom[{index}].secretRef.name", whole.secret_ref.name)
    yield from variables.source_violations(spec.env_from)
    yield from variables.mount_violations("spec.secrets", spec.secrets)
    yield from variables.mount_violations("spec.configmaps", spec.configmaps)
    yield from unsafe_pod(spec.podspec, "spec.podspec")


_STRATEGY = "self.InvokeStrategy.ExecutionStrategy"
_SCALED = ("newdeploy", "container")
_SCALING_FIELDS = ("MinScale", "MaxScale", "TargetCPUPercent")
_MIN_SCALE, _MAX_SCALE, _CPU = (f"(has(self.{name}) ? self.{name} : 0)" for name in _SCALING_FIELDS)


def _when_scaled(message: str, cel: str, holds: Callable[[int, int, int], bool]) -> SchemaRule:
    """`holds` sees MinScale, MaxScale and TargetCPUPercent, which poolmgr ignores."""
    return SchemaRule(
        "spec.InvokeStrategy.ExecutionStrategy",
        f"for newdeploy and container, {message}",
        f"!has(self.ExecutorType) || !(self.ExecutorType in {list(_SCALED)}) || ({cel})",
        lambda strategy: (
            strategy.get("ExecutorType") not in _SCALED or holds(*(strategy.get(name, 0) for name in _SCALING_FIELDS))
        ),
    )


_HAS_COMMAND = "has(self.command) && self.command != ''"
_IS_LAMBDA = "has(self.style) && self.style.startsWith('lambda')"
_IS_FDK = "has(self.protocol) && self.protocol == 'fn'"
_IS_CONTAINER = f"has({_STRATEGY}) && has({_STRATEGY}.ExecutorType) && {_STRATEGY}.ExecutorType == 'container'"
_IS_SCALED = f"has({_STRATEGY}) && has({_STRATEGY}.ExecutorType) && {_STRATEGY}.ExecutorType in {list(_SCALED)}"


def _is_lambda(spec: Json) -> bool:
    return str(spec.get("style")).startswith("lambda")


def _is_container(spec: Json) -> bool:
    return bool(spec["InvokeStrategy"].get("ExecutionStrategy", {}).get("ExecutorType") == "container")


def _is_scaled(spec: Json) -> bool:
    return spec["InvokeStrategy"].get("ExecutionStrategy", {}).get("ExecutorType") in _SCALED


def _never(message: str, cel: str, is_so: Callable[[Json], object]) -> SchemaRule:
    return SchemaRule("spec", message, f"!({cel})", lambda spec: not is_so(spec))


def _references(function: Function) -> Iterator[Reference]:
    if function.spec.executor != "container":
        yield Reference("spec.package.packageref", "Package", function.spec.package.ref.name)


def dependencies_of(spec: FunctionSpec) -> Iterator[tuple[str, str]]:
    yield from (("Environment", spec.environment.name), ("Package", spec.package.ref.name))
    yield from (("Secret", ref.name) for ref in spec.secrets)
    yield from (("ConfigMap", ref.name) for ref in spec.configmaps)
    yield from ((kind, named.name) for whole in spec.env_from for kind, named in whole.refs)
    for source in (variable.value_from for variable in spec.env):
        for kind, ref in (("Secret", source.secret_key_ref), ("ConfigMap", source.config_map_key_ref)):
            if ref:
                yield kind, ref.name


def _scale_column(function: Function) -> str:
    spec = function.spec
    if spec.is_pooled:
        return f"{max(spec.retain_pods, function.status.provisioned_target)}-{spec.max_workers}"
    return f"{spec.strategy.min_scale}-{spec.strategy.max_scale}"


def _revision_column(function: Function) -> str:
    status = function.status
    if status.rollback.to and status.serving_revision == status.rollback.revision:
        return f"{status.serving_revision}(rolled-back)"
    return status.serving_revision + ("(outdated)" if status.latest_revision != status.serving_revision != "" else "")


FUNCTION = Kind(
    "fission.io/v1",
    "Function",
    "functions",
    Function,
    rules=(
        SchemaRule(
            "spec",
            "the container executor needs a podspec: add one that names the image",
            f"has(self.podspec) || !has({_STRATEGY}) || !has({_STRATEGY}.ExecutorType) "
            f"|| {_STRATEGY}.ExecutorType != 'container'",
            lambda spec: "podspec" in spec or not _is_container(spec),
        ),
        _never(
            "a container function runs its image's own server: remove the command, or set it in the podspec",
            f"{_HAS_COMMAND} && {_IS_CONTAINER}",
            lambda spec: spec.get("command") and _is_container(spec),
        ),
        _never(
            "a Lambda style needs an Environment and an entry point: remove the style, or the command or container",
            f"{_IS_LAMBDA} && ({_HAS_COMMAND} || {_IS_CONTAINER})",
            lambda spec: _is_lambda(spec) and (spec.get("command") or _is_container(spec)),
        ),
        _never(
            "the protocol fn has its own way to call the code: remove it, or the command and the style",
            f"{_IS_FDK} && ({_HAS_COMMAND} || has(self.style) && self.style != '')",
            lambda spec: spec.get("protocol") == "fn" and (spec.get("command") or spec.get("style")),
        ),
        _never(
            "only poolmgr has provisionedConcurrency: remove it, and set MinScale",
            f"has(self.provisionedConcurrency) && {_IS_SCALED}",
            lambda spec: "provisionedConcurrency" in spec and _is_scaled(spec),
        ),
        _when_scaled("set MinScale to 0 or more", f"{_MIN_SCALE} >= 0", lambda low, _high, _cpu: low >= 0),
        _when_scaled("set MaxScale to 1 or more", f"{_MAX_SCALE} > 0", lambda _low, high, _cpu: high > 0),
        _when_scaled(
            "set MaxScale to MinScale or more", f"{_MAX_SCALE} >= {_MIN_SCALE}", lambda low, high, _cpu: high >= low
        ),
        _when_scaled(
            "set TargetCPUPercent between 0 and 100",
            f"{_CPU} >= 0 && {_CPU} <= 100",
            lambda _low, _high, cpu: 0 <= cpu <= 100,
        ),
        *variables.RULES,
        *pod_rules("spec.podspec"),
        AdmissionRule(
            "It refers to no other namespace and to none of the platform's Secrets, and its pod spec is safe. "
            "Each source in `envFrom` is one object, and each `mountPath` is a relative path that no other entry has.",
            reach_violations,
        ),
        AdmissionRule(
            "Each window of its provisionedConcurrency starts at most once a minute, and lasts 1 second to 366 days.",
            lambda one: window_violations(one.spec.provisioned_concurrency),
        ),
        AdmissionRule(
            "The durations in `invocation` are 0 to 7 days, and each destination names one function.",
            lambda one: invocation_violations(one.spec.invocation),
        ),
        AdmissionRule("`state.defaultTTL` is 0 to 10 years.", lambda one: state_violations(one.spec.state)),
        AdmissionRule(
            "`versioning.canary.interval` is 1s or more.", lambda one: versioning_violations(one.spec.versioning)
        ),
    ),
    once_unknown=(
        "provisionedConcurrency",
        "invocation",
        "state",
        "tool",
        "versioning",
        "streaming",
        "envFrom",
        "secrets[].mountPath",
        "configmaps[].mountPath",
    ),
    short_names=("fn",),
    references=_references,
    dependencies=lambda one: dependencies_of(one.spec),
    apply_order=30,
    printer_columns=(
        PrinterColumn("Environment", ".spec.environment.name"),
        PrinterColumn("Executor", ".spec.InvokeStrategy.ExecutionStrategy.ExecutorType"),
        PrinterColumn("Package", ".spec.package.packageref.name", wide=True),
        PrinterColumn("Serving", ".status.servingRevision"),
        *READY_COLUMNS,
    ),
    columns={
        "ENV": lambda one: one.spec.environment.name,
        "EXECUTORTYPE": lambda one: one.spec.executor,
        "SCALE": _scale_column,
        "READY": readiness,
        "REVISION": _revision_column,
    },
    wide_columns={
        "PACKAGE": lambda one: one.spec.package.ref.name,
        "ENTRYPOINT": lambda one: one.spec.package.function_name,
        "CPU": lambda one: request_and_limit(one.spec.resources, "cpu"),
        "MEMORY": lambda one: request_and_limit(one.spec.resources, "memory"),
        "SECRETS": lambda one: ",".join(ref.name for ref in one.spec.secrets),
        "CONFIGMAPS": lambda one: ",".join(ref.name for ref in one.spec.configmaps),
    },
)
