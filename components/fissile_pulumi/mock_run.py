"""A mock run of a Pulumi program: runs it with no engine, cluster or cloud, and records what it declares.

No step runs, and nothing generated is let out: wherever the state would hold a secret, there is WITHHELD.
"""

import asyncio
import contextvars
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import pulumi
from pulumi.runtime import mocks, rpc, settings
from pulumi.runtime.stack import run_pulumi_func

from fissile.model.schema.fields import Json
from fissile_pulumi.providers import plain_value
from fissile_pulumi.settings.stack import WITHHELD


@dataclass(frozen=True)
class Declared:
    urn: str
    type: str
    name: str
    inputs: Json
    after: frozenset[str]  # the URNs of its parent and of what it depends on
    protect: bool

    @property
    def is_kubernetes(self) -> bool:
        return self.type.startswith("kubernetes:")


def mock_run(
    program: Callable[[], Any],
    config: Mapping[str, Any] | None = None,
    *,
    encrypted: Collection[str] = (),
    project: str = "fissile",
    stack: str = "dev",
) -> list[Declared]:
    async def run() -> list[Declared]:
        monitor = _Monitor()
        settings.set_root_resource(None)  # type: ignore[arg-type]
        mocks.set_mocks(monitor.mocks, project, stack, preview=False, monitor=monitor)
        pulumi.runtime.set_all_config(dict(config or {}), list(encrypted))
        await run_pulumi_func(lambda: program() and None)
        return sorted(monitor.declared, key=lambda declared: declared.urn)

    return contextvars.Context().run(asyncio.run, run())


class _Outputs(mocks.Mocks):
    def call(self, args: mocks.MockCallArgs) -> tuple[Json, None]:
        return {}, None

    def new_resource(self, args: mocks.MockResourceArgs) -> tuple[str, Json]:
        inputs = plain_value(args.inputs)
        if args.typ == "pulumi:index:Stash":
            kept = inputs["input"]
            return args.name, {"output": dict.fromkeys(kept, WITHHELD) if isinstance(kept, dict) else WITHHELD}
        if args.typ.startswith("kubernetes:"):
            return args.name, {"metadata": {"uid": "", **inputs.get("metadata", {})}}
        return args.name, inputs


class _Monitor(mocks.MockMonitor):
    def __init__(self) -> None:
        super().__init__(_Outputs())
        self.declared: list[Declared] = []

    def RegisterResource(self, request: Any) -> Any:
        response = super().RegisterResource(request)  # type: ignore[no-untyped-call]
        inputs = plain_value(rpc.deserialize_properties(request.object)) if request.custom else {}
        after = frozenset(filter(None, [request.parent, *request.dependencies]))
        self.declared.append(Declared(response.urn, request.type, request.name, inputs, after, request.protect))
        return response
