"""Calls that mostly wait, through a load balancer with one runner and through another with three."""

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.installs import FISSILE, Install, scratch
from benchmarks.load import Target, describe, measure, measure_in_turn
from benchmarks.parts import Options
from benchmarks.processes import BenchmarkError, free_port, running
from fissile.client.api import Api
from fissile.client.target import local_node
from fissile.settings.home import Home

WAITS = "import time\ndef main():\n    time.sleep(0.05)\n    return 'done'\n"
WORKERS_EACH = 4
WORKER_BYTES = 128 * 1024 * 1024
CONNECTIONS = 24  # twice what three runners can take, so that no worker is ever without a call
SPEED_UP = 2.7
WARM_UPS = 10


def run(_: Install, options: Options) -> Iterator[Figure]:
    with platform(1) as one, platform(3) as three:
        few, many = measure_in_turn([(one, CONNECTIONS), (three, CONNECTIONS)], options.runs, options.seconds)
    yield (base := Figure("1 runner", [each.per_second for each in few], "/s", notes=describe(few)))
    yield Figure("3 runners", [each.per_second for each in many], "/s", base, at_least=SPEED_UP, notes=describe(many))
    yield Figure("Failed calls", [sum(each.failed for each in (*few, *many))], "", at_most=0)


@contextlib.contextmanager
def platform(count: int) -> Iterator[Target]:
    """An api node, a load balancer and that many runners, once every runner is full of the function's workers."""
    with scratch() as folder, contextlib.ExitStack() as stack:

        def start(name: str, type_: str, **variables: object) -> int:
            inherited = {name: value for name, value in os.environ.items() if not name.startswith(("FISSILE_", "FN_"))}
            own = {"FISSILE_HOME": folder / name, "FN_NODE_TYPE": type_, "FN_PORT": 0} | variables
            log, settings = folder / f"{name}.log", inherited | {key: str(value) for key, value in own.items()}
            return stack.enter_context(running([FISSILE, "start"], log, partial(_has_started, log), settings))

        pids, addresses = [], []
        for number in range(count):
            port, memory = free_port(), WORKERS_EACH * WORKER_BYTES
            pids.append(start(f"runner{number}", "pure-runner", FN_GRPC_PORT=port, FN_MAX_TOTAL_MEMORY_BYTES=memory))
            addresses.append(f"127.0.0.1:{port}")
        url = f"http://127.0.0.1:{(port := free_port())}"
        start("api", "api", FN_PORT=(api_port := free_port()), FN_PUBLIC_LB_URL=url)
        api_url = f"http://127.0.0.1:{api_port}"
        balancer = start("lb", "lb", FN_PORT=port, FN_RUNNER_API_URL=api_url, FN_RUNNER_ADDRESSES=",".join(addresses))
        node = local_node(Home(folder / "api"))
        assert node
        install = Install(folder, url, [FISSILE], {})
        install.api = stack.enter_context(Api(node))
        target = Target(install.deploy("waits", WAITS).url, {"lb": [balancer], "runners": pids})
        for _ in range(WARM_UPS):
            measure(target, CONNECTIONS, 1)
            if len(list(folder.glob("runner*/logs/functions/default/waits/*/*"))) >= count * WORKERS_EACH:
                break
        else:
            raise BenchmarkError(f"{count} runners did not all fill up with workers")
        yield target


def _has_started(log: Path) -> bool:
    return "Fissile is running" in log.read_text()
