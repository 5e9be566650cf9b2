"""The local cluster's credentials, etcd, API server, controller manager and scheduler. For tests only."""

import base64
import json
import os
import secrets
import signal

from tests.harness.daemons import KUBECONFIG, PKI, STATE, await_success, programs, spawn, write
from tests.harness.network import API_SERVICE_IP, NAME, NODE_IP, PODS, SERVICES
from tests.harness.shell import run
from tests.support.waiting import wait_for

KUBECTL = ("kubectl", f"--kubeconfig={KUBECONFIG}")
NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")
ALONE = (f"--kubeconfig={KUBECONFIG}", "--leader-elect=false", "--secure-port=0")
# The firewall tells the API server's packets from the rest of the node's by this group.
API_SERVER_GROUP = 64430


def start():
    _write_credentials()
    spawn("etcd", f"--data-dir={STATE}/etcd", "--unsafe-no-fsync")
    spawn(
        *("setpriv", f"--regid={API_SERVER_GROUP}", "--clear-groups", "kube-apiserver"),
        "--etcd-servers=http://127.0.0.1:2379",
        f"--advertise-address={NODE_IP}",
        f"--service-cluster-ip-range={SERVICES}",
        "--authorization-mode=RBAC",
        f"--token-auth-file={PKI}/tokens.csv",
        f"--tls-cert-file={PKI}/apiserver.crt",
        f"--tls-private-key-file={PKI}/apiserver.key",
        f"--client-ca-file={PKI}/ca.crt",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={PKI}/accounts.key",
        f"--service-account-signing-key-file={PKI}/accounts.key",
        "--kubelet-preferred-address-types=InternalIP",
        "--allow-privileged",
        f"--requestheader-client-ca-file={PKI}/proxy-ca.crt",
        "--requestheader-username-headers=X-Remote-User",
        "--requestheader-group-headers=X-Remote-Group",
        "--requestheader-extra-headers-prefix=X-Remote-Extra-",
        f"--proxy-client-cert-file={PKI}/proxy.crt",
        f"--proxy-client-key-file={PKI}/proxy.key",
        log="kube-apiserver",
    )
    await_success("kube-apiserver", *KUBECTL, "get", "--raw", "/readyz")
    restart_controllers(notice_lost_nodes=False)
    spawn("kube-scheduler", *ALONE)


def restart_controllers(notice_lost_nodes):
    """A busy machine must not pass for a lost node, so only a test that loses one gets Kubernetes' own timing."""
    program = "kube-controller-manager"

    def running():
        return {pid for pid, name in programs().items() if name == program[:15]}

    for pid in (earlier := running()):
        os.kill(pid, signal.SIGKILL)
    spawn(
        program,
        *ALONE,
        f"--service-account-private-key-file={PKI}/accounts.key",
        f"--root-ca-file={PKI}/ca.crt",
        "--kube-api-qps=200",
        "--kube-api-burst=400",
        *([] if notice_lost_nodes else ["--node-monitor-grace-period=10m"]),
    )
    wait_for(lambda: running() - earlier, program)


def block(ports):
    """Drops what the API server sends to these ports of any pod, and no longer what it sends to others."""
    # This chain comes after kube-proxy has put a pod's address in place of a service's.
    chain = ("iptables", "--wait", "--table=mangle")
    run(*chain, "--flush", "POSTROUTING")
    for port in ports:
        sent = ("-d", PODS, "-p", "tcp", "--dport", port, "-m", "owner", "--gid-owner", API_SERVER_GROUP)
        run(*chain, "--append", "POSTROUTING", *sent, "-j", "DROP")


def _write_credentials():
    PKI.mkdir(mode=0o700)
    _issue("ca", None, "keyUsage=critical,keyCertSign")
    _issue("proxy-ca", None, "keyUsage=critical,keyCertSign")
    addresses = [f"IP:{address}" for address in ("127.0.0.1", NODE_IP, API_SERVICE_IP)]
    names = [f"DNS:kubernetes{suffix}" for suffix in ("", ".default", ".default.svc", ".default.svc.cluster.local")]
    _issue("apiserver", "ca", f"subjectAltName={','.join(addresses + names)}")
    _issue("proxy", "proxy-ca", "subjectAltName=DNS:proxy")
    run("openssl", "genrsa", "-out", PKI / "accounts.key", "2048")
    token = secrets.token_hex(16)
    write("pki/tokens.csv", f"{token},admin,admin,system:masters\n")
    authority = base64.b64encode((PKI / "ca.crt").read_bytes()).decode()
    server = {"server": "https://127.0.0.1:6443", "certificate-authority-data": authority}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": NAME,
        "clusters": [{"name": NAME, "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": NAME, "context": {"cluster": NAME, "user": "admin", "namespace": "default"}}],
    }
    write("kubeconfig", json.dumps(config, indent=1)).chmod(0o600)


def _issue(name, issuer, extension):
    signer = (
        ("-CA", f"{issuer}.crt", "-CAkey", f"{issuer}.key", "-addext", "basicConstraints=CA:FALSE") if issuer else ()
    )
    files = ("-keyout", f"{name}.key", "-out", f"{name}.crt")
    subject = ("-subj", f"/CN={name}", "-addext", extension)
    run("openssl", "req", "-x509", "-days", "365", *NEW_KEY, *subject, *signer, *files, cwd=PKI)
