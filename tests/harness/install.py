"""Installs the programs that tests name.

One that is on PATH is used as it is. One in the cache is installed again when its pinned version changes.
"""

import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.harness import gobuild, network
from tests.harness.shell import BIN, CACHE, ROOT, HarnessError, locked, run, say

# A program, or a file's absolute path, and the Debian packages that provide it.
APT = {
    "/usr/lib/cni/bridge": "containernetworking-plugins",
    "buildah": "buildah runc",
    "busybox": "busybox-static",
    "bwrap": "bubblewrap",
    "bundle": "ruby-bundler",
    "caddy": "caddy",
    "certbot": "certbot",
    "chromium": "chromium fonts-dejavu-core",
    "composer": "composer php-guzzlehttp-psr7 php-monolog",
    "conntrack": "conntrack",
    "containerd": "containerd",
    "docker": "docker.io",
    "docker-registry": "docker-registry",
    "fish": "fish",
    "gcc": "gcc libc6-dev",
    "git": "git",
    "influxd": "influxdb",
    "ip": "iproute2",
    "ipset": "ipset",
    "iptables": "iptables",
    "java": "default-jre-headless",
    "jq": "jq",
    "mmdebstrap": "mmdebstrap",
    "mvn": "maven",
    "nats-server": "nats-server",
    "nginx": "nginx-light",
    "node": "nodejs",
    "npm": "npm",
    "openssl": "openssl",
    "pebble": "pebble",
    "pg_ctlcluster": "postgresql",
    "php": "php-cli php-guzzlehttp-psr7 php-monolog",
    "podman": "podman runc",  # else Debian picks crun, which refuses hybrid cgroups
    "prometheus": "prometheus",
    "promtool": "prometheus",
    "puma": "puma ruby-rack",
    "rabbitmq-server": "rabbitmq-server",
    "redis-server": "redis-server",
    "ruby": "ruby",
    "runc": "runc",
    "shellcheck": "shellcheck",
    "sysctl": "procps",
    "systemd-analyze": "systemd",
    "systemd-socket-activate": "systemd",
    "tilt": "ruby-sinatra",
    "wrk": "wrk",
    "zsh": "zsh",
}

KUBERNETES = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "etcd", "coredns")

# A conda-forge environment in the cache: the programs that it provides, and its packages.
CONDA = {
    "k8s": (KUBERNETES, "kubernetes-server=1.34.3 kubernetes-node=1.34.3 etcd=3.4.16 coredns=1.8.4"),
    "kubectl": (("kubectl",), "kubernetes-client=1.34.3"),
    "actionlint": (("actionlint",), "actionlint=1.7.12"),
    "seaweedfs": (("weed",), "seaweedfs=4.18"),
    "traefik": (("traefik",), "traefik=3.7.1"),
    "go": (("go",), "go-nocgo=1.26.3"),
}

# A file for each program or environment in the cache, which holds the version that it was installed from.
STAMPS = CACHE / "versions"

GATEWAY_API_VERSION = "v1.5.1"
KAFKA_VERSION = "4.4.0"
_KAFKA_PROJECT = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>tests</groupId><artifactId>broker</artifactId><version>1</version>
<dependencies><dependency>
<groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
</dependency></dependencies></project>
"""


def require(*programs):
    """Makes the programs runnable by name, from this process and its children."""
    extend_path()
    if all(map(_present, programs)):
        return
    if any(program in gobuild.PROGRAMS and not _present(program) for program in programs):
        require("go")
    with network.outside():
        _install_packages([program for program in programs if program not in gobuild.PROGRAMS])
        for program in programs:
            if program in gobuild.PROGRAMS:
                _build(program)
    if missing := [program for program in programs if not _present(program)]:
        raise HarnessError(
            f"cannot install {', '.join(missing)}: put it on PATH, or list it in tests/harness/install.py"
        )


def kafka_jars():
    """The folder that holds the Kafka broker and its libraries."""
    require("java")
    folder = CACHE / f"kafka-{KAFKA_VERSION}"
    if not folder.exists():
        require("mvn")
        with locked("install"), network.outside(), tempfile.TemporaryDirectory(dir=CACHE) as work:
            if not folder.exists():
                say("installing Kafka with Maven")
                Path(work, "pom.xml").write_text(_KAFKA_PROJECT)
                run("mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=jars", cwd=work)
                Path(work, "jars").rename(folder)
    return folder


def gateway_api_crds():
    """The files of Gateway API's standard CRDs, from its Go module."""
    folder = CACHE / f"gateway-api-{GATEWAY_API_VERSION}"
    if not folder.exists():
        require("go")
        with locked("install"), network.outside(), tempfile.TemporaryDirectory(dir=CACHE) as work:
            if not folder.exists():
                found = run(
                    "go", "mod", "download", "-json", f"sigs.k8s.io/gateway-api@{GATEWAY_API_VERSION}", cwd=work
                )
                (crds := Path(work, "crds")).mkdir()
                for file in Path(json.loads(found)["Dir"], "config/crd/standard").glob("*s.yaml"):
                    shutil.copyfile(file, crds / file.name)
                crds.rename(folder)
    return [file for file in sorted(folder.iterdir()) if "_vap_" not in file.name]


def newest_python():
    """The newest Python that conda-forge has, with this checkout and its test packages. It is made anew each time."""
    python = CACHE / "newest-python/bin/python"
    _install_from_conda("newest-python", ["python", "pip"], ["python"])
    run(python, "-m", "pip", "install", "-q", "-c", "constraints.txt", "-e", ".[test]", cwd=ROOT, timeout=1800)
    return python


def extend_path():
    folders = os.environ.get("PATH", "").split(os.pathsep)
    ours = [BIN, *(CACHE / name / "bin" for name in CONDA), "/usr/sbin", "/sbin"]
    os.environ["PATH"] = os.pathsep.join(dict.fromkeys([*folders, *map(str, ours)]))


def _present(program):
    found = shutil.which(program)
    if found and Path(found).is_relative_to(CACHE) and (pin := _pin(program)):
        stamp, version = pin
        return stamp.exists() and stamp.read_text() == version
    return found is not None


def _pin(program):
    """Its stamp, and what that must hold."""
    if program in gobuild.PROGRAMS:
        return STAMPS / program, gobuild.PROGRAMS[program].version
    return next(((STAMPS / name, pins) for name, (provided, pins) in CONDA.items() if program in provided), None)


def _stamp(program):
    stamp, version = _pin(program)
    STAMPS.mkdir(exist_ok=True)
    stamp.write_text(version)


def _install_packages(programs):
    if all(map(_present, programs)):
        return
    with locked("install"):
        missing = [program for program in programs if not _present(program)]
        if packages := [package for program in missing for package in APT.get(program, "").split()]:
            _install_from_apt(packages)
        for name, (provided, packages) in CONDA.items():
            if set(provided) & set(missing):
                _install_from_conda(name, packages.split(), provided)
                _stamp(provided[0])


def _build(program):
    """Under a lock of its own, so that a package need not wait for the compiler."""
    with locked(f"build-{program}"):
        if not _present(program):
            gobuild.build(program)
            _stamp(program)


def _install_from_apt(packages):
    if not _present("apt-get") or os.geteuid() != 0:
        raise HarnessError(f"these tests need the Debian packages {' '.join(packages)}: install them, or run as root")
    say(f"installing {' '.join(packages)}")
    apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=600"]
    with _services_kept_stopped():
        run(*apt, "update")
        quiet = {"DEBIAN_FRONTEND": "noninteractive"}
        run(*apt, "install", "-y", "--no-install-recommends", *packages, env=quiet, timeout=1800)


@contextmanager
def _services_kept_stopped():
    """Debian starts a server as it installs it, unless this script forbids that. A machine's own script stays."""
    policy = Path("/usr/sbin/policy-rc.d")
    ours = "#!/bin/sh\n# Written by Fissile's tests for the length of one install.\nexit 101\n"
    if policy.exists() and policy.read_text() != ours:
        yield
        return
    policy.write_text(ours)
    policy.chmod(0o755)
    try:
        yield
    finally:
        policy.unlink()


def _install_from_conda(name, packages, programs):
    if not _present("micromamba"):
        raise HarnessError(
            f"these tests need {' '.join(packages)} from conda-forge, and micromamba is not on PATH: "
            f"install micromamba (see mamba.readthedocs.io), or put {', '.join(programs)} on PATH yourself"
        )
    say(f"installing {' '.join(packages)} from conda-forge")
    shutil.rmtree(CACHE / name, ignore_errors=True)
    channel = ["--override-channels", "-c", "conda-forge"]
    run("micromamba", "create", "-y", "-q", "-p", CACHE / name, *channel, *packages, timeout=1800)
