"""HTTPTrigger: a route to a function."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, field

from fissile.model.resources.fields import FunctionRef, Resource, Status, Value

Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE"]
METHODS: tuple[Method, ...] = get_args(Method)

StringSet = Annotated[list[str], Meta(extra={"set": True})]


class IngressConfig(Value, frozen=True, kw_only=True):
    annotations: dict[str, str] = {}
    path: str = ""
    host: str = ""
    tls: Annotated[str, Meta(description="The name of a TLS Secret.")] = ""


class CorsConfig(Value, frozen=True, kw_only=True):
    allow_origins: StringSet = []
    allow_methods: StringSet = []
    allow_headers: StringSet = []
    expose_headers: StringSet = []
    allow_credentials: bool = False
    max_age: Annotated[str, Meta(description="A duration such as 10m.")] = ""


class HTTPTriggerSpec(Value, frozen=True, kw_only=True):
    function_ref: FunctionRef = field(name="functionref")
    relative_url: str = field(default="", name="relativeurl")
    prefix: Annotated[str, Meta(description="Wins over relativeurl.")] = ""
    keep_prefix: bool = False
    methods: Annotated[list[Method], Meta(extra={"set": True})] = []
    method: Annotated[Literal[""] | Method, Meta(description="Deprecated: joins methods.")] = ""
    host: str = ""
    create_ingress: bool = field(default=False, name="createingress")
    ingress_config: IngressConfig = field(default=IngressConfig(), name="ingressconfig")
    cors_config: CorsConfig | None = None

    @property
    def path(self) -> str:
        return self.prefix or self.relative_url

    @property
    def all_methods(self) -> frozenset[str]:
        return frozenset([*self.methods, self.method]) - {""}


class HTTPTrigger(Resource, frozen=True, kw_only=True):
    spec: HTTPTriggerSpec
    status: Status = Status()
