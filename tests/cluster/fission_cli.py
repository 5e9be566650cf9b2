"""The look-ups by which Fission's CLI finds an install's parts, made as it makes them."""

import base64

import httpx

from fissile.model import kinds
from tests.archives.fission import FissionCli


def forwarded(api, label):
    """Where its port-forward leads: a pod with the label, at the last port of the first Service with it."""
    pod = api.items(kinds.POD.path("fission"), labelSelector=label)[0]
    service = api.items(kinds.SERVICE.path("fission"), labelSelector=label)[0]
    return f"http://{pod['status']['podIP']}:{int(service['spec']['ports'][-1]['targetPort'])}"


def server_version(api):
    url = f"{forwarded(api, 'application=fission-router')}/_version"
    return httpx.get(url, headers={"Authorization": "Bearer"}, trust_env=False, timeout=60).json()["Build"]["Version"]


def storage(api):
    secret = api.get(kinds.SECRET.path("fission", "fission-internal-auth"))["data"]["secret"]
    return FissionCli(forwarded(api, "application=fission-storage"), base64.b64decode(secret))


def pods(api, namespace, **labels):
    return api.items(kinds.POD.path(namespace), labelSelector=",".join(map("=".join, labels.items())))


def function_log(api, function):
    """`fission fn log`: the pod that changed last, and each of its containers but the fetcher."""
    metadata, environment = function["metadata"], function["spec"]["environment"]
    labels = {"environmentName": environment["name"], "environmentNamespace": environment["namespace"]}
    found = pods(api, metadata["namespace"], functionUid=metadata["uid"], **labels)
    assert found, "no pod has the labels"
    pod = max(found, key=lambda pod: int(pod["metadata"]["resourceVersion"]))
    path = f"{kinds.POD.path(metadata['namespace'], pod['metadata']['name'])}/log"
    names = [container["name"] for container in pod["spec"]["containers"] if container["name"] != "fetcher"]
    return "".join(api.request("GET", path, container=name, tailLines=20).text for name in names)
