"""RevisionPlan: a Revision with its inputs, and the groups and the specialize request that follow from them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from msgspec import structs

from fissile.base.units import parse_quantity
from fissile.model import names
from fissile.model.kinds import ENVIRONMENT, FUNCTION, FUNCTION_VERSION
from fissile.model.resources.environment import Environment, EnvironmentSpec
from fissile.model.resources.function import DEFAULT_CPU_PERCENT, FDK_VARIABLES, ExecutionStrategy, utilization
from fissile.model.resources.revision import SERVICE_ACCOUNT_ANNOTATION, RevisionSpec, digest
from fissile.model.schema.fields import Json, Metadata
from fissile.protocol.agent import Code, SpecializeRequest
from fissile.services.executor.inputs import Inputs
from fissile.services.executor.templates import with_inputs
from fissile.services.presigned_urls import CodeUrls
from fissile.workers.base import Autoscaling, Group, Template

Identity = tuple[str, str]  # a revision, and the digest of its inputs


@dataclass(frozen=True)
class RevisionPlan:
    revision: str
    spec: RevisionSpec
    function: Metadata
    environment: Environment | None
    inputs: Inputs
    # Local workers have no kubelet to look references up, so their templates hold the values.
    inline_inputs: bool = False
    code_urls: CodeUrls | None = field(default=None, compare=False)
    router_url: str = field(default="", compare=False)  # as its workers reach it

    @property
    def identity(self) -> Identity:
        """Workers that were loaded from plans with one identity are interchangeable."""
        return self.revision, self.inputs.digest

    @property
    def function_name(self) -> str:
        """`function` may stand for a version, as `FunctionVersion.as_function` describes."""
        return names.function_of(self.function.name)

    @property
    def shared(self) -> bool:
        """A command takes the place of the server that others would share."""
        runtime, function = self.spec.environment, self.spec.function
        return bool(runtime and runtime.shared) and function.executor == "poolmgr" and not function.command

    @property
    def once_only(self) -> bool:
        return self.spec.function.once_only and self.spec.function.is_pooled

    @property
    def keeps_workers(self) -> bool:
        """Whether it has a MinScale, and so runs with no calls."""
        function = self.spec.function
        return (function.min_workers if self.deployment is None else function.strategy.min_scale) > 0

    @cached_property
    def labels(self) -> dict[str, str]:
        """Those that a worker gains with this code."""
        own = {names.FUNCTION_UID: names.SHARED} if self.shared else names.function_labels(self.function)
        return own | {names.EXECUTOR_TYPE: self.spec.function.executor, names.MANAGED: "false"}

    @cached_property
    def pool(self) -> Group:
        """The Environment's own pool, unless the function's resources or an older runtime ask for another."""
        if self.spec.environment is None:
            return self.private_pool
        environment = self.environment
        if environment is None:
            return self._own_pool(self._template)
        # One spare keeps a cold start quick without the cost of a second whole pool.
        spare = self.spec.function.executor == "poolmgr" and self.spec.environment.runtime == environment.spec.runtime
        return _pool(environment, self._template, min(environment.spec.warm_workers, 1) if spare else 0)

    @cached_property
    def private_pool(self) -> Group:
        """For an image that takes variables only at its start. It has no spare, which could hold old values."""
        return self._own_pool(self._template_with_variables)

    @cached_property
    def fork_pool(self) -> Group:
        """For this revision's further workers, on a node that can fork them."""
        own = self._own_pool(self._template)
        name = names.pool_name(self.function, digest([own.version, self.function.uid, self.revision]))
        return replace(own, name=name, forked=True)

    @cached_property
    def deployment(self) -> Group | None:
        function = self.spec.function
        if function.is_pooled:
            return None
        template = self._template_with_variables
        minimum = max(function.strategy.min_scale, 1)
        return replace(
            self._own_pool(template),
            name=names.deployment_name(function.executor, self.function),
            size=None,
            autoscaling=Autoscaling(
                minimum=minimum,
                maximum=max(function.strategy.max_scale, minimum),
                metrics=_metrics(function.strategy),
                behavior=function.strategy.hpa_behavior,
            ),
        )

    def with_minimum(self, workers: int) -> "RevisionPlan":
        """Keeps at most that many workers when there are no calls, whatever its function asks."""
        function = self.spec.function
        strategy = structs.replace(function.strategy, min_scale=min(function.strategy.min_scale, workers))
        function = structs.replace(
            function,
            retain_pods=min(function.retain_pods, workers),
            invoke_strategy=structs.replace(function.invoke_strategy, execution_strategy=strategy),
        )
        return replace(self, spec=structs.replace(self.spec, function=function))

    def specialize_request(self, group: Group) -> SpecializeRequest:
        function, runtime = self.spec.function, self.spec.environment
        variables = {} if group.template.variables else self.inputs.variables
        request: SpecializeRequest = {
            "revision": self.revision,
            "function": {
                "name": self.function_name,
                "namespace": self.function.namespace,
                "uid": self.function.uid,
                "resourceVersion": self.function.resource_version,
            },
            "code": self._code(),
            "entry_point": function.package.function_name,
            "interface_version": runtime.version if runtime else 0,
            "keep_archive": bool(runtime and runtime.keep_archive),
            "shared": self.shared,
            "secrets": self.inputs.secrets if runtime else {},
            "configmaps": self.inputs.configmaps if runtime else {},
            "variables": variables | FDK_VARIABLES if function.is_fdk and runtime else variables,
            "inputs_digest": self.inputs.digest,
            "slots": function.slots,
            "once_only": self.once_only,
            "call_timeout": function.call_seconds,
            "load_timeout": function.load_seconds,
        }
        if function.preserves_host:
            request["style"] = "app" if function.is_app else function.style
        if self.router_url:
            request["router_url"] = self.router_url
        if function.state:
            request["keyspace"] = function.state.keyspace or self.function_name
        if function.tool:
            request["tool"] = True
        if function.command:
            request["command"] = function.command
        if limit := group.template.resources.get("limits", {}).get("memory"):
            request["memory_limit"] = int(parse_quantity(str(limit)))
        if filename := self.spec.code.filename:
            request["code"]["filename"] = filename
        return request

    @property
    def _owner(self) -> Json:
        if version := names.qualifier_of(self.function.name):
            return FUNCTION_VERSION.owner_reference(Metadata(name=version, uid=self.function.uid))
        return FUNCTION.owner_reference(self.function)

    def _code(self) -> Code:
        code = self.spec.code
        if code.literal or not code.url:
            return {"literal": code.literal} if code.literal else {}
        url, sha256 = code.url, code.checksum.sum
        if self.code_urls and (stored := self.code_urls.archive(self.function.namespace, url)):
            url, sha256 = self.code_urls.download(self.function.namespace, url), sha256 or stored.sha256
        return {"url": url, "sha256": sha256} if sha256 else {"url": url}

    @cached_property
    def _template(self) -> Template:
        function, runtime = self.spec.function, self.spec.environment
        if runtime is None:
            return Template(
                purpose="container",
                is_fdk=function.is_fdk,
                container_name=next((each.get("name", "") for each in function.podspec.get("containers", [])), ""),
                podspecs=(function.podspec,),
                resources=merged_resources({}, function.resources),
                grace_seconds=function.podspec.get("terminationGracePeriodSeconds", 0),
            )
        return _runtime_template(function.environment.name, runtime, self.spec.service_account, function.resources)

    @cached_property
    def _template_with_variables(self) -> Template:
        return with_inputs(self._template, self.spec.function, self.inputs, inline=self.inline_inputs)

    def _own_pool(self, template: Template) -> Group:
        version = digest(template.hashed())
        environment = self.environment.metadata if self.environment else None
        labels = environment.labels | names.environment_labels(environment) if environment else {}
        return Group(
            namespace=self.function.namespace,
            name=names.pool_name(self.function, digest([version, self.function.uid])),
            owner=self._owner,
            template=template,
            version=version,
            size=0,
            labels=self.function.labels
            | labels
            | names.function_labels(self.function)
            | {names.EXECUTOR_TYPE: self.spec.function.executor},
            annotations=environment.annotations if environment else {},
        )


def environment_pool(environment: Environment) -> Group:
    account = environment.metadata.annotations.get(SERVICE_ACCOUNT_ANNOTATION, "")
    template = _runtime_template(environment.metadata.name, environment.spec, account, {})
    return _pool(environment, template, environment.spec.warm_workers)


def merged_resources(environment: Json, function: Json) -> Json:
    """The function's values win, but for the zeros that Fission's CLI writes where none was given."""
    merged = {
        bound: {
            name: amount
            for source in (environment, function)
            for name, amount in source.get(bound, {}).items()
            if str(amount) not in ("0", "")
        }
        for bound in ("requests", "limits")
    }
    return {bound: amounts for bound, amounts in merged.items() if amounts}


def _runtime_template(name: str, runtime: EnvironmentSpec, service_account: str, resources: Json) -> Template:
    return Template(
        container_name=names.label_value(name.replace(".", "-")),
        image=runtime.runtime.image,
        container=runtime.runtime.container,
        podspecs=(runtime.runtime.podspec,) if runtime.runtime.podspec else (),
        resources=merged_resources(runtime.resources, resources),
        grace_seconds=runtime.termination_grace_period,
        pull_secret=runtime.image_pull_secret,
        service_account=service_account,
        external_network=runtime.allow_access_to_external_network,
    )


def _pool(environment: Environment, template: Template, size: int) -> Group:
    metadata, version = environment.metadata, digest(template.hashed())
    return Group(
        namespace=metadata.namespace,
        name=names.pool_name(metadata, digest([version, metadata.uid])),
        owner=ENVIRONMENT.owner_reference(metadata),
        template=template,
        version=version,
        size=size,
        labels=metadata.labels
        | names.environment_labels(metadata)
        | {names.EXECUTOR_TYPE: "poolmgr", names.MANAGED: "true"},
        annotations=metadata.annotations,
    )


def _metrics(strategy: ExecutionStrategy) -> tuple[Json, ...]:
    percent = strategy.target_cpu_percent
    if not 0 < percent < 100:
        if strategy.hpa_metrics:
            return tuple(strategy.hpa_metrics)
        percent = DEFAULT_CPU_PERCENT
    return utilization("cpu", percent), *strategy.hpa_metrics
