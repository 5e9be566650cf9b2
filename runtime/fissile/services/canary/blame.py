"""How many of the new function's calls count against it. No I/O.

A 4xx may be the caller's fault, so it counts only beyond the rate at which the old function gives the same status.
"""

from math import sqrt

from fissile.model.resources.canary import Tally

# How many standard errors apart two rates must be to differ.
SURELY, PROBABLY, POSSIBLY = 3, 2, 0


def blamed(new: Tally, old: Tally, errors_apart: int) -> int:
    return new.failures + sum(_excess(status, new, old, errors_apart) for status in new.client_errors)


def _excess(status: str, new: Tally, old: Tally, errors_apart: int) -> int:
    """By a z-test of two proportions. With nothing to compare, all count."""
    ours, theirs = new.client_errors[status], old.client_errors.get(status, 0)
    if not old.calls:
        return ours
    pooled = (ours + theirs) / (new.calls + old.calls)
    error = sqrt(pooled * (1 - pooled) * (1 / new.calls + 1 / old.calls))
    difference = ours / new.calls - theirs / old.calls
    return round(difference * new.calls) if difference > errors_apart * error else 0
