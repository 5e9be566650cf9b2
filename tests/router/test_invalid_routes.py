"""A call that its route cannot serve as declared goes nowhere else."""

from collections import Counter

import pytest

from fissile.model.kinds import FUNCTION


async def test_a_missing_functions_share_goes_to_no_other(site, router):
    await site.deploy("stable")
    await site.deploy("candidate")
    route = await site.route("/shop", {"stable": 99, "candidate": 1})
    await site.store.delete(FUNCTION, "default", "stable")
    await site.condition(route, "Ready", "False", "FunctionNotFound")
    statuses = Counter([(await router.ask("/shop")).status for _ in range(50)])
    assert statuses[200] < 15 and statuses[404] == 50 - statuses[200]
    assert router.metric("fission_function_calls_total", function_name="stable", code="404") == statuses[404]


@pytest.mark.parametrize("qualifier", [{"alias": "prod"}, {"version": "hello-v1"}])
async def test_a_route_to_a_missing_alias_or_version_does_not_call_the_present_code(site, router, qualifier):
    worker = await site.deploy()
    await site.route("/shop", prefix=True)
    route = await site.route("/shop/cart")
    assert (await router.ask("/shop/cart")).status == 200
    await site.edit_route(route, functionref=qualifier)
    calls = worker.calls
    assert ((await router.ask("/shop/cart")).status, worker.calls) == (404, calls)
    (name,) = qualifier.values()
    assert f"hello:{name}" in (await site.condition(route, "Ready", "False", "FunctionNotFound")).message
    await site.edit_route(route, functionref=dict.fromkeys(qualifier))
    assert (await router.ask("/shop/cart")).status == 200
