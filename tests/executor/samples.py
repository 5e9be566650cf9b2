"""Typed resources for the executor's decision tests."""

import base64

from fissile.model.kinds import CONFIG_MAP, ENVIRONMENT, FUNCTION, PACKAGE, SECRET
from fissile.model.resources.revision import revision_of
from fissile.protocol.capacity import Demand
from fissile.services.executor.inputs import resolve
from fissile.services.executor.plan import RevisionPlan
from fissile.workers.base import Worker


def _parse(kind, name, metadata, **body):
    return kind.parse(
        kind.manifest("team", name, {"uid": f"uid-of-{name}-0123456789abcdef", **(metadata or {})}, **body)
    )


def environment(metadata=None, **spec):
    defaults = {"version": 3, "runtime": {"image": "builtin:python"}, "poolsize": 3}
    return _parse(ENVIRONMENT, "python", metadata, spec=defaults | spec)


def package(status=None, **spec):
    defaults = {"environment": {"namespace": "", "name": "python"}, "deployment": {"literal": "eA=="}}
    return _parse(PACKAGE, "code", None, spec=defaults | spec, status=status or {})


def function(metadata=None, strategy=None, **spec):
    defaults = {
        "environment": {"namespace": "", "name": "python"},
        "package": {"packageref": {"name": "code"}},
        "InvokeStrategy": {"ExecutionStrategy": strategy or {}},
    }
    return _parse(FUNCTION, "hello", metadata, spec=defaults | spec)


def secret(values, version="1", type="Opaque"):
    data = {key: base64.b64encode(value).decode() for key, value in values.items()}
    return _parse(SECRET, "secret", {"resourceVersion": version}, data=data, type=type)


def configmap(values):
    return _parse(CONFIG_MAP, "config", None, data=values)


def plan(fn, env=None, sources=None, live_environment=None, inline=False):
    contained = fn.spec.executor == "container"
    env = None if contained else env or environment()
    spec = revision_of(fn, env, None if contained else package())
    return RevisionPlan(spec.name, spec, fn.metadata, live_environment or env, resolve(fn.spec, sources or {}), inline)


def report(waiting, running=0, known="", router="a", sequence=1):
    return Demand(
        router=router,
        sequence=sequence,
        namespace="team",
        function="hello",
        waiting=waiting,
        running=running,
        known=frozenset(known),
    )


def worker(group, name):
    """An empty, ready one."""
    made_by = {"group": group.name, "version": group.version, "owner_uid": group.owner["uid"]}
    return Worker(namespace=group.namespace, name=name, claimed=False, address=f"local:{name}", ready=True, **made_by)
