"""`Environment`, and the built-in ones that a stack's functions share without declaring them."""

import hashlib
from collections.abc import Mapping
from typing import Literal
from weakref import WeakKeyDictionary

import pulumi
from pulumi import Input, Output

from fissile.client import manifests
from fissile.client.deploy import interpreters, runtimes
from fissile.client.deploy.projects import Project
from fissile.images import catalog
from fissile.model import builds
from fissile.model.builtins import LANGUAGES, VARIANTS, language_of
from fissile.model.kinds import ENVIRONMENT
from fissile.model.resources.revision import SERVICE_ACCOUNT_ANNOTATION
from fissile.model.schema.fields import Json
from fissile_pulumi.apps.base import AppComponent, metadata_of, present
from fissile_pulumi.objects import KubernetesObject
from fissile_pulumi.settings.parse import SettingsError

Language = Literal["python", "node", "bash", "ruby", "php", "go"]

_shared: "WeakKeyDictionary[pulumi.Resource, dict[str, Environment]]" = WeakKeyDictionary()  # by stack
# What the Platform of a stack will have, by its provider. The cluster says so only once `up` has got that far.
_pythons: "WeakKeyDictionary[pulumi.Resource, dict[object, interpreters.Releases]]" = WeakKeyDictionary()


class Environment(AppComponent):
    """A runtime and its warm pool. Declare one to change its pool, its limits or its image."""

    language: str | None  # the built-in environment, if it is one
    resource: KubernetesObject  # its Kubernetes object

    def __init__(
        self,
        name: str,
        *,
        language: Language | str | None = None,
        image: Input[str] | None = None,
        builder_image: Input[str] | None = None,
        build_command: str | None = None,
        build_secret: str | None = None,
        build_seconds: int | None = None,
        version: Literal[1, 2, 3] = 3,
        pool_size: int = manifests.BUILTIN_POOL_SIZE,
        shared: bool = False,
        resources: Json | None = None,
        grace_seconds: int | None = None,
        pull_secret: Input[str] | None = None,
        keep_archive: bool | None = None,
        service_account: str | None = None,
        podspec: Json | None = None,
        labels: Mapping[str, str] | None = None,
        namespace: Input[str] | None = None,
        object_name: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """
        :param language: A built-in environment, such as `node` or `python-3-12`. With no image, the default is `name`.
        :param image: A runtime image that speaks Fission's environment protocol.
        :param builder_image: The image that builds sources.
        :param build_command: The command that it runs. With a `builder_image`, the default is `build`.
        :param build_secret: The Secret with the builds' package index, proxy and CA. The default is `fissile-build`.
        :param build_seconds: How long a build may take.
        :param version: The version of the protocol that `image` speaks.
        :param pool_size: How many warm, empty workers to keep.
        :param shared: Load all its functions into one worker.
        :param resources: Kubernetes `requests` and `limits`.
        :param grace_seconds: How long open calls have to finish when a worker stops.
        :param pull_secret: The Secret with which to pull its images.
        :param keep_archive: Do not unpack functions' archives.
        :param service_account: The account that its workers run as, for workload identity. The tenant must list it.
        :param podspec: A PodSpec that is merged into its workers' pods.
        """
        super().__init__("Environment", name, object_name, namespace, opts)
        self.language = language or (name if language_of(name) and image is None else None)
        if not language_of(self.language or "") and (language or image is None):
            raise SettingsError(f"{self.title} needs an image, or a language: one of {', '.join(LANGUAGES)}.")
        builtin = manifests.builtin_environment(self.language) if self.language else {"runtime": {}, "builder": {}}
        annotations = {
            SERVICE_ACCOUNT_ANNOTATION: service_account or None,
            builds.SECRET_ANNOTATION: build_secret,
            builds.TIMEOUT_ANNOTATION: None if build_seconds is None else f"{build_seconds}s",
        }
        metadata = metadata_of(labels, annotations)

        def spec(image: object, builder_image: object, pull_secret: object) -> Json:
            command = build_command or ("build" if builder_image is not None else None)
            return present(
                {
                    "version": version,
                    "runtime": builtin["runtime"] | present({"image": image, "podspec": podspec}),
                    "builder": (builtin["builder"] | present({"image": builder_image, "command": command})) or None,
                    "poolsize": pool_size,
                    "allowedFunctionsPerContainer": "infinite" if shared else None,
                    "resources": resources,
                    "terminationGracePeriod": grace_seconds,
                    "imagepullsecret": pull_secret,
                    "keeparchive": keep_archive,
                }
            )

        self.check(ENVIRONMENT, spec(None if image is None else "image", None, None), metadata)
        self.resource = self.declare(ENVIRONMENT, spec(image, builder_image, pull_secret), metadata)
        self.register_outputs({"namespace": self.namespace})


def announce_pythons(platform: pulumi.ComponentResource, releases: interpreters.Releases) -> None:
    if stack := pulumi.runtime.get_root_resource():
        _pythons.setdefault(stack, {})[platform.get_provider("kubernetes:core/v1:Namespace")] = releases


def environment_for(
    user: AppComponent, project: Project, opts: pulumi.ResourceOptions | None
) -> tuple[Input[str], list[pulumi.Resource]]:
    """The name of the built-in Environment that has the project's language and Python, and what to wait for."""
    with user.checking():
        declarations = interpreters.declared(project.path) if language_of(project.environment) == "python" else []
        runtime = runtimes.wanted(project)

    def fitting(releases: interpreters.Releases) -> Environment:
        with user.checking():
            if runtime:
                choice = runtimes.choose(runtime, releases)
            else:
                choice = interpreters.choose(declarations, project.environment, releases, is_cluster=True)
        if declarations and not choice.release and not project.needs_build:
            cause = f"{user.title} declares a Python version, and the cluster does not say which its image has."
            raise SettingsError(cause, "Pass build=True, so that the build checks it.")
        for note in choice.notes:
            pulumi.log.info(note, user)
        return builtin_for(user, choice.environment, opts)

    stack = pulumi.runtime.get_root_resource()
    if not (declarations or runtime):
        made = builtin_for(user, project.environment, opts)
    elif announced := _pythons.get(stack or user, {}).get(user.provider):
        made = fitting(announced)
    else:
        rendered = {"python": ""} if runtime else _rendered_pythons()
        asked = user.ask_first(lambda api, _: interpreters.at_hand(api), rendered)
        return Output.unsecret(asked.apply(lambda releases: fitting(releases).resource.metadata["name"])), []
    return made.object_name, [made.resource]


def _rendered_pythons() -> interpreters.Releases:
    """With no cluster to ask: the default image, and whichever variant the project needs."""
    variants = {name: name.removeprefix("python-") for name in VARIANTS.values()}
    return {"python": catalog.python_version(catalog.default_base("python")), **variants}


def builtin_for(user: AppComponent, language: str, opts: pulumi.ResourceOptions | None) -> Environment:
    """One per stack, provider and namespace. It is never the CLI's, which a destroy would take from others."""
    stack, place = pulumi.runtime.get_root_resource(), user.given_namespace
    owner = f"{pulumi.get_project()}/{pulumi.get_stack()}"
    if stack is None or not isinstance(place, str | None):
        # A namespace that is an Output cannot be told from another until it is too late to share.
        name = f"{user.name}/{language}"
        return Environment(
            name, language=language, namespace=place, object_name=_unique(language, owner, name), opts=user.child()
        )
    provider = user.provider.pulumi_resource_name if user.provider else None
    name = "/".join(filter(None, (provider, place, f"builtin-{language}")))
    made = _shared.setdefault(stack, {})
    if name not in made:
        providers = [user.provider] if user.provider else None
        own = pulumi.ResourceOptions(providers=providers, depends_on=opts.depends_on if opts else None)
        unique = _unique(language, owner, name)
        made[name] = Environment(name, language=language, namespace=place, object_name=unique, opts=own)
    return made[name]


def _unique(language: str, owner: str, name: str) -> str:
    return f"{language}-{hashlib.sha256(f'{owner}/{name}'.encode()).hexdigest()[:8]}"
