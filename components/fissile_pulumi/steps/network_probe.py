"""Finds out whether the cluster enforces NetworkPolicies. One that does not takes them all the same.

It runs in `verify`, and only in a real update. So every `up` probes, a preview starts no pod, and a change is shown
only when the result is new.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import msgspec
import pulumi
from pulumi import Output, dynamic
from pulumi.runtime.rpc import UNKNOWN

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.model import kinds
from fissile.model.builtins import builtin_for
from fissile.model.schema.fields import Json
from fissile.settings.workers import WorkerSettings
from fissile_pulumi.objects import inventory_of
from fissile_pulumi.providers import Props, Step, connect, plain_value, poll
from fissile_pulumi.steps.image_check import pulled
from fissile_pulumi.steps.pods import START_SECONDS, remove, start, why_pending
from fissile_pulumi.steps.user_data import list_objects, some_of

OPEN_PORT, CLOSED_PORT = 8001, 8002
LAG_SECONDS = 15  # for a new pod's rules to come into force
_LABEL = "fissile.dev/network-probe"
_GKE_METADATA_SERVER = "iam.gke.io/gke-metadata-server-enabled"
_FOUND = ("enforced", "gke_metadata_server")
_ENFORCED, _NOT_ENFORCED = 0, 10

_SERVER = f"""
import os, socket, time
family = socket.AF_INET6 if ":" in os.environ["POD_IP"] else socket.AF_INET
listeners = [socket.create_server(("", port), family=family, backlog=1000) for port in ({CLOSED_PORT}, {OPEN_PORT})]
time.sleep({2 * START_SECONDS})
"""
# A refusal counts only between two connections that worked.
_CLIENT = f"""
import socket, sys, time

def reaches(port):
    try:
        socket.create_connection((sys.argv[1], port), 2).close()
    except OSError:
        return False
    return True

began, first = time.monotonic(), None
while time.monotonic() < began + 60:
    if reaches({OPEN_PORT}):
        first = first or time.monotonic()
        if not reaches({CLOSED_PORT}) and reaches({OPEN_PORT}):
            sys.exit({_ENFORCED})
        if time.monotonic() > first + {LAG_SECONDS}:
            sys.exit({_NOT_ENFORCED})
    time.sleep(0.2)
sys.exit("one pod could not reach another within a minute")
"""


class NetworkProbe(dynamic.Resource, module="fissile", name="NetworkProbe"):
    enforced: Output[bool | None]  # None where the program is only rendered
    gke_metadata_server: Output[bool | None]  # whether every node runs it

    def __init__(
        self,
        name: str,
        cluster: Props,
        pod: Json,
        workers: WorkerSettings,
        *,
        known: bool | None,
        opts: pulumi.ResourceOptions,
    ) -> None:
        """`pod` is one of the platform's image. With `known`, that is the result and no pod is started."""

        async def served() -> list[str]:
            return list((await inventory_of(self).complete())["served"])

        run = None
        if not pulumi.runtime.is_dry_run():
            run = {"pod": pod, "served": served(), "workers": msgspec.to_builtins(workers)}
        super().__init__(_Provider(), name, {**cluster, "known": known, "run": run, **dict.fromkeys(_FOUND)}, opts)


class _Provider(Step):
    def verify(self, olds: Props, news: Props) -> None:
        run = news.pop("run", None)
        if news.get("renders"):
            news |= {"enforced": news["known"], "gke_metadata_server": False}
        elif not run:
            news |= {key: olds.get(key, UNKNOWN) for key in _FOUND}
        else:
            with connect(news) as api:
                enforced = probe(api, plain_value(run["pod"])) if news.get("known") is None else news["known"]
                if not enforced and (len(run["served"]) > 1 or "*" in run["served"]):
                    _refuse_open_ports(api, run["served"], msgspec.convert(plain_value(run["workers"]), WorkerSettings))
                news |= {
                    "enforced": enforced,
                    "gke_metadata_server": all_run_gke_metadata_server(api.list(kinds.NODE, None)),
                }


def all_run_gke_metadata_server(nodes: list[Json]) -> bool:
    return bool(nodes) and all(node["metadata"].get("labels", {}).get(_GKE_METADATA_SERVER) == "true" for node in nodes)


def probe(api: Api, template: Json) -> bool:
    """One pod listens on two ports, of which a policy opens one. Another pod tries both."""
    namespace, labels = template["metadata"]["namespace"], {_LABEL: secrets.token_hex(4)}
    # Not in one policy: kube-router would take its rule for the client's egress as permission to enter the server.
    rules: dict[str, Json] = {"ingress": {"ports": [{"port": OPEN_PORT}]}, "egress": {}}
    with ExitStack() as cleanup:

        def run(until: Callable[[Json], object], *arguments: str) -> Json:
            own_address = {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
            script = {"command": ["python", "-Sc", *arguments], "env": [own_address]}
            container = (
                template["spec"]["containers"][0] | script | {"terminationMessagePolicy": "FallbackToLogsOnError"}
            )
            marks = {"generateName": "network-probe-", "labels": template["metadata"]["labels"] | labels}
            pod = {"metadata": template["metadata"] | marks, "spec": template["spec"] | {"containers": [container]}}
            name = start(api, template | pod)["metadata"]["name"]
            cleanup.callback(remove, api, namespace, name)
            return _await(api, namespace, name, until)

        for direction, rule in rules.items():
            name = f"network-probe-{direction}-{labels[_LABEL]}"
            spec = {"podSelector": {"matchLabels": labels}, "policyTypes": [direction.title()], direction: [rule]}
            api.create(kinds.NETWORK_POLICY, kinds.NETWORK_POLICY.manifest(namespace, name, spec=spec))
            cleanup.callback(api.delete, kinds.NETWORK_POLICY, namespace, name)
        server = run(lambda status: status.get("podIP"), _SERVER)
        ended = _end(run(_end, _CLIENT, server["podIP"]))
    if ended["exitCode"] not in (_ENFORCED, _NOT_ENFORCED):
        raise UserError(
            f"Cannot tell whether NetworkPolicies are enforced in {namespace}: {ended.get('message', '').strip()}.",
            "Check the cluster's network, or set networkPolicy.assumeIsolated.",
        )
    return bool(ended["exitCode"] == _ENFORCED)


def _end(status: Json) -> Json:
    return next((one["state"].get("terminated", {}) for one in status.get("containerStatuses", ())), {})


def _await(api: Api, namespace: str, name: str, until: Callable[[Json], object]) -> Json:
    for _ in poll(START_SECONDS, every=0.25):
        if until((pod := api.get(kinds.POD, namespace, name))["status"]):
            return dict(pod["status"])
        pulled(pod, "Run `fissile images push`.")
    raise UserError(f"A pod that tests NetworkPolicies did not run: {why_pending(pod)}")


def _refuse_open_ports(api: Api, served: list[str], workers: WorkerSettings) -> None:
    scopes = [None] if "*" in served else served
    with_images: tuple[kinds.Kind[Any], ...] = (kinds.ENVIRONMENT, kinds.FUNCTION)
    found = (raw for scope in scopes for kind in with_images for raw in list_objects(api, kind, scope))
    if held := some_of(name for raw in found for name in with_open_ports(raw, workers)):
        raise UserError(
            f"NetworkPolicies are not enforced here, so any served namespace can reach the ports of {held}, which "
            "would no longer run.",
            "Turn enforcement on in the cluster's network plugin. Or, if the namespaces trust each other, set "
            "networkPolicy.assumeIsolated to true.",
        )


def with_open_ports(raw: Json, workers: WorkerSettings) -> Iterator[str]:
    """Names an Environment or Function whose image or command listens on a port of its own."""
    if raw["kind"] == kinds.ENVIRONMENT.name:
        image = raw["spec"]["runtime"].get("image", "")
        is_open = not builtin_for(image, stock=workers.map_stock_images) and workers.has_open_port(image)
    else:
        spec = kinds.FUNCTION.parse(raw).spec
        is_open = spec.executor == "container" and workers.has_open_port("", is_container=True, is_fdk=spec.is_fdk)
        is_open |= bool(spec.command)
    if is_open:
        yield f"{raw['kind']} {raw['metadata']['namespace']}/{raw['metadata']['name']}"
