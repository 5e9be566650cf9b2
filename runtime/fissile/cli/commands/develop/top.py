"""`fissile top`."""

import itertools
import sys
import time
from collections import Counter

from fissile.base.errors import UserError
from fissile.cli.common import history
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.client.inspect import metrics
from fissile.client.inspect.metrics import CallCounts
from fissile.client.invocations import RouterApi
from fissile.client.pods import is_ready
from fissile.model import names
from fissile.model.kinds import FUNCTION, POD

commands = Commands()

_HEADINGS = ("NAME", "CALLS", "CALLS/S", "ERRORS", "P50", "P99", "COLD_STARTS", "WORKERS", "NAMESPACE")
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


@commands.add(
    "",
    "Show each function's calls, errors, latency, cold starts and workers, busiest first.\n"
    "The rate and the latency are those of the last interval that had calls. Cold starts are since a restart.",
    Flag("since", "Count calls from then, up to a week ago, such as 24h or 14:30", values.instant, default="1h"),
    flags.ALL_NAMESPACES,
    Flag("interval", "The time between two tables", values.duration, default="2s"),
    Flag("count", "How many tables. Otherwise one when piped, and until Ctrl-C on a terminal", values.whole(1)),
)
def top(call: Invocation) -> None:
    namespace = call.listed_namespace
    count = call["count"] or (None if sys.stdout.isatty() else 1)
    latest: dict[tuple[str, str], CallCounts] = {}
    earlier: dict[tuple[str, str], CallCounts] | None = None
    then = 0.0
    for number in itertools.islice(itertools.count(), count):
        time.sleep(max(call["interval"], 0.1) if number else 0)
        live, at, workers = _counters(call, warn=number == 0), time.monotonic(), _workers(call, namespace)
        kept = _statistics(call, namespace, warn=number == 0)
        now = kept if live is None else live
        rows = []
        for function in call.api.list(FUNCTION, namespace):
            key = function["metadata"]["namespace"], function["metadata"]["name"]
            total = (now or {}).get(key, CallCounts())
            lately = total.since((earlier or {}).get(key, CallCounts()))
            total, cold_starts = total if kept is None else kept.get(key, CallCounts()), total.cold_starts
            latest[key] = lately if lately.calls and number else latest.get(key, total)
            rate = "" if earlier is None else f"{lately.calls / (at - then):.1f}"
            latencies = (history.latency(latest[key], share) for share in (0.5, 0.99))
            counts = [total.calls, rate, total.errors, *latencies] if now is not None else [""] * 5
            counts = [*counts, "" if live is None else str(cold_starts)]
            rows.append((-lately.calls, key, [key[1], *counts, workers[key[0], names.label_value(key[1])], key[0]]))
        print(_CLEAR_SCREEN if count is None else "\n" if number else "", end="")
        output.table(_HEADINGS, (cells for *_, cells in sorted(rows, key=lambda row: row[:2])))
        sys.stdout.flush()
        earlier, then = now, at


def _counters(call: Invocation, *, warn: bool) -> dict[tuple[str, str], CallCounts] | None:
    try:
        return metrics.read(call.api)
    except metrics.MetricsUnavailable as error:
        if warn:
            output.warn(f"Cold starts are not counted, and the rest lags by some seconds. {error}")
        return None


def _statistics(call: Invocation, namespace: str | None, *, warn: bool) -> dict[tuple[str, str], CallCounts] | None:
    try:
        found = RouterApi(call.api, namespace).statistics(call["since"] / 1e9)
    except UserError as error:
        if warn:
            output.warn(f"Calls are counted since the routers started, if at all. {error}")
        return None
    return {(one.namespace, one.function): metrics.counts_of(one) for one in found}


def _workers(call: Invocation, namespace: str | None) -> Counter[tuple[str, str]]:
    ready = (pod["metadata"] for pod in call.api.list(POD, namespace) if is_ready(pod))
    return Counter((one["namespace"], one.get("labels", {}).get(names.FUNCTION_NAME, "")) for one in ready)
