"""moto as a server, standing in for AWS."""

import os
from contextlib import contextmanager
from dataclasses import dataclass

import boto3
from moto.server import ThreadedMotoServer


@dataclass(frozen=True)
class Aws:
    endpoint: str
    keys: tuple[str, str] = ("testing", "testing")

    @property
    def variables(self):
        """With these, boto3 talks to this server alone and sees none of the machine's own AWS settings."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.keys[0],
            "AWS_SECRET_ACCESS_KEY": self.keys[1],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def client(self, service, region="us-east-1", keys=None):
        return boto3.Session(*(keys or self.keys)).client(service, endpoint_url=self.endpoint, region_name=region)


@contextmanager
def moto_server(address="127.0.0.1"):
    server = ThreadedMotoServer(address, 0, verbose=False)
    server.start()
    try:
        yield Aws(f"http://{address}:{server.get_host_and_port()[1]}")
    finally:
        server.stop()
