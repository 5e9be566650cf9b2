"""Which busy workers could give way to a function that has none. Only a balancer sees all runners, and so can say."""

from collections.abc import Mapping

from fissile.multinode.protocol import RunnerStatus


def served_elsewhere(censuses: Mapping[str, RunnerStatus], runner: str) -> frozenset[str]:
    """The uids of the runner's functions that another runner serves too, and will go on serving.

    Starved runners would each count on the other, so one may count only on those whose id is lower.
    """
    others = [each.holdings for name, each in censuses.items() if (name < runner if each.starved else name != runner)]
    return frozenset(
        uid for uid in censuses[runner].holdings if any(uid in other and other[uid].endpoints for other in others)
    )


def surplus_bytes(censuses: Mapping[str, RunnerStatus], runner: str) -> int:
    """What the runner's busy workers reserve, but for those that are their function's last."""
    elsewhere = served_elsewhere(censuses, runner)
    return sum(
        max(0, (len(holding.endpoints) - (uid not in elsewhere)) * holding.worker_bytes - holding.idle_bytes)
        for uid, holding in censuses[runner].holdings.items()
    )
