"""The requests that Fission's CLI sends to storage, signed from its description and with none of our code."""

import hashlib
import hmac
import time

import httpx
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF


class FissionCli:
    def __init__(self, base, secret):
        self._base = base
        self._key = HKDF(SHA256(), 32, None, b"fission-internal-v1:storagesvc").derive(secret)

    def signed(self, method, *, age=0, **options):
        request = httpx.Request(method, f"{self._base}/v1/archive", **options)
        now = int(time.time()) - age
        parts = method, request.url.raw_path.decode(), hashlib.sha256(request.read()).hexdigest(), str(now // 60 * 60)
        request.headers["X-Fission-Auth-Timestamp"] = str(now)
        request.headers["X-Fission-Auth-Signature"] = hmac.digest(self._key, "\n".join(parts).encode(), "sha256").hex()
        return request

    def send(self, method, **options):
        return send(self.signed(method, **options))

    def upload(self, content):
        reply = self.send("POST", **form(content))
        assert reply.status_code == 200, reply.text
        return reply.json()["id"]

    def url_of(self, archive_id):
        """What it would write in a Package."""
        headers = self.send("HEAD", params={"id": archive_id}).headers
        if headers["X-FISSION-STORAGETYPE"] == "s3":
            return f"https://{headers['X-FISSION-BUCKET']}.s3.amazonaws.com/{archive_id}"
        assert headers["X-FISSION-STORAGETYPE"] == "local"
        return str(httpx.URL("http://storagesvc.fission/v1/archive", params={"id": archive_id}))


def form(content):
    return {"files": {"uploadfile": ("code.zip", content)}, "headers": {"X-File-Size": str(len(content))}}


def send(request):
    # Nothing here is HTTPS, and loading the machine's certificates costs more than the request.
    with httpx.Client(trust_env=False, verify=False, timeout=90) as client:
        return client.send(request)
