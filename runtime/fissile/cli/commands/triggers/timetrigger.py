"""`fissile tt`."""

import time
from contextlib import suppress
from datetime import datetime

from fissile.base.errors import UserError
from fissile.cli.common import calling, edits, versioning, writing
from fissile.cli.common.resources import ResourceCommands
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.client import calls, manifests
from fissile.client.api import view
from fissile.model.cron import parse_cron
from fissile.model.kinds import TIME_TRIGGER
from fissile.model.resources.timetrigger import TIMER_METHODS, timer_error
from fissile.model.schema.fields import Json

commands = ResourceCommands(TIME_TRIGGER, flags.TRIGGER_NAMESPACE)

_CRON = Flag(
    "cron",
    "Five fields, six with seconds first, @hourly or '@every 90s'. It may start with CRON_TZ=ZONE",
    required=True,
)
_SETTINGS = (
    flags.FUNCTION,
    *versioning.TRIGGER_FLAGS,
    _CRON,
    Flag("method", "The call's method", values.choice(*TIMER_METHODS), default="POST"),
    Flag("subpath", "The path that the function sees", default="/"),
    flags.RETRIES,
    flags.MODE,
    *flags.WAIT,
)


@commands.add(
    "create",
    "Call a function on a schedule.",
    flags.OPTIONAL_NAME,
    *_SETTINGS,
    *flags.SPEC,
    example="fissile tt create --name report --function report --cron 'CRON_TZ=Europe/Paris 30 6 * * mon-fri'",
)
def create(call: Invocation) -> None:
    raw = writing.draft(call, TIME_TRIGGER, {})
    _edit(call, raw, creating=True)
    writing.check_functions(call, [call["function"]])
    if writing.create(call, raw):
        writing.wait_for_trigger(call, TIME_TRIGGER, raw["metadata"]["name"])
        _show(call, 1)


@commands.add_update(*_SETTINGS, example="fissile tt update --name report --cron @daily")
def update(call: Invocation) -> None:
    written = view(TIME_TRIGGER, writing.update(call, TIME_TRIGGER, lambda raw: _edit(call, raw, creating=False)))
    writing.check_functions(call, [written.spec.function_ref.name])
    writing.wait_for_trigger(call, TIME_TRIGGER, call["name"])
    if "cron" in call:
        _show(call, 1)


@commands.add(
    "showschedule/show",
    "Show when a schedule would fire, by the target's clock if it can be reached.",
    _CRON,
    Flag("round", "How many ticks", values.whole(1, 1000), default="1"),
    example="fissile tt show --cron '0 9 * * mon' --round 3",
)
def show(call: Invocation) -> None:
    _show(call, call["round"])


@commands.add(
    "run",
    "Fire a timer now, as its schedule would. The response goes to stdout, and the run into the history.",
    flags.NAME,
)
def run(call: Invocation) -> int:
    timer = view(TIME_TRIGGER, call.api.get(TIME_TRIGGER, call.namespace, call["name"]))
    return calling.send(call, calls.run_of(timer))


@commands.add(
    "get",
    "Show one TimeTrigger, its latest runs, and the traceback of the last one that failed.",
    flags.NAME,
    flags.OUTPUT,
)
def get(call: Invocation) -> None:
    from fissile.cli.common import history
    from fissile.client.invocations import RouterApi

    commands.show(call, raw := call.api.get(TIME_TRIGGER, call.namespace, call["name"]))
    if call["output"] in ("json", "yaml"):
        return
    try:
        router, function = RouterApi(call.api, call.namespace), view(TIME_TRIGGER, raw).spec.function_ref.name
        runs = list(router.invocations(10, function=function, timer=call["name"]))
        failed = list(router.invocations(1, function=function, timer=call["name"], state="failed"))
    except UserError as error:
        output.warn(f"Its runs cannot be shown. {error}")
        return
    if runs:
        print("\nLatest runs:")
        history.table(runs, namespaces=False)
    for last in failed:
        print("\nLast failure:")
        history.describe(call, last)


commands.add_list()
commands.add_delete()
commands.add_wait()


def _edit(call: Invocation, raw: Json, *, creating: bool) -> None:
    before = raw["spec"].get("functionref")
    if "function" in call:
        raw["spec"]["functionref"] = manifests.function_ref(call["function"])
    versioning.edit_reference(call, raw["spec"], before)
    edits.copy_flags(call, raw["spec"], {flag: flag for flag in ("cron", "method", "subpath")}, creating=creating)
    edits.set_retries(call, raw)
    edits.set_mode(call, raw)
    if error := timer_error(view(TIME_TRIGGER, raw).spec):
        raise UserError(error.message)


def _now(call: Invocation) -> float:
    """Any response has a date. A schedule can also be tried out with no target."""
    from email.utils import parsedate_to_datetime

    with suppress(UserError, ValueError), call.api.open("GET", "/version", timeout=2) as reply:
        return parsedate_to_datetime(reply.headers.get("Date", "")).timestamp()
    output.say("The target did not tell its time, so this is by this machine's clock.")
    return time.time()


def _show(call: Invocation, rounds: int) -> None:
    tick, schedule = int(_now(call)), parse_cron(call["cron"])
    for number in range(1, rounds + 1):
        try:
            tick = schedule.next_after(tick)
            print(f"Next {number} invocation: {datetime.fromtimestamp(tick, schedule.zone).isoformat()}")
        except (ValueError, OverflowError):
            raise UserError(f"Tick {number} is past the year 9999.", "Lower --round.") from None
