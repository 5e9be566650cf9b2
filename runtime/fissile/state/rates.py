"""The rate limits' buckets, through which routers learn what a client has spent at the others.

A bucket's row is chosen by its number, and a bucket takes the row of any other that had it. So the table has a fixed
size and needs no sweeping. A bucket that loses its row is still limited by each router alone.
"""

from fissile.state.base import Operation, Steps, sql, sql_for_each

SLOTS = 3 * 2**17


class Spend(Operation[dict[int, float]]):
    """Adds seconds to the time until each bucket is full again, and returns those times."""

    now: float
    seconds: dict[int, float]  # by bucket

    def steps(self) -> Steps[dict[int, float]]:
        # In one order, so that two routers cannot deadlock.
        by_slot = dict(sorted((bucket % SLOTS, bucket) for bucket in self.seconds))
        yield sql_for_each(
            """INSERT INTO fissile_rates (slot, bucket, full_at, spent) VALUES ($1, $2, $3, $4) ON CONFLICT (slot)
            DO UPDATE SET bucket = excluded.bucket, spent = excluded.spent, full_at = CASE
                WHEN fissile_rates.bucket = excluded.bucket
                    AND fissile_rates.full_at + excluded.spent > excluded.full_at
                THEN fissile_rates.full_at + excluded.spent ELSE excluded.full_at END""",
            [(slot, one, self.now + self.seconds[one], self.seconds[one]) for slot, one in by_slot.items()],
        )
        rows = yield sql("SELECT bucket, full_at FROM fissile_rates WHERE slot = ANY($1)", list(by_slot))
        return {bucket: full_at - self.now for bucket, full_at in rows}
