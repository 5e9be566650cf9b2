"""Every Prometheus metric, from the `Metric` declarations in the source."""

import importlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import fissile
from fissile.base.metrics import Metric
from tools.reference import NOTICE

_INTRODUCTION = """\
Each role serves its metrics at `/metrics`, in Prometheus' text format. The embedded node serves those of all its roles
on one page. [Monitoring](../operate/monitoring.md) shows how to scrape them, and lists the alerts. The names that start
with `fission_` or `http_` are Fission's.

A histogram has the series `NAME_bucket`, with the further label `le`, and `NAME_sum` and `NAME_count`. A summary has
`NAME_sum` and `NAME_count`."""

# A title and who serves them, by the package that declares them. Any other service is the role of its own name.
_SECTIONS = {
    "services.router": ("Router", "the role `router`, and load balancer nodes"),
    "services.executor": ("Executor", "the role `executor`, and runner nodes"),
    "services.archives": ("Archive storage", "the role `storagesvc`"),
    "services.timer": ("Timers", "the role `timer`"),
    "services.watcher": ("Watches", "the role `kubewatcher`"),
    "services.queues": ("Message queues", "the role `mqtrigger`, and the consumer pods that KEDA scales"),
    "services.canary": ("Canaries", "the role `canary`"),
    "services.logs": ("Log collector", "the role `logger`"),
    "multinode.balancer": ("Load balancers", "load balancer nodes"),
    "multinode.runner": ("Runners", "runner nodes"),
    "workers.local": ("Memory budget", "the embedded node, and runner nodes"),
    "node.health": ("Every process", "every role and node. Memory and descriptors need Linux's `/proc`"),
}


def declared() -> dict[str, list[Metric]]:
    """By package, such as `services.router`."""
    root, found = Path(fissile.__file__).parent, defaultdict[str, dict[Metric, None]](dict)
    for file in sorted(root.rglob("*.py")):
        parts = file.relative_to(root).with_suffix("").parts
        if parts[0] in ("services", "multinode", "node", "workers") and "metric" in file.read_text(encoding="utf-8"):
            for value in vars(importlib.import_module(".".join(["fissile", *parts]))).values():
                for metric in _metrics_in(value):
                    found[".".join(parts[:2])][metric] = None
    return {package: list(found[package]) for package in _SECTIONS | found if package in found}


def _metrics_in(value: object) -> Iterator[Metric]:
    if isinstance(value, Metric):
        yield value
    elif isinstance(value, tuple):
        yield from (each for each in value if isinstance(each, Metric))


def page() -> str:
    lines = ["# Metrics", "", NOTICE, "", _INTRODUCTION]
    for package, metrics in declared().items():
        name = package.rpartition(".")[2]
        title, servers = _SECTIONS.get(package, (name.capitalize(), f"the role `{name}`"))
        lines += ["", f"## {title}", "", f"Served by {servers}.", ""]
        lines += ["| Metric | Type | Labels | Meaning |", "|---|---|---|---|"]
        for metric in metrics:
            labels = ", ".join(f"`{label}`" for label in metric.labels)
            lines.append(f"| `{metric.name}` | {metric.type} | {labels} | {metric.help} |")
    return "\n".join(lines) + "\n"
