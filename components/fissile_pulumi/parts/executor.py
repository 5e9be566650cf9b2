"""The `Executor` component."""

from typing import Annotated

from fissile.settings.executor import EXECUTOR, ExecutorSettings
from fissile_pulumi.parts.part import WorkerPart
from fissile_pulumi.settings.values import derived
from fissile_pulumi.settings.workload import WorkloadArgs


class ExecutorArgs(WorkloadArgs, frozen=True, kw_only=True):
    options: Annotated[ExecutorSettings, derived("port")] = ExecutorSettings()


class Executor(WorkerPart[ExecutorArgs]):
    """The executor, which starts and stops workers."""

    declaration, args_type = EXECUTOR, ExecutorArgs
