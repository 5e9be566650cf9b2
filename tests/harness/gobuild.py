"""Builds the programs that no distribution ships from their makers' Go modules, as static executables."""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.harness.shell import BIN, HarnessError, run, say

PULUMI_VERSION = "v3.277.0"
KEDA_VERSION = "v2.20.2"
METRICS_SERVER_VERSION = "v0.8.1"
KUBE_ROUTER_VERSION = "v2.1.0"
PROVIDER_VERSION = "4.24.1"
PROVIDER_COMMIT = "v4.0.0-20260115033456-f47bc2d6f199"

PROVIDER = "github.com/pulumi/pulumi-kubernetes/provider/v4"
KEDA = "github.com/kedacore/keda/v2"
POLICIES_MAIN = Path(__file__).with_name("policies.go").read_text()

# The compiler is much quicker when it seldom collects garbage and writes no debug data.
BUILD_ENV = {"CGO_ENABLED": "0", "GOGC": "400", "GOMEMLIMIT": "3GiB"}
# Most of the code is clients of APIs that no test calls, and optimizing it takes longer than it could save.
OPTIMIZED = ("std", "github.com/pulumi/pulumi/...", "google.golang.org/protobuf/...", "k8s.io/apimachinery/...")
COMPILER_FLAGS = ["-gcflags=all=-dwarf=false -N -l", *(f"-gcflags={pattern}=-dwarf=false" for pattern in OPTIMIZED)]

PROVIDER_MAIN = f"""package main

import (
	_ "embed"

	"{PROVIDER}/pkg/provider"
)

//go:embed schema.json
var schema []byte

func main() {{ provider.Serve("kubernetes", "{PROVIDER_VERSION}", schema, nil) }}
"""


def build(program):
    version = run("go", "env", "GOVERSION").strip()
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < (1, 24):
        raise HarnessError(f"building {program} needs Go 1.24 or later, not {version}: upgrade it, or take it off PATH")
    say(f"building {program}; the first time, this takes some minutes")
    BIN.mkdir(parents=True, exist_ok=True)
    # Each program gets a module of its own, as their dependencies conflict.
    with tempfile.TemporaryDirectory(dir=BIN.parent) as folder:
        go = partial(run, "go", cwd=folder, env=BUILD_ENV, timeout=3600)
        go("mod", "init", "tools")
        package, stamp = PROGRAMS[program].prepare(go, Path(folder))
        go("build", "-o", program, *COMPILER_FLAGS, "-ldflags", f"-s -w -X {stamp}" if stamp else "-s -w", package)
        Path(folder, program).replace(BIN / program)


def _pulumi(go, folder):
    package = "github.com/pulumi/pulumi/pkg/v3/cmd/pulumi"
    go("get", "-tool", f"{package}@{PULUMI_VERSION}")
    return package, f"github.com/pulumi/pulumi/sdk/v3/go/common/version.Version={PULUMI_VERSION}"


def _provider(go, folder):
    """The provider's own main needs a generated file that its module lacks, so ours calls its library."""
    go("get", f"{PROVIDER}/pkg/provider@{PROVIDER_COMMIT}")
    source = Path(go("list", "-m", "-f", "{{.Dir}}", PROVIDER).strip())
    shutil.copyfile(source / "cmd/pulumi-resource-kubernetes/schema.json", folder / "schema.json")
    (folder / "main.go").write_text(PROVIDER_MAIN)
    return ".", f"{PROVIDER}/pkg/version.Version=v{PROVIDER_VERSION}"


def _keda(command, go, folder):
    """Go ignores a dependency's replace lines, and KEDA does not compile without its own."""
    its_module = go("list", "-m", "-f", "{{.GoMod}}", f"{KEDA}@{KEDA_VERSION}").strip()
    for pin in json.loads(go("mod", "edit", "-json", its_module))["Replace"]:
        go("mod", "edit", f"-replace={pin['Old']['Path']}={pin['New']['Path']}@{pin['New']['Version']}")
    go("get", "-tool", f"{KEDA}/cmd/operator@{KEDA_VERSION}", f"{KEDA}/cmd/adapter@{KEDA_VERSION}")
    return f"{KEDA}/cmd/{command}", None


def _metrics_server(go, folder):
    package = "sigs.k8s.io/metrics-server/cmd/metrics-server"
    go("get", "-tool", f"{package}@{METRICS_SERVER_VERSION}")
    return package, None


def _policies(go, folder):
    # With metrics-server's versions of the Kubernetes libraries, those are compiled once for both.
    _metrics_server(go, folder)
    (folder / "main.go").write_text(POLICIES_MAIN)
    go("get", f"github.com/cloudnativelabs/kube-router/v2/pkg/controllers/netpol@{KUBE_ROUTER_VERSION}")
    return ".", None


class Program(NamedTuple):
    prepare: Callable  # readies a module, and returns the package to build and the version variable to set
    version: str  # a build of any other is made again


def _with_main(version, source):
    return f"{version} {hashlib.sha256(source.encode()).hexdigest()[:12]}"


PROGRAMS = {
    "pulumi": Program(_pulumi, PULUMI_VERSION),
    "pulumi-resource-kubernetes": Program(_provider, _with_main(PROVIDER_COMMIT, PROVIDER_MAIN)),
    "keda-operator": Program(partial(_keda, "operator"), KEDA_VERSION),
    "keda-adapter": Program(partial(_keda, "adapter"), KEDA_VERSION),
    "metrics-server": Program(_metrics_server, METRICS_SERVER_VERSION),
    "network-policies": Program(_policies, _with_main(KUBE_ROUTER_VERSION, POLICIES_MAIN)),
}
