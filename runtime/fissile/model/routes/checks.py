"""What can be wrong with an HTTPTrigger that the schema admits. The router reports it, and clients can ask first."""

import re
from collections.abc import Callable
from typing import NamedTuple

from fissile.base.errors import UserError
from fissile.base.units import parse_duration
from fissile.model import names
from fissile.model.resources.httptrigger import HTTPTriggerSpec
from fissile.model.routes.templates import MAX_LENGTH, compile_regex, parse_template
from fissile.model.schema.objectmeta import annotation_violations, is_dns_subdomain

_ORIGIN = re.compile(r"\*|[a-z][-+.a-z0-9]*://([-\w.]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?", re.I | re.ASCII)
_TOKEN = re.compile(r"[-!#$%&'*+.^`|~\w]+", re.ASCII)


class Problem(NamedTuple):
    reason: str  # CamelCase, for a condition
    message: str


def problem_with(spec: HTTPTriggerSpec) -> Problem | None:
    for reason, check in _CHECKS:
        try:
            check(spec)
        except UserError as error:
            return Problem(reason, str(error))
    return None


def weights_of(spec: HTTPTriggerSpec) -> dict[str, int]:
    reference = spec.function_ref
    return {reference.name: 1} if reference.type == "name" else reference.weights


def _check_address(spec: HTTPTriggerSpec) -> None:
    parse_template(spec.path)
    if spec.host and not is_dns_subdomain(spec.host):
        raise UserError(f"the host {spec.host!r} is not a DNS name in lower case, such as api.example.com.")


def _check_methods(spec: HTTPTriggerSpec) -> None:
    if not spec.all_methods:
        raise UserError("the route has no method, so it matches nothing. Add one, such as GET.")


def _check_weights(spec: HTTPTriggerSpec) -> None:
    weights = weights_of(spec).values()
    if not any(weights) or min(weights) < 0:
        raise UserError("functionweights must hold no negative weight, and at least one above 0.")


def _check_cors(spec: HTTPTriggerSpec) -> None:
    cors = spec.cors_config
    if cors is None:
        return
    for origin in cors.allow_origins:
        if not _ORIGIN.fullmatch(origin):
            raise UserError(f"the origin {origin!r} must be * or scheme://host[:port], with no path, not even /.")
    if cors.allow_credentials and "*" in cors.allow_origins:
        raise UserError("browsers refuse credentials with the origin *. List the origins.")
    for entry in (*cors.allow_methods, *cors.allow_headers, *cors.expose_headers):
        if not all(_TOKEN.fullmatch(name.strip(" ")) for name in entry.split(",")):
            raise UserError(f"{entry!r} in corsConfig is not the name of a method or a header.")
    if cors.max_age and parse_duration(cors.max_age) < 0:
        raise UserError(f"maxAge is {cors.max_age}. It must not be negative.")


def _check_ingress(spec: HTTPTriggerSpec) -> None:
    if not spec.create_ingress:
        return
    ingress = spec.ingress_config
    if ingress.path:
        if not ingress.path.startswith("/") or len(ingress.path) > MAX_LENGTH:
            raise UserError(f"the Ingress path must start with / and have at most {MAX_LENGTH} characters.")
        if ingress.path != spec.path:  # a client's default, which may be a template
            compile_regex(ingress.path, "the Ingress path", posix=True)
    if ingress.host not in ("", "*") and not is_dns_subdomain(ingress.host.removeprefix("*.")):
        raise UserError(f"the Ingress host {ingress.host!r} must be *, a DNS name in lower case, or *. and one.")
    if ingress.tls and (not is_dns_subdomain(ingress.tls) or names.is_platform_secret(ingress.tls)):
        raise UserError(f"{ingress.tls!r} cannot be an Ingress's TLS Secret. Name one in the install namespace.")
    for violation in annotation_violations(ingress.annotations, "ingressconfig.annotations"):
        raise UserError(str(violation))


_CHECKS: tuple[tuple[str, Callable[[HTTPTriggerSpec], None]], ...] = (
    ("MuxBuildFailed", _check_address),  # Fission's name for it
    ("NoMethods", _check_methods),
    ("InvalidWeights", _check_weights),
    ("InvalidCorsConfig", _check_cors),
    ("InvalidIngressConfig", _check_ingress),
)
