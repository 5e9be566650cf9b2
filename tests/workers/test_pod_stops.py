"""What the executor asks of a pod's agent, without a cluster."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from fissile.protocol.agent import LoadFailed
from fissile.workers.pods import workers
from tests.support.agents import KEYS
from tests.support.proxy import make_request

ENDED = {"protocol": 3, "loads": [{"phase": "ended"}]}


@pytest.mark.parametrize(("later", "seconds"), [({"crashed": True}, 60), ({"exiting": True}, 0.15)])
async def test_a_stop_waits_briefly_to_learn_whether_code_that_timed_out_has_ended(monkeypatch, later, seconds):
    monkeypatch.setattr(workers, "EXIT_SECONDS", seconds)
    agent = SimpleNamespace(state=AsyncMock(side_effect=[ENDED | {"exiting": True}, *[ENDED | later] * 9]))
    assert await workers.PodWorkers._state_if_finished(SimpleNamespace(agent=lambda _: agent), None) == ENDED | later


async def test_a_command_is_refused_where_other_namespaces_could_reach_its_port():
    with pytest.raises(LoadFailed, match="NotIsolated"):
        await workers._ExposedAgent("worker", "127.0.0.1:0", KEYS).specialize(make_request("x", command="true"))
