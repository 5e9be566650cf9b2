"""The local cluster's one node: a registry, containerd, the kubelet, kube-proxy and CoreDNS.

Its containers, cgroups and logs are under names of its own, apart from any other runtime on the machine.
"""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from tests.harness.control_plane import KUBECTL
from tests.harness.daemons import KUBECONFIG, STATE, await_success, spawn, write
from tests.harness.images import Images
from tests.harness.network import NAME, NODE_IP, PODS
from tests.harness.shell import run

REGISTRY = "localhost:5000"
REPOSITORY = f"{REGISTRY}/fissile"
SOCKET = STATE / "containerd.sock"
RUNC_ROOT = STATE / "runc"
POD_LOGS = Path("/var/log", NAME)
CGROUPS = Path("/sys/fs/cgroup")


def start():
    _start_registry()
    _start_containerd(Images(REPOSITORY).busybox())
    _start_kubelet()
    spawn(
        "kube-proxy",
        f"--kubeconfig={KUBECONFIG}",
        "--hostname-override=node",
        f"--cluster-cidr={PODS}",
        "--oom-score-adj=0",
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    )
    _start_dns()
    await_success("kubelet", *KUBECTL, "wait", "--for=condition=Ready", "node/node", "--timeout=5s")
    await_success("kube-controller-manager", *KUBECTL, "get", "serviceaccount", "default")


def remove_containers():
    """Through runc, which works also when containerd is dead."""
    runc = ("runc", f"--root={RUNC_ROOT}/k8s.io")
    if (RUNC_ROOT / "k8s.io").exists():
        for container in run(*runc, "list", "--quiet", check=False).split():
            run(*runc, "delete", "--force", container, check=False)


def remove_traces():
    for link in Path("/var/log/containers").glob("*.log"):
        if link.is_symlink() and link.readlink().is_relative_to(POD_LOGS):
            link.unlink()
    shutil.rmtree(POD_LOGS, ignore_errors=True)
    for root in _cgroup_roots():
        for group in [*sorted(root.glob("**/"), reverse=True), root]:
            with suppress(OSError):
                group.rmdir()


def _cgroup_roots():
    unified = (CGROUPS / "cgroup.controllers").exists()
    hierarchies = [CGROUPS] if unified else [path.parent for path in CGROUPS.glob("*/cgroup.procs")]
    return [hierarchy / NAME for hierarchy in hierarchies]


def _start_registry():
    config = {
        "version": "0.1",
        "log": {"level": "warn", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": f"{STATE}/registry"}},
        "http": {"addr": "127.0.0.1:5000"},
    }
    spawn("docker-registry", "serve", write("registry.yaml", json.dumps(config)))
    await_success("docker-registry", "busybox", "wget", "-qO-", "http://127.0.0.1:5000/v2/")


def _start_containerd(sandbox_image):
    addresses = {"type": "host-local", "dataDir": f"{STATE}/ipam", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True, "ipam": addresses}
    write("cni/10-pods.conflist", json.dumps({"cniVersion": "1.0.0", "name": NAME, "plugins": [bridge]}))
    # restrict_oom_score_adj, with the kubelet's KubeletInUserNamespace, lets this run without CAP_SYS_RESOURCE.
    config = f"""
        version = 2
        root = "{STATE}/containerd"
        state = "{STATE}/run"
        grpc.address = "{SOCKET}"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{sandbox_image}"
        restrict_oom_score_adj = true
        netns_mounts_under_state_dir = true
        disable_apparmor = true
        disable_hugetlb_controller = true
        cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{STATE}/cni" }}
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options = {{ Root = "{RUNC_ROOT}" }}
    """
    spawn("containerd", "--config", write("containerd.toml", config))
    await_success("containerd", "ctr", "--address", SOCKET, "version")


def _start_kubelet():
    for root in _cgroup_roots():
        root.mkdir(exist_ok=True)
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{SOCKET}",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "featureGates": {"KubeletInUserNamespace": True},
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": f"/{NAME}",
        "podLogsDir": str(POD_LOGS),
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "maxPods": 250,
        "serializeImagePulls": False,
        "registryPullQPS": 0,
        "clusterDNS": [NODE_IP],
        "clusterDomain": "cluster.local",
        "resolvConf": str(write("resolv.conf", f"nameserver {NODE_IP}\n")),
        "evictionHard": {"nodefs.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
    }
    spawn(
        "kubelet",
        f"--config={write('kubelet.yaml', json.dumps(config))}",
        f"--kubeconfig={KUBECONFIG}",
        f"--root-dir={STATE}/kubelet",
        f"--cert-dir={STATE}/pki",
        "--hostname-override=node",
        f"--node-ip={NODE_IP}",
    )


def _start_dns():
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
