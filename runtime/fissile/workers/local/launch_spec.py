"""Converts a Template to a LaunchSpec for one machine, and lists the settings that are ignored there."""

import re
import sys
from dataclasses import dataclass
from decimal import Decimal

from fissile.base.errors import UserError
from fissile.base.units import parse_quantity
from fissile.model.builtins import SYMBOLIC_PREFIX, builtin_for
from fissile.model.schema.fields import Json
from fissile.workers.base import Template, Unrunnable
from fissile.workers.merge import grace_seconds, invalid_image, merged_pod, overridden_resources, upstream_port

_IMAGE = re.compile(r"[A-Za-z0-9][-\w.:/@]*", re.ASCII)

_POD_HONOURED = {"containers", "terminationGracePeriodSeconds"}
_HONOURED = {"name", "image", "env", "envFrom", "resources", "ports", "imagePullPolicy"}
_HONOURED_IN_CONTAINERS = {"command", "args", "workingDir"}
DEFAULT_GRACE_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class LaunchSpec:
    """What a local worker runs, and within which limits."""

    builtin: str | None  # otherwise the container's image is run
    container: Json
    port: int
    is_fdk: bool = False
    has_code: bool
    has_mounts: bool = False  # a container that has files of Secrets or ConfigMaps
    memory: int  # bytes; 0 is unlimited
    cpu: float  # cores; 0 is unlimited
    grace_seconds: int
    unhonoured: tuple[str, ...]


def launch_spec_for(template: Template, *, can_pin_cores: bool) -> LaunchSpec:
    pod = merged_pod(template)
    main, *sidecars = pod["containers"]
    builtin = builtin_for(main["image"], stock=True) if template.purpose != "container" else None
    if not builtin and (main["image"].startswith(SYMBOLIC_PREFIX) or not _IMAGE.fullmatch(main["image"])):
        raise invalid_image(main["image"])
    if template.is_fdk and sys.platform != "linux":
        hint = "deploy its folder with `fissile deploy`, or use a Linux runner"
        raise Unrunnable("NeedsLinux", f"an FDK's socket cannot be reached in a virtual machine; {hint}")
    limits = main.get("resources", {}).get("limits") or {}
    cpu = float(quantity(limits.get("cpu") or 0))
    ignored = [
        *(f"podspec.{field}" for field, value in pod.items() if value and field not in _POD_HONOURED),
        *(f"the container {sidecar['name']}" for sidecar in sidecars),
        *(
            f"container.{field}"
            for field, value in main.items()
            if value and field not in _HONOURED and (builtin or field not in _HONOURED_IN_CONTAINERS)
        ),
        *(f"the limit on {name}" for name in limits if name not in ("cpu", "memory")),
        *([f"the service account {template.service_account}"] if template.service_account else []),
    ]
    unhonoured = overridden_resources(template, main)
    if ignored:
        unhonoured.append(f"ignored without Kubernetes: {', '.join(ignored)}")
    if builtin and cpu and not can_pin_cores:
        unhonoured.append(f"the CPU limit {limits['cpu']} is ignored, as this system cannot hold a process to it")
    elif builtin and cpu % 1:
        unhonoured.append(f"the CPU limit {limits['cpu']} is rounded up, as a process can be held to whole cores only")
    return LaunchSpec(
        builtin=builtin,
        container=main,
        port=upstream_port(template, main),
        is_fdk=template.is_fdk,
        has_code=template.purpose == "environment",
        has_mounts=bool(template.mounts),
        memory=int(quantity(limits.get("memory") or 0)),
        cpu=cpu,
        grace_seconds=grace_seconds(template, pod, DEFAULT_GRACE_SECONDS),
        unhonoured=tuple(unhonoured),
    )


def quantity(value: object) -> Decimal:
    try:
        return parse_quantity(value)
    except UserError as error:
        raise Unrunnable("InvalidPodSpec", error.message) from None
