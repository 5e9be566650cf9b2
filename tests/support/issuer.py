"""A real OpenID provider: npm's oidc-provider, which the OpenID Foundation has certified. Its tests are `full`."""

import json
import secrets
import tempfile
from pathlib import Path

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from tests.harness import install, network
from tests.harness.shell import CACHE, locked, run
from tests.support.brokers import Program

VERSION = "8.8.1"  # the last that runs on Debian's Node
AUDIENCE = "https://api.example.com"


def _modules():
    install.require("node", "npm")
    folder = CACHE / f"oidc-provider-{VERSION}"
    if not folder.exists():
        with locked("install"), network.outside(), tempfile.TemporaryDirectory(dir=CACHE) as work:
            if not folder.exists():
                (made := Path(work, "made")).mkdir()
                run("npm", "install", "--no-audit", "--ignore-scripts", "--prefix", made, f"oidc-provider@{VERSION}")
                made.rename(folder)
    return folder


class OpenIdProvider(Program):
    """A context manager. Its clients are alice and bob."""

    type = "oidc-provider"

    def prepare(self):
        self.url, self._keys = f"http://{self.address}", []
        script = Path(__file__).with_suffix(".cjs")
        self.command = ["node", script, _modules(), self.url, self.host, self.port, "keys.json"]
        self._add_key()

    def token(self, client="alice", audience=AUDIENCE):
        """By the client credentials grant. The audience is a URL."""
        form = {"grant_type": "client_credentials", "resource": audience, "scope": "read"}
        reply = httpx.post(f"{self.url}/token", data=form, auth=(client, "secret"), trust_env=False)
        assert reply.status_code == 200, reply.text
        return reply.json()["access_token"]

    def rotate(self, *, keeps_old=True):
        """It signs with a new key from now on."""
        self._keys = self._keys if keeps_old else []
        self._add_key()
        self.stop()
        self.start()

    def _add_key(self):
        key = RSAAlgorithm.to_jwk(rsa.generate_private_key(65537, 2048), as_dict=True)
        del key["key_ops"]
        self._keys.insert(0, key | {"kid": secrets.token_hex(8)})
        (self.folder / "keys.json").write_text(json.dumps({"keys": self._keys}))


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    with OpenIdProvider(tmp_path_factory.mktemp("issuer")) as running:
        yield running
