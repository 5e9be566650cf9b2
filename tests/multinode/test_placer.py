"""Which runners a load balancer gives a function to."""

from types import SimpleNamespace

from fissile.multinode.balancer.placer import OUTDATED, BalancerState, FunctionPlacer
from fissile.multinode.protocol import Assign, RunnerStatus
from fissile.services.executor.scaling.base import Assignment
from tests.executor.samples import environment, function, plan, report

APP, HANDLER = plan(function(style="app"), environment()), plan(function(), environment())


def placed(assignment, demand=None, **has_styles):
    """The placer, and the runners that were sent code."""
    given = set()

    def runner(name):
        def send(_topic, message):
            if isinstance(message, Assign) and (message.serving or message.trial):
                given.add(name)

        room = 2**30 * (1 if has_styles[name] else 64)
        status = RunnerStatus(runner=name, capacity_bytes=room, free_bytes=room, has_styles=has_styles[name])
        return SimpleNamespace(send=send), status

    registry = SimpleNamespace(runners={name: runner(name) for name in has_styles})
    placer = FunctionPlacer(APP.function, BalancerState(registry, "", lambda _uid: None, leads=True))
    placer.assign(assignment)
    if demand:
        placer.distribute(demand)
    return placer, given


async def test_a_runner_that_would_drop_a_style_is_given_only_handlers():
    assert placed(Assignment(trial=APP), old=False, new=True)[1] == {"new"}
    assert placed(Assignment(serving=APP), report(waiting=5000), old=False, new=True)[1] == {"new"}
    assert placed(Assignment(trial=HANDLER), old=False)[1] == {"old"}
    placer, given = placed(Assignment(APP, APP), old=False)
    assert (given, placer.results[APP.revision].reason) == (set(), "OutdatedRunner")
    assert placer.endpoints("router").failure == OUTDATED


async def test_a_pooled_functions_fewest_workers_are_kept_with_no_call():
    kept = plan(function(retainPods=1, strategy={"MinScale": 1}), environment())
    assert placed(Assignment(serving=kept), one=True)[1] == {"one"}
    assert not placed(Assignment(serving=HANDLER), one=True)[1]
