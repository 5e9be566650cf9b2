"""The `Function` component."""

import base64
import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

import msgspec
import pulumi
from pulumi import Input, Output

from fissile.client import manifests, releases
from fissile.client.api import Api
from fissile.client.deploy import envsecrets, fields, guarding, interpreters, packing, projects, tools
from fissile.client.deploy.config import Config, variable_text
from fissile.client.deploy.projects import Project
from fissile.client.inspect import waiter
from fissile.client.inspect.tools import wait_for_tool
from fissile.client.packaging import archives
from fissile.client.packaging.packing import Packed
from fissile.client.packaging.storage import Storage
from fissile.model.builtins import language_of
from fissile.model.kinds import CONFIG_MAP, FUNCTION, HTTP_TRIGGER, PACKAGE, SECRET
from fissile.model.resources.function import utilization
from fissile.model.resources.httptrigger import CorsConfig, IngressConfig, RouteMethod
from fissile.model.schema.fields import Json
from fissile_pulumi.apps import inputs
from fissile_pulumi.apps.base import AppComponent, Callee, metadata_of, present
from fissile_pulumi.apps.environment import Environment, environment_for
from fissile_pulumi.apps.events import TimeTrigger
from fissile_pulumi.apps.project import Settings, examine, settings_of, with_template
from fissile_pulumi.apps.route import HttpTrigger
from fissile_pulumi.settings.parse import SettingsError

Variables = Mapping[str, Input[str | int | float | bool]]


class Function(Callee):
    """Deploys code or an image, with any route and schedule. `up` waits until it loads, or fails with its traceback."""

    url: Output[str]  # the URL of its route; empty if it has none
    has_route: bool  # whether it has one, which is named like it

    def __init__(
        self,
        name: str,
        *,
        code: str | os.PathLike[str] | None = None,
        route: bool | str | None = None,
        prefix: str | None = None,
        host: str | None = None,
        methods: Sequence[RouteMethod] | None = None,
        ingress: bool | None = None,
        ingress_tls: str | None = None,
        gateway: bool | str | None = None,
        auth: Literal["apikey", "jwt", "none"] | None = None,
        jwt_issuer: str | None = None,
        jwt_audience: str | Sequence[str] | None = None,
        jwks_url: str | None = None,
        rate_limit: str | None = None,
        cors_origins: Sequence[str] | None = None,
        cors_methods: Sequence[str] | None = None,
        cors_headers: Sequence[str] | None = None,
        cors_expose_headers: Sequence[str] | None = None,
        cors_credentials: bool | None = None,
        cors_max_age: int | str | None = None,
        schedule: str | None = None,
        expose_as_mcp: bool | None = None,
        tool_name: str | None = None,
        tool_description: str | None = None,
        tool_input_schema: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        tool_output_schema: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        tool_alias: str | None = None,
        environment: Environment | str | None = None,
        entry: str | None = None,
        entrypoint: str | None = None,
        command: str | None = None,
        style: Literal["handler", "app", "lambda", "lambda-v1"] | None = None,
        build: bool | None = None,
        build_command: str | None = None,
        image: Input[str] | None = None,
        port: int = 8888,
        variables: Variables | None = None,
        env_file: str | os.PathLike[str] | None = None,
        secrets: Sequence[Input[str]] | Mapping[str, str] = (),
        configmaps: Sequence[Input[str]] = (),
        env_from: Sequence[inputs.EnvFrom] = (),
        secret_mounts: Mapping[str, Input[str]] | None = None,
        configmap_mounts: Mapping[str, Input[str]] | None = None,
        timeout: int | str | None = None,
        streaming: bool | inputs.Streaming | None = None,
        memory: int | str | None = None,
        scale: Mapping[str, int] | str | None = None,
        provisioned_concurrency: int | None = None,
        provisioned_schedule: Sequence[Mapping[str, str | int] | str] | None = None,
        async_retry_max_attempts: int | None = None,
        async_max_age: int | str | None = None,
        async_on_success: str | None = None,
        async_on_failure: str | None = None,
        invocation_mode: Literal["async", "sync"] | None = None,
        versioning: Literal["auto", "manual"] | None = None,
        retain_versions: int | None = None,
        canary: bool | None = None,
        canary_step: int | None = None,
        canary_interval: int | str | None = None,
        canary_threshold: int | None = None,
        canary_min_calls: int | None = None,
        executor: Literal["poolmgr", "newdeploy"] | None = None,
        concurrency: int | None = None,
        requests_per_pod: int | None = None,
        retain_pods: int | None = None,
        once_only: bool | None = None,
        min_scale: int | None = None,
        max_scale: int | None = None,
        target_cpu: int | None = None,
        timeout_seconds: int | None = None,
        idle_seconds: int | None = None,
        resources: Json | None = None,
        wait: bool = True,
        wait_seconds: float = waiter.DEFAULT_SECONDS,
        labels: Mapping[str, str] | None = None,
        namespace: Input[str] | None = None,
        object_name: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """
        :param code: A file or a folder. What neither an argument nor the folder's project file gives is detected.
        :param route: One path, `True` for every path under `/NAME`, or `False` for none despite a project file.
        :param prefix: In place of `route`: every path under this one.
        :param host: Serve it on this host alone, at `/` unless a path is given.
        :param methods: The default is every method for an app or a Lambda handler, and otherwise the usual six.
        :param ingress: Also makes an Ingress for `host`.
        :param ingress_tls: That Ingress's TLS Secret.
        :param gateway: Also exposes `host` on that Gateway, as `NAMESPACE/NAME`. True is the install's default.
        :param auth: What callers must send. Once it is set, only `"none"` opens the route again.
        :param jwt_issuer: For `jwt`, which it implies: the URL that tokens have as `iss`.
        :param jwt_audience: For `jwt`: what tokens must have as `aud`. Of several, one will do.
        :param jwks_url: For `jwt`: where the issuer's keys are, if they cannot be discovered.
        :param rate_limit: Such as `"10/m"`, for each key, token subject or client address. `"none"` removes it.
        :param cors_origins: The origins that browsers may call from, or `["*"]`. The router then handles CORS.
        :param cors_methods: The methods that they may use. The default is the route's.
        :param cors_headers: The headers that they may send, besides those of `auth`.
        :param cors_expose_headers: The response headers that they may read.
        :param cors_credentials: They may send cookies.
        :param cors_max_age: How long they keep a preflight, such as `"10m"`.
        :param schedule: Also call it on this schedule, such as `0 3 * * *`.
        :param expose_as_mcp: Offers it as an MCP tool at the router's `/mcp`. Any `tool_` argument implies this.
        :param tool_name: The tool's name. The default is `NAMESPACE-NAME`.
        :param tool_description: What the tool does. The default is a Python handler's docstring.
        :param tool_input_schema: A JSON Schema or its file. The default follows from a Python handler's type hints.
        :param tool_output_schema: The same for its result.
        :param tool_alias: The alias that the tool calls.
        :param environment: An `Environment`, a built-in language, or the name of an Environment that exists.
        :param entry: The app or the handler, such as `app.main:app`.
        :param entrypoint: The same as `entry`.
        :param command: In place of `entry`: a shell command that starts a server on `$PORT`.
        :param style: How the code is called.
        :param build: Whether the code is a source that needs a build.
        :param build_command: Replaces the environment's build command.
        :param image: In place of `code`: a container image that serves HTTP.
        :param port: The port on which `image` listens.
        :param variables: Environment variables, set before the code is imported. An Output is passed in a Secret.
        :param env_file: A `.env` file. Its values are passed in a Secret, and are secret in the state.
        :param secrets: The names of Secrets to mount under `/secrets`, or a mapping from variables to `SECRET:KEY`.
        :param configmaps: The names of ConfigMaps to mount under `/configs`.
        :param env_from: Objects whose keys all become variables, such as `{"secret": "db", "prefix": "DB_"}`.
        :param secret_mounts: Folders under `/secrets`, each with the name of the Secret to put there.
        :param configmap_mounts: Folders under `/configs`, each with the name of the ConfigMap to put there.
        :param timeout: How long one call may take, such as `300` or `"5m"`.
        :param streaming: `True`, or any of `protocol`, `idle` and `max`: limits on streams, in place of `timeout`.
        :param memory: Each worker's memory limit, such as `512` or `"1G"`.
        :param scale: Any of `min` and `max`, the fewest and the most workers, and `calls`, each one's calls at once.
        :param provisioned_concurrency: For `poolmgr`, workers to start and keep warm with no call.
        :param provisioned_schedule: Windows with another number, each with `start`, `duration`, `target` and a `name`.
        :param async_retry_max_attempts: How many attempts an async call gets, the first included. The default is 8.
        :param async_max_age: How long an async call may wait and be retried, such as `"30m"`. The default is 6 hours.
        :param async_on_success: The name of a function that gets the result of each async call.
        :param async_on_failure: The name of a function that hears of each async call that is given up.
        :param invocation_mode: `async` makes its route store every call and respond 202, and `sync` none.
        :param versioning: `auto` publishes a version of each change, and `manual` leaves that to an `Alias` or the CLI.
        :param retain_versions: How many of the newest versions stay, besides those in use. The default is 10.
        :param canary: Gives each change its calls in steps, and rolls back if they fail. `up` waits for step one.
        :param canary_step: The percentage of calls that each step moves. The default is 20.
        :param canary_interval: How long each step is watched. The default is `"1m"`.
        :param canary_threshold: The percentage of failed calls above which it rolls back. The default is 10.
        :param canary_min_calls: How many calls the new code must get in each step. The default is 20.
        :param executor: The default is `poolmgr`, or `newdeploy` if `min_scale`, `max_scale` or `target_cpu` is given.
        :param concurrency: For `poolmgr`, the most workers.
        :param requests_per_pod: For `poolmgr`, how many calls a worker takes at once.
        :param retain_pods: For `poolmgr`, how many workers stay when it is idle.
        :param once_only: For `poolmgr`, use each worker for one call only.
        :param min_scale: For `newdeploy` and images, the fewest workers. The default is 1.
        :param max_scale: For `newdeploy` and images, the most workers. The default is `min_scale`, or 1 if that is 0.
        :param target_cpu: For `newdeploy` and images, the CPU use to scale on, in percent of the request.
        :param timeout_seconds: The same as `timeout`.
        :param idle_seconds: How long an idle worker is kept.
        :param resources: Kubernetes `requests` and `limits`.
        :param wait_seconds: How long `up` waits for it to build and load.
        """
        if namespace is None and isinstance(environment, Environment):
            namespace = environment.given_namespace
        super().__init__("Function", name, object_name, namespace, opts)
        if (code is None) == (image is None):
            raise SettingsError(f"{self.title} needs either code or an image.")
        if image is not None and any(one is not None for one in (environment, entrypoint, build, executor)):
            raise SettingsError(f"{self.title} is an image, so it takes no environment, entrypoint, build or executor.")
        for argument, value in {"build_command": build_command, "entry": entry, "command": command}.items():
            if image is not None and value is not None:
                raise SettingsError(f"{self.title} is an image, so it takes no {argument}.")
        if isinstance(secrets, str) or isinstance(configmaps, str):
            raise SettingsError(f"{self.title} takes a list of names for secrets and for configmaps.")
        if isinstance(methods, str):
            raise SettingsError(f"{self.title} takes a list of methods, such as [{methods!r}].")
        made: Environment | None = None
        if isinstance(environment, Environment):
            made, environment = environment, environment.language or environment.object_name
        entries = (
            secrets if isinstance(secrets, Mapping) else [one for one in secrets if isinstance(one, str) and "=" in one]
        )
        mounted = [one for one in secrets if one not in entries]
        given = Config(
            environment=environment,
            entry=entrypoint,
            build=True if build_command else build,
            route=manifests.rooted(route) or None if isinstance(route, str) else route,
            prefix=manifests.rooted(prefix or "") or None,
        )
        keys: Json = {"entry": entry, "command": command, "style": style, "env_file": env_file, "secrets": entries}
        keys |= {"timeout": timeout, "memory": memory, "scale": scale, "schedule": schedule, "host": host}
        keys |= {"provisioned_concurrency": provisioned_concurrency, "provisioned_schedule": provisioned_schedule}
        keys |= {"async_retry_max_attempts": async_retry_max_attempts, "async_max_age": async_max_age}
        keys |= {"async_on_success": async_on_success, "async_on_failure": async_on_failure}
        keys |= {"invocation_mode": invocation_mode, "auth": auth, "rate_limit": rate_limit}
        keys |= {"jwt_issuer": jwt_issuer, "jwt_audience": jwt_audience, "jwks_url": jwks_url}
        keys |= {"cors_origins": cors_origins, "cors_methods": cors_methods, "cors_headers": cors_headers}
        keys |= {"cors_expose_headers": cors_expose_headers, "cors_credentials": cors_credentials}
        keys |= {"cors_max_age": cors_max_age, "expose_as_mcp": expose_as_mcp, "tool_name": tool_name}
        keys |= {"tool_description": tool_description, "tool_alias": tool_alias}
        keys |= {"tool_input_schema": tool_input_schema, "tool_output_schema": tool_output_schema}
        keys |= {"versioning": versioning, "retain_versions": retain_versions, "canary": canary}
        keys |= {"canary_step": canary_step, "canary_interval": canary_interval}
        keys |= {"canary_threshold": canary_threshold, "canary_min_calls": canary_min_calls}
        direct = {"timeout_seconds": timeout_seconds, "resources": (resources or {}).get("limits", {}).get("memory")}
        direct |= {"retain_pods": retain_pods, "concurrency": concurrency, "requests_per_pod": requests_per_pod}
        with self.checking():
            settings = settings_of(
                None if code is None else Path(code),
                given._replace(methods=None if methods is None else tuple(methods)),
                keys | {"ingress": ingress, "ingress_tls": ingress_tls, "gateway": gateway},
                direct | {"min_scale": min_scale, "max_scale": max_scale},
                lambda warning: pulumi.log.warn(warning, self),
            )
            project = None if code is None else examine(Path(code), settings)
            if project:
                settings = with_template(settings, project, has_timeout=timeout_seconds is not None)
        variables = {**settings.secret_values, **(variables or {})}
        strategy = self._strategy("container" if image is not None else executor, min_scale, max_scale, target_cpu)
        pooled = {"concurrency": concurrency, "requestsPerPod": requests_per_pod}
        pooled = present(pooled | {"retainPods": retain_pods, "onceOnly": once_only})
        if pooled and strategy["ExecutorType"] != "poolmgr":
            raise SettingsError(
                f"{self.title}: only poolmgr takes concurrency, requests_per_pod, retain_pods, once_only."
            )
        spec: Json = {
            "environment": {"namespace": ""},
            "package": {},
            "InvokeStrategy": {"StrategyType": "execution", "ExecutionStrategy": strategy},
            **present(
                {"functionTimeout": timeout_seconds, "idletimeout": idle_seconds, "resources": deepcopy(resources)}
            ),
            **pooled,
        }
        with self.checking():
            fields.write_function(spec, "", settings.fields)
        plain, from_file = spec.pop("env", []), [one["name"] for one in spec.pop("secrets", [])]
        metadata = metadata_of(labels)
        placeholders: Json = {"env": [{"name": key, "value": ""} for key in variables]}  # to check their names
        self.check(FUNCTION, spec | placeholders | ({} if image is None else self._container("image", port)), metadata)

        after: list[pulumi.Resource] = []
        if project is None:
            spec |= self._container(image, port) | present(
                {"style": projects.STYLES[settings.config.style or "handler"] or None}
            )
        else:
            code_fields, after = self._declare_code(project, spec, settings, made, build_command, opts)
            spec |= code_fields
        declared, secret = _declare_variables(self, variables)
        env = {one["name"]: one for one in (*plain, *declared)}
        mounted += [one for one in from_file if one not in mounted]
        spec |= present(
            {
                "env": [env[key] for key in sorted(env)] or None,
                "secrets": [self._reference(one) for one in mounted] or None,
                "configmaps": [self._reference(one) for one in configmaps] or None,
            }
        )
        inputs.write(self, spec, env_from, secret_mounts or {}, configmap_mounts or {}, streaming)
        self._route: HttpTrigger | None = None
        self._gains_guard = self._finds_route_open(settings)
        guard = None if self._gains_guard is None else self._gains_guard.apply(self._guard_if)
        self.resource = self.declare(
            FUNCTION, spec, metadata, [*after, *([cast(Any, guard)] if guard is not None else [])]
        )

        def load(api: Api, namespace: str, secret: str) -> str:
            if not pulumi.runtime.is_dry_run():
                envsecrets.take_over(api, namespace, self.object_name, secret)
            if wait and not pulumi.runtime.is_dry_run():
                waiter.retry_failed_build(api, namespace, self.object_name)
                waiter.wait_for_function(api, namespace, self.object_name, wait_seconds, self.report)
                releases.wait_for_release(api, namespace, self.object_name, wait_seconds, self.report, to_the_end=False)
                if "tool" in spec and (warning := wait_for_tool(api, namespace, self.object_name, wait_seconds)):
                    self._loop.call_soon_threadsafe(pulumi.log.warn, warning, self)  # this is not the loop's thread
            return self.object_name

        known = Output.from_input("") if pulumi.runtime.is_dry_run() else secret  # a preview may not have its name
        self.loaded = known.apply(lambda name: self.once_live(self.resource, partial(load, secret=name)))
        self.url = self._declare_route(settings, bool(spec.get("style") or spec.get("command")), wait)
        if cron := settings.config.schedule:
            own = self._once_loaded()
            TimeTrigger(name, function=self, cron=cron, wait=wait, object_name=self.object_name, opts=own)
        self.register_outputs({"url": self.url, "loaded": self.loaded})

    def _declare_code(
        self,
        project: Project,
        spec: Json,
        settings: Settings,
        made: Environment | None,
        build_command: str | None,
        opts: pulumi.ResourceOptions | None,
    ) -> tuple[Json, list[pulumi.Resource]]:
        """Gives the Function's fields, and what it must be made after. `spec` gains the code's own defaults."""
        with self.checking():
            if made and settings.config.choices.build is None and language_of(project.environment) == "python":
                # The build checks that this Environment has the declared version.
                project = project._replace(needs_build=project.needs_build or bool(interpreters.declared(project.path)))
        fields.write_function(spec, "", fields.of_project(project, spec))
        guessed = projects.guesses_of(project, settings.config.choices)
        for line in (projects.describe(project, guessed), *project.notes):
            pulumi.log.info(line, self)
        runs_in: Input[str] = made.object_name if made else project.environment
        after: list[pulumi.Resource] = [made.resource] if made else []
        if not made and language_of(project.environment):
            runs_in, after = environment_for(self, project, opts)
        package = _declare_package(self, project, runs_in, build_command, settings.private)
        return {
            "environment": self._reference(runs_in),
            "package": present({"packageref": self._reference(package), "functionName": project.entrypoint or None}),
            **present({"style": project.style or None, "command": project.command or None}),
        }, after

    def _declare_route(self, settings: Settings, is_app: bool, wait: bool) -> Output[str]:
        """Gives its URL. What code is detected to be never exposes it: only a project file or an argument does."""
        config = settings.config
        by_file = settings.has_file and not settings.fields.get(tools.EXPOSE)  # a tool needs a key
        self.has_route = config.route is not False and bool(by_file or config.routing or config.methods is not None)
        if not self.has_route:
            if is_app and config.route is None:
                pulumi.log.info(f"It has no route of its own. route=True serves it under /{self.object_name}.", self)
            return Output.from_input("")
        with self.checking():
            spec = fields.new_route(self.object_name, is_app, settings.fields)
        self._route = HttpTrigger(
            self.name,
            function=self if self._gains_guard is None else self.object_name,
            namespace=self.namespace,
            gateway=config.gateway,
            route=spec["relativeurl"] or None,
            prefix=spec.get("prefix"),
            host=spec.get("host"),
            methods=spec["methods"] if config.methods is None else cast(Any, config.methods),
            ingress=IngressConfig(tls=config.ingress_tls or "") if spec.get("createingress") else None,
            cors=msgspec.convert(spec["corsConfig"], CorsConfig) if "corsConfig" in spec else None,
            invocation_mode=spec.get("invocationMode"),
            **{key: value for key, value in guarding.of_route(spec).items() if key in guarding.GUARDS},
            wait=wait,
            object_name=self.object_name,
            opts=self._once_loaded(unless=self._gains_guard),
        )
        return Output.all(self._route.url, self.loaded).apply(lambda values: str(values[0]))

    def _finds_route_open(self, settings: Settings) -> Output[bool] | None:
        """Whether its route exists, and has yet to get its `auth`. None if it declares none."""
        config = settings.config
        if config.auth not in ("apikey", "jwt") and not config.jwt_issuer:
            return None

        def is_open(api: Api, namespace: str) -> bool:
            live = api.read(HTTP_TRIGGER, namespace, self.object_name)
            return bool(live and not live.spec.auth_type and api.find(FUNCTION, namespace, self.object_name))

        return self.ask_first(is_open, False)

    def _guard_if(self, is_open: bool) -> pulumi.Resource | None:
        """The new code may rely on the guard, and so comes after it."""
        return self._route.resource if is_open and self._route else None

    def _once_loaded(self, unless: Output[bool] | None = None) -> pulumi.ResourceOptions:
        """For a trigger, so that code which does not load leaves the version before it at its route and schedule."""
        loaded: Any = self.loaded.apply(lambda _: [self.resource])
        after = loaded if unless is None else unless.apply(lambda goes_first: [] if goes_first else loaded)
        return self.child().merge(pulumi.ResourceOptions(depends_on=after))

    def _strategy(self, executor: str | None, least: int | None, most: int | None, cpu: int | None) -> Json:
        scaled = any(one is not None for one in (least, most, cpu))
        executor = executor or ("newdeploy" if scaled else "poolmgr")
        if executor == "poolmgr":
            if scaled:
                raise SettingsError(
                    f"{self.title}: poolmgr takes no min_scale, max_scale or target_cpu.", "Use newdeploy."
                )
            return {"ExecutorType": executor}
        least = 1 if least is None else least
        most = max(least, 1) if most is None else most
        metrics = [utilization("cpu", cpu)] if cpu else None
        return present({"ExecutorType": executor, "MinScale": least, "MaxScale": most, "hpaMetrics": metrics})

    def _container(self, image: Any, port: int) -> Json:
        ports = [{"name": manifests.CONTAINER_PORT_NAME, "containerPort": port}]
        return {"podspec": {"containers": [{"name": self.object_name, "image": image, "ports": ports}]}}

    def _reference(self, name: Input[str]) -> Json:
        return {"namespace": self.namespace, "name": name}


def _declare_package(
    owner: AppComponent, project: Project, environment: Input[str], build_command: str | None, private: list[Path]
) -> Output[str]:
    """Gives the Package's name, which changes with the code."""
    with owner.checking():
        packed = packing.pack(project, private)
    if packed.note:
        pulumi.log.info(packed.note, owner)
    archive: Input[Json] = archives.literal(packed) if archives.is_inline(packed) else _stored(owner, packed)
    spec = present(
        {
            "environment": {"namespace": owner.namespace, "name": environment},
            "source" if project.needs_build else "deployment": archive,
            "buildcmd": build_command,
        }
    )
    return owner.declare_versioned(PACKAGE, "code", spec=spec).metadata["name"]


def _stored(owner: AppComponent, packed: Packed) -> Output[Json]:
    """The Archive follows from the code and the namespace alone, so a preview knows it and uploads nothing."""
    named = owner.namespace.apply(lambda namespace: archives.stored(namespace, packed))
    # Only an object's uid tells a real cluster from rendering. The Package cannot be that object, as its build
    # would start before its source was there.
    witness = owner.declare_versioned(CONFIG_MAP, "upload")
    if pulumi.runtime.is_dry_run():
        return named

    def upload(api: Api, namespace: str) -> str:
        owner.report(f"storing {packed.size:,} bytes of code")
        return str(Storage(api, namespace).upload(packed))

    return owner.once_live(witness, upload).apply(lambda _: named)


def _declare_variables(owner: AppComponent, variables: Variables) -> tuple[list[Json], Output[str]]:
    """The Function's `env`, and the name of the Secret for the values of other resources, which may be secret.

    New values make a new Secret, and so a new Revision, which `up` then waits for.
    """

    def text(name: str, value: object) -> str:
        try:
            return variable_text(value)
        except ValueError:
            message = f"{owner.title}: the variable {name} is {type(value).__name__}."
            raise SettingsError(message, "Make it a string with no NUL.") from None

    def encoded(name: str) -> Output[str]:
        return Output.from_input(variables[name]).apply(
            lambda value: base64.b64encode(text(name, value).encode()).decode()
        )

    later = [name for name, value in variables.items() if isinstance(value, Output) or hasattr(value, "__await__")]
    entries: Json = {name: {"value": text(name, value)} for name, value in variables.items() if name not in later}
    secret_name = Output.from_input("")
    if later:
        data = {name: encoded(name) for name in later}
        secret = owner.declare_versioned(SECRET, "variables", is_retained=True, data=data)
        secret_name = Output.unsecret(secret.metadata["name"])
        entries |= {name: {"valueFrom": {"secretKeyRef": {"name": secret_name, "key": name}}} for name in later}
    return [{"name": name, **entries[name]} for name in sorted(entries)], secret_name
