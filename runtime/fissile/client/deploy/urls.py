"""The URL at which callers reach a route."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from fissile.client import manifests
from fissile.model.resources.httptrigger import HTTPTrigger, HTTPTriggerSpec
from fissile.model.routes.ingress import expects_tls, exposed_hosts, provider_of


def path_in_url(route: HTTPTriggerSpec) -> str:
    """A host's root has no slash at its end, so that a path can be added to any such URL."""
    return "" if route.path == "/" else manifests.rooted(route.path)


def route_url(router_url: str, route: HTTPTriggerSpec, *, has_ingresses: bool) -> str:
    path = path_in_url(route)
    if has_ingresses and (public := next((host for host in exposed_hosts(route) if "*" not in host), "")):
        return f"{'https' if expects_tls(route) else 'http'}://{public}{path}"
    if not route.host:
        return router_url + path
    router = urlsplit(router_url)
    return router._replace(netloc=route.host + (f":{router.port}" if router.port else "")).geturl() + path


def live_url(router_url: str, route: HTTPTrigger, *, has_ingresses: bool) -> str:
    """Only a route's status tells where its Gateway serves it."""
    if route.status.gateway_url:
        return route.status.gateway_url + path_in_url(route.spec)
    return route_url(router_url, route.spec, has_ingresses=has_ingresses)


def why_refused(url: str, allowed: Sequence[str]) -> str:
    """If the URL's host is not among Django's, where `.a.com` also stands for the names under it."""
    host = urlsplit(url).hostname or ""
    if not allowed or any(one.strip("[]") == host or (one[:1] == "." and f".{host}".endswith(one)) for one in allowed):
        return ""
    return (
        f"Django answers this URL with 400, as ALLOWED_HOSTS has only {', '.join(allowed)}. "
        f"Add {host} to it, or give one of those to --host."
    )


def how_to_reach(router_url: str, route: HTTPTriggerSpec, *, has_ingresses: bool) -> str:
    """What the user must do before a host's URL works, if anything."""
    router = urlsplit(router_url)
    if route.host in ("", router.hostname):
        return ""
    if has_ingresses:
        if provider := provider_of(route):
            target = "its Gateway" if provider == "gateway" else "the cluster's ingress controller"
            return f"The name {route.host} must lead to {target}."
        return f"The name {route.host} must lead to the router at {router_url}. --ingress makes an Ingress for it."
    if router.scheme == "https":
        return f"The name {route.host} must lead to the node, which must have a certificate for it."
    if f".{route.host}".endswith(".localhost") and router.hostname in ("127.0.0.1", "::1", "localhost"):
        return ""
    return (
        f"The name {route.host} must lead to {router.hostname}. "
        f"Until it does, call {router_url}{route.path} with the header `Host: {route.host}`."
    )
