"""A function's demand: what each router last reported, and how many workers those calls need."""

from collections.abc import Sequence, Set
from math import ceil

from fissile.protocol.capacity import DEMAND_SECONDS, Demand


class DemandTracker:
    def __init__(self) -> None:
        self._reports: dict[str, tuple[Demand, float]] = {}
        self.offered: frozenset[str] = frozenset()  # `onceOnly` workers that have served since the last report

    def record(self, demand: Demand, now: float) -> None:
        earlier = self._reports.get(demand.router)
        if earlier is None or earlier[1] <= now or earlier[0].sequence <= demand.sequence:
            self._reports[demand.router] = demand, now + DEMAND_SECONDS
            self.offered = frozenset()

    def current(self, now: float) -> list[Demand]:
        """The reports of routers that have calls waiting."""
        self._reports = {router: entry for router, entry in self._reports.items() if entry[1] > now}
        return [demand for demand, _ in self._reports.values() if demand.waiting > 0]


def used_up(reports: Sequence[Demand], serving: Set[str], offered: frozenset[str]) -> int:
    """`onceOnly` workers that came and went since the last report. Each took a call that it still shows as waiting."""
    return len(offered.difference(serving, *(report.known for report in reports))) if reports else 0


def workers_wanted(reports: Sequence[Demand], serving: Set[str], slots: int, most: int | None) -> int:
    """Enough for every call at once, up to `most`."""
    if not reports:
        return 0
    if slots == 0:
        return 1
    # Calls on a worker that is on its way out hold no slot that counts.
    calls = sum(report.waiting + min(report.running, len(report.known & serving) * slots) for report in reports)
    # A router with nothing waiting reports nothing, so its calls show only as workers that another found full.
    crowded = max(len(report.known & serving) + ceil(report.waiting / slots) for report in reports)
    wanted = max(ceil(calls / slots), crowded)
    return wanted if most is None else min(wanted, most)
