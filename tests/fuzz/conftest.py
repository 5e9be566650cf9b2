import os
import random

import pytest

# FISSILE_FUZZ=N makes each property run N times as many cases. The first ones are those of every run.
SCALE = float(os.environ.get("FISSILE_FUZZ", "1"))


@pytest.fixture
def holds():
    """`holds(check, draw, cases)` gives `check` what `draw` makes of each seed, and names the case that fails.

    A check returns False for a case that is refused. The share `accepted` must get further, or it proves little.
    """

    def run(check, draw, cases, accepted=0.1):
        count, reached = int(cases * SCALE), 0
        for seed in range(count):
            case = draw(random.Random(seed))
            try:
                reached += check(case) is not False
            except Exception as error:
                error.add_note(f"seed {seed}: {case!a:.3000}")
                raise
        assert reached >= accepted * count

    return run
