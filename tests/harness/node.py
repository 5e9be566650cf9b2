"""A node of the local cluster: containerd, the kubelet, kube-proxy and the enforcer of NetworkPolicies.

Its containers and cgroups are under names of its own, apart from any other runtime on the machine.
It has a mount namespace too, in which /var/log and /var/lib/kubelet are its own.
"""

import json
import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.harness import network, policies
from tests.harness.control_plane import KUBECTL
from tests.harness.daemons import KUBECONFIG, STATE, await_success, spawn, write
from tests.harness.images import Images
from tests.harness.network import NAME, NODE_IP, PODS
from tests.harness.services import REGISTRY, REGISTRY_PORT, REPOSITORY
from tests.harness.shell import run
from tests.support.waiting import wait_for

CGROUPS = Path("/sys/fs/cgroup")
OWN_FOLDERS = {"log": "/var/log", "kubelet": "/var/lib/kubelet"}


@dataclass(frozen=True)
class Node:
    name: str
    namespace: str  # of its network, and the name of its cgroups
    address: str
    pods: str

    @property
    def folder(self):
        return STATE / self.name

    @property
    def socket(self):
        return self.folder / "containerd.sock"

    @property
    def kubeconfig(self):
        return self.folder / "kubeconfig"

    def log(self, program):
        return f"{self.name}-{program}"

    def start(self):
        with network.entered(self.namespace):
            write(self.kubeconfig, KUBECONFIG.read_text().replace("//127.0.0.1:", f"//{NODE_IP}:")).chmod(0o600)
            self._start_containerd()
            self._start_kubelet()
            self._start_proxy()
        ready = ("wait", "--for=condition=Ready", f"node/{self.name}", "--timeout=5s")
        await_success(self.log("kubelet"), *KUBECTL, *ready)
        with network.entered(self.namespace):
            policies.start(self)

    def signal(self, container_id, name):
        task = container_id.removeprefix("containerd://")
        run("ctr", f"--address={self.socket}", "--namespace=k8s.io", "tasks", "kill", f"--signal={name}", task)

    def stop(self):
        """Kills all that runs on it, with no notice, and deletes its network. Only its folder is left."""
        # The kubelet goes first, or it would start the containers again.
        wait_for(self._kill_programs, f"the programs of {self.name} to end", timeout=120)
        # Through runc, as containerd is dead.
        if (containers := self.folder / "runc/k8s.io").exists():
            for container in run("runc", f"--root={containers}", "list", "--quiet", check=False).split():
                run("runc", f"--root={containers}", "delete", "--force", container, check=False)
        network.delete(self.namespace)
        for root in self._cgroup_roots():
            for group in [*sorted(root.glob("**/"), reverse=True), root]:
                with suppress(OSError):
                    group.rmdir()

    def _kill_programs(self):
        """Returns whether none was left."""
        pids = network.process_ids(self.namespace)
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not pids

    def _cgroup_roots(self):
        unified = (CGROUPS / "cgroup.controllers").exists()
        hierarchies = [CGROUPS] if unified else [path.parent for path in CGROUPS.glob("*/cgroup.procs")]
        return [hierarchy / self.namespace for hierarchy in hierarchies]

    def _start_containerd(self):
        folder = self.folder
        ipam = {"type": "host-local", "dataDir": f"{folder}/ipam", "subnet": self.pods}
        bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True}
        plugin = {**bridge, "ipam": {**ipam, "routes": [{"dst": "0.0.0.0/0"}]}}
        write(folder / "cni/10-pods.conflist", json.dumps({"cniVersion": "1.0.0", "name": NAME, "plugins": [plugin]}))
        write(folder / "registries" / REGISTRY / "hosts.toml", f'[host."http://{NODE_IP}:{REGISTRY_PORT}"]')
        with network.inside():
            sandbox_image = Images(REPOSITORY).busybox()
        # restrict_oom_score_adj, with the kubelet's KubeletInUserNamespace, lets this run without CAP_SYS_RESOURCE.
        config = f"""
            version = 2
            root = "{folder}/containerd"
            state = "{folder}/run"
            grpc.address = "{self.socket}"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{sandbox_image}"
            restrict_oom_score_adj = true
            netns_mounts_under_state_dir = true
            disable_apparmor = true
            disable_hugetlb_controller = true
            cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
            registry = {{ config_path = "{folder}/registries" }}
            [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
            runtime_type = "io.containerd.runc.v2"
            options = {{ Root = "{folder}/runc" }}
        """
        steps = [f"mkdir -p {name} {path}; mount --bind {name} {path}" for name, path in OWN_FOLDERS.items()]
        script = [f"cd {folder}", *steps, "mount --make-rshared /", "echo $$ > pid", 'exec containerd --config "$0"']
        config = write(folder / "containerd.toml", config)
        spawn("unshare", "--mount", "sh", "-ec", "\n".join(script), config, log=self.log("containerd"))
        await_success(self.log("containerd"), "ctr", "--address", self.socket, "version")

    def _start_kubelet(self):
        for root in self._cgroup_roots():
            root.mkdir(exist_ok=True)
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{self.socket}",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "featureGates": {"KubeletInUserNamespace": True},
            "cgroupDriver": "cgroupfs",
            "cgroupRoot": f"/{self.namespace}",
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "maxPods": 250,
            "serializeImagePulls": False,
            "registryPullQPS": 0,
            "clusterDNS": [NODE_IP],
            "clusterDomain": "cluster.local",
            "resolvConf": str(write(self.folder / "resolv.conf", f"nameserver {NODE_IP}\n")),
            "evictionHard": {"nodefs.available": "100Mi"},
            "imageGCHighThresholdPercent": 100,
        }
        spawn(
            *("nsenter", "--mount", f"--target={(self.folder / 'pid').read_text().strip()}", "kubelet"),
            f"--config={write(self.folder / 'kubelet.yaml', json.dumps(config))}",
            f"--kubeconfig={self.kubeconfig}",
            f"--hostname-override={self.name}",
            f"--node-ip={self.address}",
            log=self.log("kubelet"),
        )

    def _start_proxy(self):
        spawn(
            "kube-proxy",
            f"--kubeconfig={self.kubeconfig}",
            f"--hostname-override={self.name}",
            f"--cluster-cidr={PODS}",
            "--oom-score-adj=0",
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
            log=self.log("kube-proxy"),
        )


# It shares its network with the control plane and the tests.
FIRST = Node("node", NAME, NODE_IP, "10.244.0.0/17")
SECOND = Node("node2", f"{NAME}-2", "10.243.0.2", "10.244.128.0/17")


def running():
    return [node for node in (FIRST, SECOND) if network.exists(node.namespace)]


def holding(container_id):
    task = container_id.removeprefix("containerd://")
    return SECOND if (SECOND.folder / "runc/k8s.io" / task).exists() else FIRST
