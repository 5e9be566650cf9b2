"""The `Alias` component."""

from collections.abc import Mapping
from typing import Any

import pulumi
from pulumi import Input, Output

from fissile.client import releases
from fissile.client.api import Api
from fissile.client.inspect import waiter
from fissile.model.kinds import FUNCTION, FUNCTION_ALIAS
from fissile.model.names import qualified
from fissile.model.resources.alias import object_name as name_of
from fissile.model.resources.version import full_name, version_name
from fissile_pulumi.apps.base import Callee, metadata_of, present
from fissile_pulumi.settings.parse import SettingsError


class Alias(Callee):
    """A name for one of a function's versions, which triggers can call. `up` waits until every router has moved."""

    version: Output[str]  # the name of its version

    def __init__(
        self,
        name: str,
        *,
        function: Callee | str,
        version: int | str | None = None,
        weight: int | None = None,
        secondary_version: int | str | None = None,
        alias: str | None = None,
        wait: bool = True,
        wait_seconds: float = waiter.DEFAULT_SECONDS,
        labels: Mapping[str, str] | None = None,
        namespace: Input[str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """
        :param function: A `Function`, or the name of one that exists.
        :param version: Such as `3` or `"v3"`. Otherwise each `up` publishes the present code, and moves to that.
        :param weight: The percentage of calls that stay with `version`.
        :param secondary_version: The version that takes the rest. With a `weight`, the default is the present code.
        :param alias: What callers name, if not `name`. Each function can have its own `prod`.
        :param wait_seconds: How long `up` waits for it to move.
        """
        declared = function if isinstance(function, Callee) else None
        super().__init__(
            "Alias", name, alias, declared.namespace if declared and namespace is None else namespace, opts
        )
        self._function = function.target if isinstance(function, Callee) else function
        if ":" in self._function:
            raise SettingsError(f"{self.title} takes a function, and not another alias.")
        if weight is not None and version is None:
            raise SettingsError(f"{self.title} has a weight, so it needs the version that keeps that share.")
        self._alias, self.object_name = self.object_name, name_of(self._function, self.object_name)

        primary, secondary = (
            one if one is None else full_name(self._function, str(one)) for one in (version, secondary_version)
        )
        spec: dict[str, Any] = {"functionName": self._function, "version": primary, "weight": weight}
        spec["secondaryVersion"] = secondary
        open_field = (
            "version" if version is None else "secondaryVersion" if weight is not None and not secondary else ""
        )
        metadata = metadata_of(labels)
        self.check(
            FUNCTION_ALIAS,
            present(spec | ({open_field: version_name(self._function, 0)} if open_field else {})),
            metadata,
        )
        if open_field:
            spec[open_field] = self._present_version(declared)
        # Not before the code has loaded, as the version may be one that this very `up` publishes.
        loaded = declared.loaded if declared else Output.from_input("")
        body = Output.all(present(spec), loaded).apply(lambda values: _without_idle_split(values[0]))
        self.resource = self.declare(FUNCTION_ALIAS, body, metadata, [declared.resource] if declared else [])
        self.version = body.apply(lambda known: str(known["version"]))

        def move(api: Api, namespace: str) -> str:
            if wait and not pulumi.runtime.is_dry_run():
                releases.wait_for_alias(api, namespace, self.object_name, wait_seconds, self.report)
            return self.target

        self.loaded = self.once_live(self.resource, move)
        self.register_outputs({"version": self.version, "loaded": self.loaded})

    @property
    def target(self) -> str:
        return qualified(self._function, self._alias)

    def _present_version(self, declared: Callee | None) -> Output[str]:
        """A preview publishes nothing, and does not know the version of code that is still to come."""

        def find(api: Api, namespace: str, generation: float | None) -> Any:
            if not pulumi.runtime.is_dry_run():
                waiter.wait_for_function(api, namespace, self._function, report=self.report)
                return releases.publish(api, namespace, self._function)[0].metadata.name
            live = api.read(FUNCTION, namespace, self._function)
            found = live and generation in (None, live.metadata.generation) and releases.published(api, live)
            return found.metadata.name if found else pulumi.UNKNOWN

        def once_known(metadata: Mapping[str, Any]) -> Input[str]:
            if declared and not metadata.get("uid"):
                if pulumi.runtime.is_dry_run():
                    return pulumi.UNKNOWN  # type: ignore[return-value]
                raise SettingsError(f"{self.title} needs a version where manifests are only rendered.")
            after = [declared.loaded] if declared else []
            return self.ask(lambda api, namespace: find(api, namespace, metadata.get("generation")), *after)

        return Output.unsecret((declared.resource.metadata if declared else Output.from_input({})).apply(once_known))


def _without_idle_split(spec: dict[str, Any]) -> dict[str, Any]:
    """The present code may be the very version that it is to share the calls with."""
    is_idle = spec.get("secondaryVersion") == spec["version"]
    return {key: value for key, value in spec.items() if not (is_idle and key in ("weight", "secondaryVersion"))}
