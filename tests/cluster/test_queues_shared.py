"""`mqtkind: fission` in the `mqtrigger` role, declared by a tenant through the real engine, on a real Kafka
that it reaches through a pod in the tenant's namespace.
"""

import asyncio
import os
from pathlib import Path

import pytest
from pulumi import automation

from fissile.model.kinds import QUEUE_TRIGGER
from tests.cluster.tenant_brokers import kafka_in
from tests.harness import engine


async def exchange(server, bodies):
    replies = set()
    async with asyncio.timeout(180), server.client("replies", server.parameters) as broker:
        await asyncio.gather(*(broker.publish("orders", body, {}, None) for body in bodies))
        while len(replies) < len(bodies):
            replies |= {message.body for message in await broker.receive(100)}
    return replies


def refusal_to_a_neighbour(prod, address):
    spec = {"functionref": {"type": "name", "name": "spy"}, "topic": "orders", "messageQueueType": "kafka"}
    with prod.site(prod.home) as site:
        site.create(QUEUE_TRIGGER, "spy", spec=spec | {"mqtkind": "fission", "metadata": {"bootstrapServers": address}})
        return site.reports("spy", "Ready", "False", "InvalidSpec", kind=QUEUE_TRIGGER).message


@pytest.mark.long
def test_a_declared_trigger_answers_every_message(prod, pulumi_stack, tmp_path):
    config = prod.cluster.kubeconfig_for(prod.tenant, "fissile-deployer", tmp_path / "config")
    project = Path(__file__).parent / "projects" / "orders"
    app = pulumi_stack("team", project=project, env={"KUBECONFIG": os.fspath(config)})
    bodies = [b"order %d" % number for number in range(50)]
    with kafka_in(prod.cluster, prod.tenant, tmp_path) as (server, address):
        app.set_config("brokers", automation.ConfigValue(address))
        app.up()
        assert engine.outputs(app) == {"trigger": "orders"}
        assert asyncio.run(exchange(server, bodies)) == {b"re " + body for body in bodies}
        assert engine.changes(app) == []
        assert "is another tenant's" in refusal_to_a_neighbour(prod, address)
        app.destroy()
