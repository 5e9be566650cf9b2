"""HTTP to a cluster's Services and pods, as `kubectl port-forward` carries it.

The API server's proxy is never used: many clusters let their control plane reach the kubelets, and no pod.
Whoever may not forward ports to a Service's own pods, as a tenant's deployer may not, goes through the relay.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPException, HTTPResponse
from itertools import islice
from typing import TYPE_CHECKING

from fissile.client.api import USER_AGENT, Api
from fissile.client.pods import endpoints, is_serving
from fissile.http.blocking import REPLY_SECONDS, Body, Transport
from fissile.kube.errors import ApiError, Forbidden, NotFound
from fissile.model import relay
from fissile.model.kinds import POD, SERVICE

if TYPE_CHECKING:
    from fissile.kube.portforward import Stream

PODS_TRIED = 3
RELAY_SECONDS = 20  # for a lone relay to come back from a restart


class Unavailable(ApiError):
    """No pod took the connection, so nothing was sent."""

    def __init__(self, what: str, namespace: str, cause: str) -> None:
        fix = f"See `kubectl get pods --namespace {namespace}`."
        super().__init__(f"Cannot reach {what}: {cause.rstrip('.')}.", fix)


class Peer(ABC):
    """What answers HTTP in a cluster. Each request has a connection of its own."""

    def __init__(self, api: Api, namespace: str, name: str, port: int) -> None:
        self._api, self._namespace, self._name, self._port = api, namespace, name, port
        self._what = f"{type(self).__name__} {namespace}/{name}"
        self._authority = relay.host_port(namespace, name, port)

    @contextmanager
    def open(
        self,
        method: str,
        target: str,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = REPLY_SECONDS,
    ) -> Iterator[HTTPResponse]:
        """As `Api.open`. The cluster's credentials go no further than the API server."""
        with closing(self._connect()) as stream:
            transport = Transport(f"http://{self._authority}", self._what, "Try again.", dial=stream.as_socket)
            with transport.open(method, target, body, {"User-Agent": USER_AGENT, **(headers or {})}, timeout) as reply:
                self._api.trace(method, self._authority + target, reply.status)
                yield reply

    @abstractmethod
    def _connect(self) -> "Stream": ...

    def _forward(self, ends: Iterable[tuple[str, int]], otherwise: str) -> "Stream":
        """To the first of these pods and ports that is there. `otherwise` is the cause if none is given."""
        from fissile.kube import portforward  # `websockets` is slow to import, and a node's clients never need it

        cause = otherwise
        for pod, port in islice(ends, PODS_TRIED):
            try:
                return portforward.forward(self._api, self._namespace, pod, port)
            except ApiError as error:
                if error.status in (401, 403):
                    raise
                cause = str(error)
            except OSError as error:
                cause = f"the API server did not forward a port to pod {pod}: {error.strerror or error}"
        raise Unavailable(self._what, self._namespace, cause)


class Pod(Peer):
    def _connect(self) -> "Stream":
        return self._forward([(self._name, self._port)], "")


class Service(Peer):
    """Opening one raises NotFound if there is none, and Forbidden if neither way to it is open to the user."""

    def _connect(self) -> "Stream":
        with suppress(Forbidden):
            return self._forward(self._own_pods(), "none of its pods is ready")
        try:
            stream, reply = self._ask_relay_when_up()
        except Forbidden:
            fix = "Ask for a deployer's rights, or for the right to forward ports to its pods."
            raise Forbidden(f"You may not reach {self._what}.", fix) from None
        if reply.status == 200:
            return stream
        stream.close()
        if reply.status == 403:
            raise NotFound(f"This install has no {self._what} that is open to deployers.")
        raise Unavailable(self._what, self._namespace, reply.reason)

    def _own_pods(self) -> Iterator[tuple[str, int]]:
        spec = self._api.get(SERVICE, self._namespace, self._name)["spec"]
        pods = self._api.list(POD, self._namespace, spec["selector"]) if spec.get("selector") else []
        return endpoints(spec, self._port, pods)

    def _relays(self) -> Iterator[tuple[str, int]]:
        for name in relay.PODS:
            if (pod := self._api.find(POD, self._namespace, name)) and is_serving(pod):
                yield name, relay.PORT

    def _ask_relay_when_up(self) -> tuple["Stream", HTTPResponse]:
        deadline = time.monotonic() + RELAY_SECONDS
        while time.monotonic() < deadline:
            with suppress(Unavailable):
                return self._ask_relay()
            time.sleep(0.5)
        return self._ask_relay()

    def _ask_relay(self) -> tuple["Stream", HTTPResponse]:
        stream = self._forward(self._relays(), f"no pod of {relay.NAME} is ready")
        try:
            stream.sendall(f"CONNECT {self._authority} HTTP/1.1\r\n\r\n".encode())
            with HTTPResponse(stream.as_socket()) as reply:
                reply.begin()
        except (OSError, HTTPException) as error:
            stream.close()
            raise Unavailable(self._what, self._namespace, f"{relay.NAME} did not answer: {error}") from None
        return stream, reply
