"""One attempt to hand a tick or an event to a function, and what its answer means."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

from fissile.control.informer import Key
from fissile.model.conditions import condition
from fissile.model.invoking import function_scope
from fissile.model.metrics import family, labels
from fissile.model.resources.fields import Condition, Resource
from fissile.triggers.calls import Caller, NoAnswer, envelope
from fissile.triggers.connection import Answer
from fissile.wire.keys import Keys

DRAIN_SECONDS = 20  # how long a stopping service waits for its open calls
_QUOTED_BYTES = 300


class Outcome(NamedTuple):
    """`refused` is the function's own last word. After `failed` another attempt may do better."""

    kind: Literal["delivered", "refused", "failed"]
    message: str = ""

    def condition(self) -> Condition:
        return condition("Delivered", self.kind == "delivered", self.kind.capitalize(), self.message)


def outcome_of(answer: Answer) -> Outcome:
    if answer.status < 400:
        return Outcome("delivered")
    # The router names itself in its own errors, such as for a function that does not exist yet.
    ours = answer.error_source is not None
    # A function's own words stay out of the status, which more people can read.
    detail = f": {answer.body[:_QUOTED_BYTES].decode(errors='replace').strip()}" if ours else "."
    # 401 is also the router's answer while a new key is reaching the pods.
    may_pass = ours or answer.status >= 500 or answer.status in (401, 408, 429)
    return Outcome("failed" if may_pass else "refused", f"The call was answered with {answer.status}{detail}")


class Courier:
    """Calls functions for one role's triggers, and counts the outcomes."""

    def __init__(self, role: str, caller: Caller, keys: Keys) -> None:
        self._role, self._caller, self._keys = role, caller, keys.of("invoke")
        self._counts: defaultdict[Key, Counter[str]] = defaultdict(Counter)

    async def deliver(
        self,
        trigger: Key,
        function: str,
        headers: Mapping[str, str],
        body: bytes = b"",
        method: str = "POST",
        subpath: str = "",
    ) -> Outcome:
        namespace, counts = trigger[0], self._counts[trigger]
        keys = self._keys.scoped(function_scope(namespace, function))
        try:
            to = envelope(keys, namespace, function, headers.items(), method, subpath)
            outcome = outcome_of(await self._caller.call(to, body))
        except NoAnswer as error:
            outcome = Outcome("failed", str(error))
        counts[outcome.kind] += 1
        return outcome

    def forget_deleted(self, old: Resource | None, new: Resource | None) -> None:
        if old and not new:
            self._counts.pop(old.key, None)

    def metrics(self) -> str:
        samples = (
            ("", labels({"trigger_namespace": namespace, "trigger_name": name, "outcome": kind}), count)
            for (namespace, name), counts in self._counts.items()
            for kind, count in counts.items()
        )
        return family(f"fissile_{self._role}_calls_total", "counter", "Attempts to call a trigger's function.", samples)
