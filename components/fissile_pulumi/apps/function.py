"""The `Function` component."""

import base64
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, cast

import pulumi
from pulumi import Input, Output

from fissile.client import manifests
from fissile.client.api import Api
from fissile.client.deploy import projects
from fissile.client.deploy.projects import Project
from fissile.client.inspect import waiter
from fissile.client.packaging import archives
from fissile.client.packaging.packing import Packed, pack_project
from fissile.client.packaging.storage import Storage
from fissile.model.builtins import LANGUAGES
from fissile.model.kinds import CONFIG_MAP, FUNCTION, PACKAGE, SECRET
from fissile.model.resources.function import utilization
from fissile.model.resources.httptrigger import Method
from fissile.model.schema.fields import Json
from fissile_pulumi.apps.base import AppComponent, Callee, metadata_of, present
from fissile_pulumi.apps.environment import Environment, Language, builtin_for
from fissile_pulumi.apps.route import HttpTrigger
from fissile_pulumi.settings.parse import SettingsError

Variables = Mapping[str, Input[str | int | float | bool]]


class Function(Callee):
    """Deploys code or an image, with an optional route. `up` waits until it loads, or fails with its traceback."""

    url: Output[str]  # the URL of its route; empty if it has none

    def __init__(
        self,
        name: str,
        *,
        code: str | os.PathLike[str] | None = None,
        route: str | None = None,
        prefix: str | None = None,
        methods: Sequence[Method] | None = None,
        environment: Environment | str | None = None,
        entrypoint: str | None = None,
        build: bool | None = None,
        build_command: str | None = None,
        image: Input[str] | None = None,
        port: int = 8888,
        variables: Variables | None = None,
        secrets: Sequence[Input[str]] = (),
        configmaps: Sequence[Input[str]] = (),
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
        :param code: A file or a folder. Its language, entry point and need for a build are detected unless given.
        :param environment: An `Environment`, a built-in language, or the name of an Environment that exists.
        :param entrypoint: The handler, such as `main.handler`.
        :param build: Whether the code is a source that needs a build.
        :param build_command: Replaces the environment's build command.
        :param image: In place of `code`: a container image that serves HTTP.
        :param port: The port on which `image` listens.
        :param variables: Environment variables, set before the code is imported. An Output is passed in a Secret.
        :param secrets: The names of Secrets to mount under `/secrets`.
        :param configmaps: The names of ConfigMaps to mount under `/configs`.
        :param executor: The default is `poolmgr`, or `newdeploy` if `min_scale`, `max_scale` or `target_cpu` is given.
        :param concurrency: For `poolmgr`, the most workers.
        :param requests_per_pod: For `poolmgr`, how many calls a worker takes at once.
        :param retain_pods: For `poolmgr`, how many workers stay when it is idle.
        :param once_only: For `poolmgr`, use each worker for one call only.
        :param min_scale: For `newdeploy` and images, the fewest workers. The default is 1.
        :param max_scale: For `newdeploy` and images, the most workers. The default is `min_scale`, or 1 if that is 0.
        :param target_cpu: For `newdeploy` and images, the CPU use to scale on, in percent of the request.
        :param timeout_seconds: How long one call may take.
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
        if image is not None and build_command is not None:
            raise SettingsError(f"{self.title} is an image, so it takes no build_command.")
        if isinstance(secrets, str) or isinstance(configmaps, str):
            raise SettingsError(f"{self.title} takes a list of names for secrets and for configmaps.")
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
            **present({"functionTimeout": timeout_seconds, "idletimeout": idle_seconds, "resources": resources}),
            **pooled,
        }
        metadata = metadata_of(labels)
        placeholders: Json = {"env": [{"name": key, "value": ""} for key in variables or {}]}  # to check their names
        self.check(FUNCTION, spec | placeholders | ({} if image is None else self._container("image", port)), metadata)

        made: Environment | None = None
        if code is None:
            spec |= self._container(image, port)
        else:
            if isinstance(environment, Environment):
                made, environment = environment, environment.language or environment.object_name
            with self.checking():
                project = projects.examine(Path(code), environment, entrypoint, True if build_command else build)
            if not made and project.environment in LANGUAGES:
                made = builtin_for(self, cast(Language, project.environment), opts)
            runs_in = made.object_name if made else project.environment
            package = _declare_package(self, project, runs_in, build_command)
            spec["environment"] = self._reference(runs_in)
            spec["package"] = present(
                {"packageref": self._reference(package), "functionName": project.entrypoint or None}
            )
            spec |= present({"style": project.style or None, "command": project.command or None})
        spec |= present(
            {
                "env": _declare_variables(self, variables or {}) or None,
                "secrets": [self._reference(one) for one in secrets] or None,
                "configmaps": [self._reference(one) for one in configmaps] or None,
            }
        )
        self.resource = self.declare(FUNCTION, spec, metadata, [made.resource] if made else [])

        def load(api: Api, namespace: str) -> str:
            if wait and not pulumi.runtime.is_dry_run():
                waiter.retry_failed_build(api, namespace, self.object_name)
                waiter.wait_for_function(api, namespace, self.object_name, wait_seconds, self.report)
            return self.object_name

        self.loaded = self.once_live(self.resource, load)
        self.url = Output.from_input("")
        if route is not None or prefix is not None or methods is not None:
            self.url = HttpTrigger(
                name,
                function=self,
                route=route,
                prefix=prefix,
                methods=methods,
                wait=wait,
                object_name=self.object_name,
                opts=self.child(),
            ).url
        self.register_outputs({"url": self.url, "loaded": self.loaded})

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


def _declare_package(owner: AppComponent, project: Project, environment: str, build_command: str | None) -> Output[str]:
    """Gives the Package's name, which changes with the code."""
    with owner.checking():
        packed = pack_project(project.path)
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


def _declare_variables(owner: AppComponent, variables: Variables) -> list[Json]:
    """The Function's `env`. A value that comes from another resource may be secret, so it is passed in a Secret.

    New values make a new Secret, and so a new Revision, which `up` then waits for.
    """

    def text(name: str, value: object) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, float) and value.is_integer():
            return str(int(value))  # every number comes from Pulumi as a float
        if not isinstance(value, str | int | float):
            raise SettingsError(f"{owner.title}: the variable {name} is {type(value).__name__}.", "Make it a string.")
        return str(value)

    def encoded(name: str) -> Output[str]:
        return Output.from_input(variables[name]).apply(
            lambda value: base64.b64encode(text(name, value).encode()).decode()
        )

    later = [name for name, value in variables.items() if isinstance(value, Output) or hasattr(value, "__await__")]
    entries: Json = {name: {"value": text(name, value)} for name, value in variables.items() if name not in later}
    if later:
        secret = owner.declare_versioned(SECRET, "variables", data={name: encoded(name) for name in later})
        secret_name = Output.unsecret(secret.metadata["name"])
        entries |= {name: {"valueFrom": {"secretKeyRef": {"name": secret_name, "key": name}}} for name in later}
    return [{"name": name, **entries[name]} for name in sorted(entries)]
