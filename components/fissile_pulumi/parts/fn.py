"""Fn's management API. The functions that it makes run, and are called, whether or not it is there."""

from fissile.settings.fn import FN_API, FnSettings
from fissile_pulumi.parts.part import PlainPart
from fissile_pulumi.settings.workload import WorkloadArgs


class FnApiArgs(WorkloadArgs, frozen=True, kw_only=True):
    enabled: bool = False  # serve Fn's `/v2` API, and put a token for it in each served namespace
    options: FnSettings = FnSettings()


class FnApi(PlainPart[FnApiArgs]):
    """Fn's management API. `Install(fn_api=True)` makes each namespace's token for it."""

    declaration, args_type = FN_API, FnApiArgs
