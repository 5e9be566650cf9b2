"""HTTP requests to a cluster's Services and pods, over forwarded ports.

The API server's proxy is never used: many clusters let their control plane reach the kubelets, and no pod.
A user who may not forward ports to a Service's own pods, as a tenant's deployer may not, goes through the relay.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING

from fissile.base.errors import with_full_stop
from fissile.base.retries import retry
from fissile.client.api import USER_AGENT, Api
from fissile.client.pods import endpoints, is_serving
from fissile.http.blocking import RESPONSE_SECONDS, Body, Response, Transport
from fissile.kube.errors import Forbidden, NotFound, Unavailable
from fissile.model import relay
from fissile.model.kinds import POD, SERVICE

if TYPE_CHECKING:
    from httpcore import NetworkStream

PODS_TRIED = 3
RELAY_SECONDS = 20  # for a lone relay to come back from a restart


class NoEndpoint(Unavailable):
    """No pod took the connection, so nothing was sent."""


class Peer(ABC):
    """An HTTP server in a cluster. Each request has a connection of its own."""

    def __init__(self, api: Api, namespace: str, name: str, port: int) -> None:
        self._api, self._namespace, self._name, self._port = api, namespace, name, port
        self._title = f"{type(self).__name__} {namespace}/{name}"
        self._address = relay.host_port(namespace, name, port)
        url = f"http://{self._address}"
        self._transport = Transport(url, self._title, "Try again.", dial=self._connect, keep_alive=False)

    @contextmanager
    def open(
        self,
        method: str,
        target: str,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = RESPONSE_SECONDS,
    ) -> Iterator[Response]:
        """As `Api.open`. The cluster's credentials go no further than the API server."""
        headers = {"User-Agent": USER_AGENT, **(headers or {})}
        with self._transport.open(method, target, body, headers, timeout) as response:
            self._api.trace(method, self._address + target, response.status)
            yield response

    @abstractmethod
    def _connect(self) -> "NetworkStream": ...

    def _forward(self, ports: Iterable[tuple[str, int]], cause: str) -> "NetworkStream":
        """To the first of these pods and ports that accepts. `cause` is for the error if the list is empty."""
        # Both are slow to import, and a node's clients never need `websockets`.
        from fissile.http.httpx_adapter import NETWORK_ERRORS, cause_of
        from fissile.kube import portforward

        for pod, port in islice(ports, PODS_TRIED):
            target = f"{POD.path(self._namespace, pod)}/portforward?ports={port}"
            try:
                stream = portforward.forward(self._api.target.transport, target, self._api.with_credentials())
            except portforward.UpgradeRefused as response:
                self._api.trace("GET", target, response.status)
                error = self._api.error_in(response.status, response.body)
                if response.status in (401, 403):
                    raise error from None
                cause = str(error)
            except NETWORK_ERRORS as failure:
                cause = f"the API server did not forward a port to pod {pod}: {cause_of(failure)}"
            else:
                self._api.trace("GET", target, 101)
                return stream
        raise self._no_endpoint(cause)

    def _no_endpoint(self, cause: str) -> NoEndpoint:
        hint = f"See `kubectl get pods --namespace {self._namespace}`."
        return NoEndpoint(f"Cannot reach {self._title}: {with_full_stop(cause)}", hint)


class Pod(Peer):
    def _connect(self) -> "NetworkStream":
        return self._forward([(self._name, self._port)], "")


class Service(Peer):
    """Opening one raises NotFound if there is none, and Forbidden if neither way to it is open to the user."""

    def _connect(self) -> "NetworkStream":
        from fissile.http.httpx_adapter import TunnelRefused

        with suppress(Forbidden):
            return self._forward(self._own_pods(), "none of its pods is ready")
        deadline = time.monotonic() + RELAY_SECONDS

        def delay(error: Exception, _failures: int) -> float | None:
            return 0.5 if isinstance(error, NoEndpoint) and time.monotonic() < deadline else None

        try:
            return retry(self._through_relay, delay)
        except Forbidden:
            hint = "Ask for a deployer's permissions, or for permission to forward ports to its pods."
            raise Forbidden(f"You may not reach {self._title}.", hint) from None
        except TunnelRefused as refused:
            if refused.status == 403:
                raise NotFound(f"This install has no {self._title} that is open to deployers.") from None
            raise self._no_endpoint(str(refused)) from None

    def _own_pods(self) -> Iterator[tuple[str, int]]:
        spec = self._api.get(SERVICE, self._namespace, self._name)["spec"]
        pods = self._api.list(POD, self._namespace, spec["selector"]) if spec.get("selector") else []
        return endpoints(spec, self._port, pods)

    def _relays(self) -> Iterator[tuple[str, int]]:
        for name in relay.PODS:
            if (pod := self._api.find(POD, self._namespace, name)) and is_serving(pod):
                yield name, relay.PORT

    def _through_relay(self) -> "NetworkStream":
        from fissile.http.httpx_adapter import NETWORK_ERRORS, cause_of, tunnel

        try:
            return tunnel(self._forward(self._relays(), f"no pod of {relay.NAME} is ready"), self._address, {})
        except NETWORK_ERRORS as error:
            raise self._no_endpoint(f"{relay.NAME} did not respond: {cause_of(error)}") from None
