import json
import time

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec

from fissile.auth import issuers
from fissile.http.web import listening
from tests.support.routing_fixtures import pytest_asyncio_loop_factories, site  # noqa: F401


class ScriptedIssuer:
    """For what a real issuer will not do. `pages` holds each path's document, or its handler."""

    def __init__(self):
        self.key, self.asked = ec.generate_private_key(ec.SECP256R1()), []

    def publish(self, port):
        self.url = f"http://127.0.0.1:{port}"
        public = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True) | {"kid": "one"}
        about = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        self.pages = {"/.well-known/openid-configuration": about, "/keys": {"keys": [public]}}
        self.auth = {"type": "jwt", "issuer": self.url, "audiences": ["shop"]}

    def bearer(self, kid="one", **claims):
        claims = {"iss": self.url, "aud": "shop", "sub": "ann", "exp": time.time() + 600} | claims
        return {"Authorization": f"Bearer {jwt.encode(claims, self.key, 'ES256', {'kid': kid})}"}

    async def handle(self, request):
        self.asked.append(request.path)
        page = self.pages.get(request.path)
        if callable(page):
            return await page(request)
        return web.Response(text=json.dumps(page), status=404 if page is None else 200)


@pytest.fixture
async def scripted_issuer(monkeypatch):
    monkeypatch.setattr(issuers, "PAUSE_SECONDS", 0.05)
    issuer, app = ScriptedIssuer(), web.Application()
    app.router.add_get("/{any:.*}", issuer.handle)
    async with listening(app, "127.0.0.1", 0) as port:
        issuer.publish(port)
        yield issuer
