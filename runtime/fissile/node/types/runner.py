"""The node type `pure-runner`, which runs workers for load balancers and has no store."""

import asyncio
import json
import sys
from collections.abc import Callable
from typing import NoReturn

import msgspec

from fissile.base.tasks import forever
from fissile.base.units import MIB
from fissile.http.sockets import host_port
from fissile.http.web import listen_errors, listening
from fissile.multinode.protocol import HEARTBEAT_SECONDS
from fissile.multinode.runner.executor import Runner
from fissile.multinode.runner.server import RunnerServer
from fissile.node import isolation, trust
from fissile.node.health import health_app
from fissile.node.options import Options
from fissile.node.process import raise_descriptor_limit, run_until_signal
from fissile.node.standalone import check_port, common_settings
from fissile.node.state import keep_private, lock_home, write_private
from fissile.services.context import Process
from fissile.settings.executor import ExecutorSettings
from fissile.settings.home import Home
from fissile.workers.local.budget import limits
from fissile.workers.local.queries import WorkerQuery, run_query

DRAIN_SECONDS = 300


async def run(home: Home, options: Options, on_ready: Callable[[str], None]) -> None:
    assert options.calls and options.management
    common_settings(options)
    host, port, option = options.host, check_port(options.host, options.calls), options.calls.option
    keys, server_tls, client_tls = trust.shared_keys(options), trust.server_tls(options), trust.client_tls(options)
    raise_descriptor_limit()
    budget = limits.for_runner(limits.machine_bytes(), options.memory_cap, limits.most_workers())
    with lock_home(home):
        keep_private(home.logs, home.root / "code")
        process = Process(roles=frozenset(["runner"]))
        runner = Runner(home.root, budget, keys, client_tls, isolation.mounts(home, options), ExecutorSettings.load())
        isolation.check(runner.workers, options)
        runner.workers.hurried = process.hurried

        async def respond(query: bytes) -> bytes:
            parsed = msgspec.json.decode(query, type=WorkerQuery)
            return msgspec.json.encode(await run_query(runner.workers, home.root, parsed))

        runner_server = RunnerServer(runner, keys, server_tls, respond)

        async def serve() -> NoReturn:
            await runner.started()
            with listen_errors(host, port, option):
                await runner_server.server.listen(host, port)
            write_private(home.address, json.dumps({"api": "", "router": ""}))
            process.ready("runner")
            for notice in runner.workers.notices():
                sys.stderr.write(f"{notice}\n")
            where = host_port(host or "0.0.0.0", port)
            on_ready(f" as a runner with {budget.total // MIB} MiB. It takes load balancers at {where}")
            await forever()

        async def drain() -> None:
            runner.leave()
            await asyncio.sleep(HEARTBEAT_SECONDS)  # for the balancers to hear of it
            await runner_server.server.drain(DRAIN_SECONDS)

        process.drains.append(drain)
        process.metrics.append(runner.metrics)
        app = health_app(process, trust.metrics_token(keys))
        async with listening(app, host, options.management.number, option=options.management.option):
            try:
                await run_until_signal(
                    process, {"runner": runner.run(), "commands": runner_server.background.run(), "server": serve()}
                )
            finally:
                runner_server.server.close()
