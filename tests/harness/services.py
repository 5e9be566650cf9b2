"""What serves every node of the local cluster: an image registry and CoreDNS."""

import json

from tests.harness.daemons import KUBECONFIG, STATE, await_success, spawn, write
from tests.harness.network import NAME, NODE_IP

REGISTRY_PORT = 5000
REGISTRY = f"localhost:{REGISTRY_PORT}"
REPOSITORY = f"{REGISTRY}/fissile"


def start_registry():
    config = {
        "version": "0.1",
        "log": {"level": "warn", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": f"{STATE}/registry"}},
        "http": {"addr": f":{REGISTRY_PORT}"},
    }
    spawn("docker-registry", "serve", write("registry.yaml", json.dumps(config)))
    await_success("docker-registry", "busybox", "wget", "-qO-", f"http://127.0.0.1:{REGISTRY_PORT}/v2/")


def start_dns():
    config = f"""
        cluster.local:53 {{
          bind {NODE_IP}
          kubernetes cluster.local {{
            kubeconfig {KUBECONFIG} {NAME}
          }}
        }}
        .:53 {{
          bind {NODE_IP}
          template ANY ANY {{
            rcode NXDOMAIN
          }}
        }}
    """
    spawn("coredns", "-conf", write("Corefile", config))
