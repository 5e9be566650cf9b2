"""Alias decisions: where an alias is to go, what must be warm first, and its status. No I/O."""

import math
from collections.abc import Mapping

from fissile.model.conditions import condition
from fissile.model.resources.alias import ENV_DRIFT, KEPT_TARGETS, FormerTarget, FunctionAlias, Shares, split
from fissile.model.resources.environment import EnvironmentSpec
from fissile.model.resources.version import FunctionVersion
from fissile.model.schema.fields import Condition
from fissile.services.executor.inputs import Blocked


def target(alias: FunctionAlias, versions: Mapping[str, FunctionVersion]) -> Shares:
    """`versions` are its function's, the oldest first. Raises Blocked."""
    spec = alias.spec
    matching = [name for name, one in versions.items() if one.spec.package_digest == spec.package_digest]
    if not spec.version and not matching:
        raise Blocked("DigestUnmatched", f"No version of {spec.function_name} has the digest {spec.package_digest}.")
    shares = split(spec.version or matching[-1], spec.secondary_version, 100 - (spec.weight or 0))
    for name in shares.keys() - versions.keys():
        raise Blocked(
            "VersionNotFound", f"Function {spec.function_name} has no version {name}. See `fissile fn versions`."
        )
    return shares


def workers_needed(present: Shares, wanted: Shares, workers: Mapping[str, int]) -> dict[str, int]:
    """For each version that gains calls: its share of the workers that carry them now, and at least one."""
    busy = sum(workers.get(name, 0) for name, weight in present.items() if weight)
    gaining = {name: weight for name, weight in wanted.items() if weight > present.get(name, 0)}
    # Workers that idle on a version which has just lost calls must not be counted again at each step.
    most = max((workers.get(name, 0) for name, weight in present.items() if weight), default=0)
    return {name: max(min(math.ceil(busy * weight / 100), most), 1) for name, weight in gaining.items()}


def moved(alias: FunctionAlias, shares: Shares, versions: Mapping[str, FunctionVersion], now: str) -> dict[str, object]:
    """The fields of its status that send its calls there."""
    (primary, _), *rest = shares.items()
    history, left = alias.status.history, alias.status.resolved_version
    if left not in ("", primary):
        digest = versions[left].spec.package_digest if left in versions else ""
        history = [*history, FormerTarget(version=left, package_digest=digest, switched_at=now)][-KEPT_TARGETS:]
    secondary, weight = rest[0] if rest else ("", 0)
    return {"resolved_version": primary, "secondary_version": secondary, "secondary_weight": weight, "history": history}


def drift_condition(version: str, frozen: EnvironmentSpec | None, present: EnvironmentSpec | None) -> Condition:
    if frozen is None or present is None or frozen == present:
        return condition(ENV_DRIFT, False, "EnvCurrent")
    message = f"The Environment has changed since {version}, which keeps its own runtime. Publish to take the new one."
    return condition(ENV_DRIFT, True, "EnvGenerationDrift", message)
