"""`mqtkind: fission` in the `mqtrigger` role, declared by a tenant through the real engine, on a real Kafka."""

import asyncio
import os
from pathlib import Path

from pulumi import automation

from tests.harness import engine
from tests.support.brokers import Kafka


async def exchange(server, bodies):
    replies = set()
    async with asyncio.timeout(180), server.client("replies", server.parameters) as broker:
        await asyncio.gather(*(broker.publish("orders", body, {}, None) for body in bodies))
        while len(replies) < len(bodies):
            replies |= {message.body for message in await broker.receive(100)}
    return replies


def test_a_declared_trigger_answers_every_message(dev, pulumi_stack, tmp_path):
    config = dev.cluster.kubeconfig_for(dev.tenant, "fissile-deployer", tmp_path / "config")
    project = Path(__file__).parent / "projects" / "orders"
    app = pulumi_stack("team", project=project, env={"KUBECONFIG": os.fspath(config)})
    bodies = [b"order %d" % number for number in range(50)]
    with Kafka(tmp_path, dev.cluster.host_address) as server:
        app.set_config("brokers", automation.ConfigValue(server.address))
        app.up()
        assert engine.outputs(app) == {"trigger": "orders"}
        assert asyncio.run(exchange(server, bodies)) == {b"re " + body for body in bodies}
        assert engine.changes(app) == []
        app.destroy()
