"""What the network sees between nodes that have no certificates: real ones, behind relays that record."""

import asyncio
import secrets
from contextlib import AsyncExitStack

from fissile.model.kinds import SECRET
from tests.support import nodes
from tests.support.node import Node
from tests.support.secrecy import readable
from tests.support.tcp_relay import TcpRelay
from tests.support.waiting import wait_for

CODE = """
import os
from flask import request
def main():
    print("printed", request.get_data().decode(), flush=True)
    return os.environ["WORD"][::-1]
"""


async def test_every_link_is_tls_and_metrics_need_a_token(tmp_path):
    api_port, lb_port, runner_port, metrics_port = nodes.free_ports(4)
    shared, url = {"FISSILE_NODE_SECRET": nodes.SECRET}, f"http://127.0.0.1:{lb_port}"
    word, body, source = (secrets.token_hex(12) for _ in range(3))
    api = Node(tmp_path / "api", shared | {"FN_NODE_TYPE": "api", "FN_PUBLIC_LB_URL": url}, [f"--api-port={api_port}"])
    own = {"FN_NODE_TYPE": "pure-runner", "FN_GRPC_PORT": str(runner_port), "FN_PORT": str(metrics_port)}
    runner = nodes.Member(tmp_path / "runner", shared | own)
    (project := tmp_path / "reverse").mkdir()
    (project / "main.py").write_text(CODE)
    (project / source).write_bytes(secrets.token_bytes(400_000))  # too large to be kept in its Package

    def deploy_and_call():
        lb.launch().ready()
        api.apply(SECRET.manifest("default", "db", stringData={"password": word}))
        path = api.deploy(project, variables={"WORD": word})
        assert wait_for(lambda: (reply := lb.call(path, "POST", body.encode())).status == 200 and reply.text)
        assert lb.call(path).text == word[::-1]
        # To the CLI this is no loopback address, and yet it stays on this machine.
        remote = api.variables | {"FISSILE_URL": f"http://127.1:{from_cli.port}", "FISSILE_TOKEN": token}
        wait_for(lambda: f"printed {body}" in api.cli("fn", "log", "--name", "reverse", env=remote).stdout, "its log")

    async with AsyncExitStack() as stack:
        stack.callback(nodes.stop_all, [runner.launch()])
        stack.enter_context(api)
        runner.ready()
        token = api.home.token.read_text()
        wires = [await stack.enter_async_context(TcpRelay(port)) for port in (api_port, runner_port, api_port)]
        to_api, to_runner, from_cli = wires
        own = {"FN_RUNNER_API_URL": to_api.url, "FN_RUNNER_ADDRESSES": f"127.0.0.1:{to_runner.port}"}
        lb = nodes.Member(tmp_path / "lb", shared | own | {"FN_NODE_TYPE": "lb", "FN_PORT": str(lb_port)}, url)
        stack.push_async_callback(asyncio.to_thread, nodes.stop_all, [lb])
        await asyncio.to_thread(deploy_and_call)

        assert list((runner.home / "code").glob("default.*")), "the runner has fetched the archive"
        private = {"answer": word[::-1], "body": body, "code": source, "secret": word, "token": token}
        streams = [stream for wire in wires for stream in wire.streams]
        assert [what for what, value in private.items() if readable(value.encode(), streams)] == []
        for wire in wires:
            assert {bytes(stream[:2]) for stream in wire.streams if stream} == {b"\x16\x03"}

        def metrics(path, token):
            return nodes.get(f"http://127.0.0.1:{metrics_port}", path, headers={"Authorization": f"Bearer {token}"})

        assert [metrics(path, "wrong").status for path in ("/metrics", "/%6detrics", "/readyz")] == [401, 401, 200]
        assert '"reverse"' in metrics("/metrics", (api.home.root / "metrics-token").read_text()).text
