"""`kill -9` of each service."""

import time

import pytest

from fissile.model import names
from fissile.model.kinds import DEPLOYMENT, POD
from tests.faults.functions import MOST_WORKERS, SLOTS
from tests.faults.pods import is_back, kill, leader, name_of
from tests.faults.traffic import NOT_CONNECTED, Traffic, echo
from tests.support.waiting import wait_for

SETTLE_SECONDS = 30
CALLERS = 4


class Victim:
    """The pod that leads a role, or any pod of one that has no leader."""

    def __init__(self, prod, role):
        def choose():
            held = leader(prod, role)
            return next(((pod, held) for pod in prod.pods(role) if held.startswith(name_of(pod)) or not held), None)

        self._prod, self.role = prod, role
        self._pod, self._leader = wait_for(choose, f"the {role}'s leader")
        self.killed_at, self.settled_after = time.time(), None
        kill(prod, self._pod)

    def is_back(self):
        return is_back(self._prod, self.role, self._pod)

    def has_settled(self):
        def is_led():
            return not self._leader or leader(self._prod, self.role) not in ("", self._leader)

        if self.settled_after is None and is_led() and self.is_back():
            self.settled_after = time.time() - self.killed_at
        return self.settled_after is not None


class Kills:
    @pytest.mark.long
    def test_each_service_is_killed_in_turn_and_only_calls_in_a_router_fail(self, prod, site, steady):
        # The routers come last, so that any earlier failure is known not to be theirs.
        roles = sorted(map(name_of, prod.api.items(DEPLOYMENT.path(prod.namespace))), key="router".__eq__)
        assert {"executor", "router", "storagesvc", "webhook", "buildermgr", "timer"} <= set(roles)
        victims = []

        def all_settled():
            return all([victim.has_settled() for victim in victims])  # noqa: C419, as each notes its own time

        with Traffic(prod.url, steady.names, callers=CALLERS) as traffic:
            for role in roles:
                if role == "router":
                    wait_for(all_settled, "the services to settle", 120)
                victims.append(Victim(prod, role))
                wait_for(lambda: all_settled() or victims[-1].is_back(), f"the {role} to come back", 120)
            wait_for(all_settled, "the routers to settle", 120)
            traffic.flows()
        refused = [call for call in traffic.failures if call.answer == NOT_CONNECTED]
        broken = [call for call in traffic.failures if call.answer != NOT_CONNECTED]
        print(traffic.summary(), f"; of those, {len(refused)} could not connect", sep="")
        print({victim.role: round(victim.settled_after, 1) for victim in victims})

        assert site.call(site.deploy(steady.env, echo("after")))["version"] == "after"
        assert_nothing_leaked(prod, site, steady)
        assert [call for call in traffic.failures if call.began + call.seconds < victims[-1].killed_at] == []
        assert [call for call in broken if call.status] == [] and len(broken) <= CALLERS, broken
        assert [victim.role for victim in victims if victim.settled_after > SETTLE_SECONDS] == []


def assert_nothing_leaked(prod, site, steady):
    """Every slot can be filled, and each pod is the pool's one spare or belongs to a function that needs it."""
    with site.gate() as gate:
        replies = gate.send(steady.pooled, SLOTS * MOST_WORKERS)
        gate.wait_for(SLOTS * MOST_WORKERS)
        answering = {reply.json()["pod"] for reply in gate.drain(replies)[0]}
    answering.add(site.call(steady.deployed)["pod"])

    made_here = {name for _, name in site.made}

    def accounted_for():
        pods = prod.api.items(POD.path(site.namespace), labelSelector=f"{names.ENVIRONMENT_NAME}={steady.env}")
        others = [pod["metadata"]["labels"].get(names.FUNCTION_NAME) for pod in pods if name_of(pod) not in answering]
        assert [name for name in others if name not in made_here] == [None], others
        return True

    site.until(accounted_for, "the pods to be accounted for", SETTLE_SECONDS)
