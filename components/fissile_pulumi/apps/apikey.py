"""The `ApiKey` component."""

from collections.abc import Mapping, Sequence

import pulumi
from pulumi import Input, Output

from fissile.auth import apikeys
from fissile.client.api import Api
from fissile.client.inspect import waiter
from fissile.model.kinds import API_KEY
from fissile_pulumi.apps.base import AppComponent, metadata_of, present
from fissile_pulumi.apps.function import Function
from fissile_pulumi.apps.route import HttpTrigger
from fissile_pulumi.objects import KubernetesObject
from fissile_pulumi.settings.parse import SettingsError


class ApiKey(AppComponent):
    """A key for guarded routes or MCP tools. The cluster gets its hash, and the stack keeps it as a secret."""

    key: Output[str]  # the key, a secret; known once routers accept it
    resource: KubernetesObject  # its Kubernetes object

    def __init__(
        self,
        name: str,
        *,
        routes: Sequence[HttpTrigger | Function | str] = (),
        tools: bool = False,
        generation: int = 1,
        wait: bool = True,
        labels: Mapping[str, str] | None = None,
        namespace: Input[str] | None = None,
        object_name: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """
        :param routes: Those that accept it: each an `HttpTrigger`, a `Function` with a route, or a route's name.
        :param tools: It may list and call the namespace's MCP tools.
        :param generation: Change it to replace the key. The old one stops working in that `up`.
        """
        if isinstance(routes, str | AppComponent):
            raise SettingsError(f"ApiKey {name!r} takes a list of routes.")
        declared = [one for one in routes if not isinstance(one, str)]
        if namespace is None and declared:
            namespace = declared[0].namespace
        super().__init__("ApiKey", name, object_name, namespace, opts)
        if unrouted := [one for one in declared if isinstance(one, Function) and not one.has_route]:
            raise SettingsError(f"{self.title}: {unrouted[0].title} has no route.", 'Give it auth="apikey".')
        names = list(dict.fromkeys(one if isinstance(one, str) else one.object_name for one in routes))
        spec, metadata = present({"routes": names or None, "tools": tools or None}), metadata_of(labels)
        self.check(API_KEY, spec | {"hash": apikeys.hash_of("")}, metadata)
        key = self.keep(f"key-{generation}", apikeys.new_key())
        self.resource = self.declare(API_KEY, spec | {"hash": Output.unsecret(key.apply(apikeys.hash_of))}, metadata)

        def accepted(api: Api, namespace: str) -> str:
            if wait and not pulumi.runtime.is_dry_run():
                waiter.wait_until_ready(api, API_KEY, namespace, self.object_name, report=self.report)
            return self.object_name

        live = self.once_live(self.resource, accepted, *(one.url for one in declared))
        self.key = Output.secret(Output.all(key, live).apply(lambda values: str(values[0])))
        self.register_outputs({"key": self.key})
