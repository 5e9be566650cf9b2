"""Function: an entry point in a Package, and how to run it."""

from typing import Annotated, Literal

from msgspec import Meta, field

from fissile.model.resources.fields import (
    EnvironmentRef,
    Json,
    Label,
    OptionalLabel,
    PodSpec,
    Resource,
    Resources,
    Status,
    Value,
)

ExecutorType = Literal["poolmgr", "newdeploy", "container"]


class PackageRef(Value, frozen=True, kw_only=True):
    namespace: str = ""
    name: OptionalLabel = ""
    resource_version: str = field(default="", name="resourceversion")


class FunctionPackage(Value, frozen=True, kw_only=True):
    ref: PackageRef = field(default=PackageRef(), name="packageref")
    function_name: Annotated[str, Meta(description="The entry point.")] = ""


class ObjectRef(Value, frozen=True, kw_only=True):
    namespace: str
    name: Label


ObjectRefs = Annotated[list[ObjectRef], Meta(extra={"keyed_by": "name"})]


class KeyRef(Value, frozen=True, kw_only=True):
    name: str
    key: str
    optional: bool = False


class VariableSource(Value, frozen=True, kw_only=True):
    secret_key_ref: KeyRef | None = None
    config_map_key_ref: KeyRef | None = None


class Variable(Value, frozen=True, kw_only=True):
    name: Annotated[str, Meta(pattern=r"^[-._a-zA-Z][-._a-zA-Z0-9]*\Z", max_length=253)]
    value: str = ""
    value_from: VariableSource = VariableSource()


class ExecutionStrategy(Value, frozen=True, kw_only=True, rename="pascal"):
    executor_type: Literal["", "poolmgr", "newdeploy", "container"] = ""
    min_scale: int = 0
    max_scale: int = 0
    target_cpu_percent: int = field(default=0, name="TargetCPUPercent")
    specialization_timeout: int = 0
    hpa_metrics: list[Json] = field(default_factory=list, name="hpaMetrics")
    hpa_behavior: Json = field(default_factory=dict, name="hpaBehavior")


class InvokeStrategy(Value, frozen=True, kw_only=True, rename="pascal"):
    strategy_type: Literal["", "execution"] = ""
    execution_strategy: ExecutionStrategy = ExecutionStrategy()


class FunctionSpec(Value, frozen=True, kw_only=True):
    """The properties give each setting as it applies, with Fission's defaults for what is unset."""

    environment: EnvironmentRef
    package: FunctionPackage
    invoke_strategy: InvokeStrategy = field(name="InvokeStrategy")
    secrets: ObjectRefs = []
    configmaps: ObjectRefs = []
    env: Annotated[list[Variable], Meta(description="Variables, set before the code is imported.")] = []
    resources: Resources = {}
    function_timeout: int = 0
    idletimeout: int | None = None
    concurrency: Annotated[int, Meta(description="The most workers. 0 means 500.")] = 0
    requests_per_pod: Annotated[int, Meta(description="Calls at once on one worker. 0 means 1.")] = 0
    once_only: bool = False
    retain_pods: int = 0
    podspec: PodSpec = {}

    @property
    def strategy(self) -> ExecutionStrategy:
        return self.invoke_strategy.execution_strategy

    @property
    def executor(self) -> ExecutorType:
        return self.strategy.executor_type or "poolmgr"

    @property
    def call_seconds(self) -> int:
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
    def max_workers(self) -> int:
        return self.concurrency if self.concurrency > 0 else 500

    @property
    def slots(self) -> int:
        """Calls at once on one worker. 0 is unlimited: those executors scale on metrics, not on calls."""
        if self.executor != "poolmgr":
            return 0
        return 1 if self.once_only else max(self.requests_per_pod, 1)


class LoadFailure(Value, frozen=True, kw_only=True):
    revision: str = ""
    type: str = ""
    message: str = ""
    file: str = ""
    line: int = 0
    traceback: str = ""


class FunctionStatus(Status, frozen=True, kw_only=True):
    serving_revision: Annotated[str, Meta(description="The Revision that calls run.")] = ""
    latest_revision: Annotated[str, Meta(description="The Revision that the spec now amounts to.")] = ""
    loaded_revision: Annotated[str, Meta(description="The last Revision that passed its trial load.")] = ""
    load_error: Annotated[LoadFailure, Meta(description="Why the latest or serving Revision does not load.")] = (
        LoadFailure()
    )


class Function(Resource, frozen=True, kw_only=True):
    spec: FunctionSpec
    status: FunctionStatus = FunctionStatus()
