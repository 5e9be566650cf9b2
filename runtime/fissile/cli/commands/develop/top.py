"""`fissile top`."""

import itertools
import math
import sys
import time
from collections import Counter

from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.client.inspect import metrics
from fissile.client.inspect.metrics import CallCounts
from fissile.client.pods import is_ready
from fissile.model import names
from fissile.model.kinds import FUNCTION, POD

commands = Commands()

_HEADINGS = ("NAME", "CALLS", "CALLS/S", "ERRORS", "P50", "P99", "COLD_STARTS", "WORKERS", "NAMESPACE")
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


@commands.add(
    "",
    "Show each function's calls, errors, latency, cold starts and workers, busiest first.\n"
    "Counts are since the services started. The rate and the latency are those of the last interval that had calls.",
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
        now, at, workers = _counters(call, warn=number == 0), time.monotonic(), _workers(call, namespace)
        rows = []
        for function in call.api.list(FUNCTION, namespace):
            key = function["metadata"]["namespace"], function["metadata"]["name"]
            total = (now or {}).get(key, CallCounts())
            lately = total.since((earlier or {}).get(key, CallCounts()))
            latest[key] = lately if lately.calls else latest.get(key, total)
            rate = "" if earlier is None else f"{lately.calls / (at - then):.1f}"
            latencies = (_bound(latest[key].latency(share)) for share in (0.5, 0.99))
            counts = [total.calls, rate, total.errors, *latencies, total.cold_starts] if now is not None else [""] * 6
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
            output.warn(f"Only workers are counted. {error}")
        return None


def _workers(call: Invocation, namespace: str | None) -> Counter[tuple[str, str]]:
    ready = (pod["metadata"] for pod in call.api.list(POD, namespace) if is_ready(pod))
    return Counter((one["namespace"], one.get("labels", {}).get(names.FUNCTION_NAME, "")) for one in ready)


def _bound(seconds: float | None) -> str:
    if seconds is None or math.isinf(seconds):
        return "" if seconds is None else ">60s"
    return f"<{seconds * 1000:g}ms" if seconds < 1 else f"<{seconds:g}s"
