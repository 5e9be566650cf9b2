"""The `HttpTrigger` component."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Literal

import msgspec
import pulumi
from pulumi import Input, Output

from fissile.client import manifests
from fissile.client.api import Api
from fissile.client.deploy import apply, guarding, urls, weights
from fissile.client.inspect import waiter
from fissile.client.router import router_url
from fissile.model.kinds import CANARY, HTTP_TRIGGER
from fissile.model.resources.httptrigger import CorsConfig, HTTPTriggerSpec, IngressConfig, RouteMethod
from fissile.model.resources.route_config import RouteConfig
from fissile.model.schema.fields import Json
from fissile_pulumi.apps.base import Callee, Caller, metadata_of, present
from fissile_pulumi.apps.exposing import route_config_fields
from fissile_pulumi.apps.project import parse_arguments
from fissile_pulumi.objects import KubernetesObject
from fissile_pulumi.settings.parse import SettingsError

_FORCE = "pulumi.com/patchForce"
_OUR_MANAGER = "pulumi-kubernetes"


class HttpTrigger(Caller):
    """A route to a function, or to several by weight."""

    url: Output[str]  # its URL, known once the route is live and its functions serve
    resource: KubernetesObject  # its Kubernetes object

    def __init__(
        self,
        name: str,
        *,
        function: Callee | str | Mapping[Callee, int] | Mapping[str, int],
        route: str | None = None,
        prefix: str | None = None,
        keep_prefix: bool | None = None,
        methods: Sequence[RouteMethod] | None = None,
        host: str | None = None,
        auth: Literal["apikey", "jwt", "none"] | None = None,
        jwt_issuer: str | None = None,
        jwt_audience: str | Sequence[str] | None = None,
        jwks_url: str | None = None,
        rate_limit: str | None = None,
        cors: CorsConfig | None = None,
        ingress: IngressConfig | None = None,
        gateway: bool | str | None = None,
        route_config: RouteConfig | None = None,
        invocation_mode: Literal["async", "sync"] | None = None,
        wait: bool = True,
        labels: Mapping[str, str] | None = None,
        namespace: Input[str] | None = None,
        object_name: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """
        :param function: A `Function`, the name of one that exists, or a mapping from either to weights.
        :param route: One path, or a template such as `/items/{id}`.
        :param prefix: In place of `route`: every path under this one. With a `host`, it may be `/`.
        :param keep_prefix: Leave the prefix in the path that the function sees.
        :param methods: The default is GET, HEAD, POST, PUT, PATCH and DELETE. `["*"]` is every method.
        :param host: Match only requests for this host.
        :param auth: What callers must send. Once it is set, only `"none"` opens the route again.
        :param jwt_issuer: For `jwt`, which it implies: the URL that tokens have as `iss`.
        :param jwt_audience: For `jwt`: what tokens must have as `aud`. Of several, one will do.
        :param jwks_url: For `jwt`: where the issuer's keys are, if they cannot be discovered.
        :param rate_limit: Such as `"10/m"`, for each key, token subject or client address. `"none"` removes it.
        :param cors: Its CORS policy, from `fissile.model.resources.httptrigger`.
        :param ingress: Also makes an Ingress, whose host is then that of `url`.
        :param gateway: Also makes an HTTPRoute on that Gateway, as `NAMESPACE/NAME`. True is the install's default.
        :param route_config: In place of `gateway` or `ingress`: all of `routeConfig`, as a `RouteConfig`.
        :param invocation_mode: `async` stores every call and responds 202, and `sync` none. Unset, each caller chooses.
        """
        called: list[Callee | str] = list(function) if isinstance(function, Mapping) else [function]
        super().__init__("HttpTrigger", name, called, object_name, namespace, opts)
        if bool(route) == bool(prefix):
            raise SettingsError(f"{self.title} needs either a route or a prefix.")
        if isinstance(methods, str):
            raise SettingsError(f"{self.title} takes a list of methods, such as [{methods!r}].")
        names = self._names
        chosen = dict(zip(names, function.values(), strict=True)) if isinstance(function, Mapping) else names[0]
        spec = manifests.route(
            chosen, route or "", prefix or "", manifests.USUAL_METHODS if methods is None else methods
        )
        spec |= present({"keepPrefix": keep_prefix, "host": host, "corsConfig": cors and msgspec.to_builtins(cors)})
        spec |= present({"invocationMode": invocation_mode})
        if ingress is not None:
            rule = {"host": host or "*", "path": manifests.path_of(spec)} | msgspec.to_builtins(ingress)
            spec |= {"createingress": True, "ingressconfig": rule}
        guards = {"auth": auth, "jwt_issuer": jwt_issuer, "jwt_audience": jwt_audience, "jwks_url": jwks_url}
        with self.checking():
            parsed = parse_arguments(guards | {"rate_limit": rate_limit})
            guarding.write_route(spec, guarding.of_settings(parsed._asdict()))
            spec |= route_config_fields(gateway, route_config, has_ingress=ingress is not None)
        metadata = metadata_of(labels)
        self.check(HTTP_TRIGGER, spec, metadata)
        with self.checking():
            apply.check_route(None, HTTP_TRIGGER.manifest("", self.object_name, spec=spec))
        declared = self._with_weights(spec, metadata) if isinstance(function, Mapping) else (spec, metadata)
        self.resource = self.declare(HTTP_TRIGGER, *declared, self._functions)

        def address(api: Api, namespace: str) -> str:
            if wait and not pulumi.runtime.is_dry_run():
                waiter.wait_until_ready(api, HTTP_TRIGGER, namespace, self.object_name, report=self.report)
            live = api.read(HTTP_TRIGGER, namespace, self.object_name) if "routeConfig" in spec else None
            if live and live.status.gateway_url:
                return live.status.gateway_url + urls.path_in_url(live.spec)
            return urls.route_url(router_url(api), msgspec.convert(spec, HTTPTriggerSpec), has_ingresses=True)

        self.url = self.once_live(self.resource, address, *self._loaded)
        self.register_outputs({"url": self.url})

    def _with_weights(self, spec: Json, metadata: Json) -> tuple[Json, Json]:
        wanted: Json = {"metadata": {}, "spec": {"functionref": spec["functionref"]}}

        def decide(api: Api, namespace: str) -> Json:
            live = api.find(HTTP_TRIGGER, namespace, self.object_name)
            return beside_canaries(wanted, live, api.list(CANARY, namespace) if live else [])

        route = self.ask_first(decide, beside_canaries(wanted, None, []))
        reference, annotations = route["spec"]["functionref"], route["metadata"]["annotations"]
        return spec | {"functionref": reference}, metadata | {"annotations": annotations}


def beside_canaries(route: Json, live: Json | None, canaries: Iterable[Json]) -> Json:
    """What a weighted route declares once a canary has written its weights. `route` is as the program gives it.

    Server-side apply keeps a field that another writer owns, so to leave the weights is to declare none.
    """
    route = deepcopy(route)
    annotations, reference = route["metadata"].setdefault("annotations", {}), route["spec"]["functionref"]
    weights.record(route)
    if live is None or not (theirs := _written_by_others(live)):
        return route
    shares = {name for name, weight in (live["spec"]["functionref"].get("functionweights") or {}).items() if weight}
    if shares <= theirs and weights.belong_to_canary(route, live, canaries):
        del reference["functionweights"]
    else:
        # A share that the program no longer names would stay.
        reference["functionweights"] = dict.fromkeys(shares & theirs, 0) | reference["functionweights"]
        annotations[_FORCE] = "true"
    return route


def _written_by_others(live: Json) -> set[str]:
    """The functions whose weights those own."""
    managed = live["metadata"].get("managedFields") or ()
    owned = (one.get("fieldsV1", {}) for one in managed if not one.get("manager", "").startswith(_OUR_MANAGER))
    maps = (fields.get("f:spec", {}).get("f:functionref", {}).get("f:functionweights", {}) for fields in owned)
    return {key.removeprefix("f:") for keys in maps for key in keys if key != "."}
