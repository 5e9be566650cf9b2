"""What the cluster looked like when a test failed."""

from tests.harness.shell import HarnessError

MOST_PODS = 15
LOG_LINES = 40
EVENTS = 40
LONGEST_LINE = 400


def describe(cluster):
    """Returns text by title."""
    try:
        return {"pods": cluster.kubectl("get", "pods", "-A", "-o", "wide"), **_events(cluster), **_logs(cluster)}
    except (HarnessError, AssertionError, OSError) as error:
        return {"diagnostics": f"the cluster did not answer: {error}"}


def _events(cluster):
    lines = cluster.kubectl("get", "events", "-A", "--sort-by=.lastTimestamp", "--no-headers").splitlines()
    return {"events": "\n".join(" ".join(line.split()) for line in lines[-EVENTS:])}


def _logs(cluster):
    pods = [pod for pod in cluster.api.items("/api/v1/pods") if pod["metadata"]["namespace"] != "kube-system"]
    logs = {}
    for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])[-MOST_PODS:]:
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        statuses = pod["status"].get("initContainerStatuses", []) + pod["status"].get("containerStatuses", [])
        for status in statuses:
            for previous in [True, False] if status["restartCount"] else [False]:
                path = f"/api/v1/namespaces/{namespace}/pods/{name}/log"
                reply = cluster.api.request(
                    "GET", path, container=status["name"], tailLines=LOG_LINES, previous=previous
                )
                if reply.is_success and reply.text:
                    logs[f"log of {namespace}/{name} {status['name']}{' (previous)' * previous}"] = _clipped(reply.text)
    return logs


def _clipped(text):
    return "\n".join(line[:LONGEST_LINE] for line in text.splitlines())
