"""The flags that code functions and container functions share, and their edits to a spec."""

from fissile.base.errors import UserError
from fissile.cli.common import edits
from fissile.cli.framework import flags, values
from fissile.cli.framework.grammar import Flag
from fissile.cli.framework.invocation import Invocation
from fissile.client import manifests
from fissile.model.resources.function import utilization
from fissile.model.schema.fields import Json

_SCALE = ("minscale", "maxscale", "targetcpu")

FLAGS = (
    *flags.VARIABLES,
    Flag("secret", "A Secret to put under /secrets. Together they replace the list", repeat=True),
    Flag("configmap", "A ConfigMap to put under /configs. Together they replace the list", repeat=True),
    Flag("fntimeout/ft", "Seconds that a call may take", values.whole(1), default="60"),
    Flag("idletimeout", "Seconds before an idle worker stops", values.whole(0), default="120"),
    *flags.RESOURCES,
    Flag("minscale", "The fewest workers. Not for poolmgr", values.whole(0), default="1"),
    Flag("maxscale", "The most workers, otherwise --minscale. Not for poolmgr", values.whole(1)),
    Flag("targetcpu", "The CPU use, in percent, to scale at. Not for poolmgr", values.whole(1, 100)),
    *flags.META,
    *flags.WAIT,
)
_FIELDS = {
    "fntimeout": "functionTimeout",
    "idletimeout": "idletimeout",
    "concurrency": "concurrency",
    "requestsperpod": "requestsPerPod",
    "onceonly": "onceOnly",
    "retainpods": "retainPods",
}


def edit(call: Invocation, raw: Json, *, creating: bool) -> None:
    spec, namespace = raw["spec"], raw["metadata"]["namespace"]
    edits.copy_flags(call, spec, _FIELDS, creating=creating)
    edits.set_resources(call, spec)
    edits.set_variables(call, spec)
    for flag, field in (("secret", "secrets"), ("configmap", "configmaps")):
        if flag in call:
            edits.put(spec, field, [manifests.reference(namespace, name) for name in dict.fromkeys(call[flag]) if name])
    strategy = edits.part(spec, "InvokeStrategy", "ExecutionStrategy")
    fields = {"executortype": "ExecutorType", "specializationtimeout": "SpecializationTimeout"}
    edits.copy_flags(call, strategy, fields, creating=creating)
    _edit_scale(call, strategy)


def _edit_scale(call: Invocation, strategy: Json) -> None:
    if strategy.get("ExecutorType") in (None, "", "poolmgr"):
        if given := [f"--{flag}" for flag in _SCALE if flag in call]:
            raise UserError(f"poolmgr takes no {given[0]}.", "Use --concurrency, or --executortype newdeploy.")
        if "executortype" in call:
            for field in ("MinScale", "MaxScale", "TargetCPUPercent", "hpaMetrics", "hpaBehavior"):
                strategy.pop(field, None)
        return
    unscaled = not strategy.get("MaxScale")
    if "minscale" in call or unscaled:
        strategy["MinScale"] = call["minscale"]
    if "maxscale" in call or unscaled:
        strategy["MaxScale"] = call["maxscale"] or max(strategy["MinScale"], 1)
    if strategy.get("MinScale", 0) > strategy["MaxScale"]:
        raise UserError(f"--minscale {strategy['MinScale']} is over --maxscale {strategy['MaxScale']}.", "Change one.")
    if "targetcpu" in call:
        others = [one for one in strategy.get("hpaMetrics") or [] if one.get("resource", {}).get("name") != "cpu"]
        strategy["hpaMetrics"] = [*others, utilization("cpu", call["targetcpu"])]
        strategy.pop("TargetCPUPercent", None)
