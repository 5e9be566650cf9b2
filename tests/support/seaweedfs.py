"""SeaweedFS as a server: an S3 that is not a mock, and that checks each request's signature."""

import json
import os
import secrets
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from botocore.exceptions import BotoCoreError, ClientError

from tests.harness import install
from tests.support.aws import Aws
from tests.support.waiting import wait_for

PORTS = [f"{server}.port{grpc}" for server in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")]


class SeaweedFs(Aws):
    """`keys` may do anything, and `read_only_keys` may only list and read."""

    @property
    def read_only_keys(self):
        return "reader", self.keys[1][::-1]


@contextmanager
def seaweedfs_server(address="127.0.0.1"):
    """Only S3 listens on `address`. The servers behind it, which ask for no key, stay on loopback."""
    install.require("weed")
    ports = _free_ports()
    server = SeaweedFs(f"http://{address}:{ports['s3.port']}", ("admin", secrets.token_hex(20)))
    with tempfile.TemporaryDirectory(prefix="weed-") as folder, Path(folder, "log").open("w+") as log:
        identities = [
            _identity(server.keys, "Admin", "Read", "Write", "List", "Tagging"),
            _identity(server.read_only_keys, "Read", "List"),
        ]
        Path(folder, "s3.json").write_text(json.dumps({"identities": identities}))
        options = {
            **ports,
            "dir": folder,
            "ip": "127.0.0.1",
            "master.telemetry": "false",
            "master.raftHashicorp": "true",  # it elects itself sooner
            "master.electionTimeout": "500ms",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 1000,  # each bucket takes volumes of its own
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": f"{folder}/filer.sock",
            "s3.localSocket": f"{folder}/s3.sock",
            "s3.config": f"{folder}/s3.json",
            "s3.ip.bind": address,
            "s3.port.iceberg": 0,
            "s3.allowDeleteBucketNotEmpty": "false",  # as on AWS
        }
        command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        # With none of our variables: it would take AWS keys among them for one more administrator's.
        alone = {"PATH": os.environ["PATH"], "HOME": folder}
        with subprocess.Popen(command, cwd=folder, env=alone, stdout=log, stderr=log) as process:
            try:
                wait_for(lambda: process.poll() is not None or _answers(server), "SeaweedFS", timeout=120)
                assert process.poll() is None, f"SeaweedFS ended:\n{Path(log.name).read_text()[-3000:]}"
                yield server
            finally:
                process.kill()
                for port in ports.values():  # no option moves these
                    for left in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                        left.unlink()


def _free_ports():
    with ExitStack() as held:
        return {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in PORTS}


def _identity(keys, *actions):
    return {"name": keys[0], "credentials": [{"accessKey": keys[0], "secretKey": keys[1]}], "actions": actions}


def _answers(server):
    host, port = server.endpoint.removeprefix("http://").split(":")
    try:
        socket.create_connection((host, port)).close()  # boto3 would back off for seconds
        return server.client("s3").list_buckets()
    except (OSError, BotoCoreError, ClientError) as error:
        raise AssertionError(error) from None
