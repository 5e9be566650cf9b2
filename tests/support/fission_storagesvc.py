"""Stands in for Fission's storage service on a volume, in a pod. Written from its protocol, with none of our code."""

import hmac
import json
import os
import uuid
from email.parser import BytesParser
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

ARCHIVES = {}


def key():
    """HKDF, for one block and with no salt."""
    extracted = hmac.digest(bytes(32), os.environ["FISSION_INTERNAL_AUTH_SECRET"].encode(), "sha256")
    return hmac.digest(extracted, b"fission-internal-v1:storagesvc\x01", "sha256")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        minute = int(self.headers.get("X-Fission-Auth-Timestamp", 0)) // 60 * 60
        signed = f"{self.command}\n{self.path}\n{sha256(body).hexdigest()}\n{minute}"
        wanted = parse_qs(urlsplit(self.path).query).get("id", [""])[0]
        if self.headers.get("X-Fission-Auth-Signature") != hmac.digest(key(), signed.encode(), "sha256").hex():
            self.answer(401, b"")
        elif self.command == "POST":
            form = BytesParser().parsebytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + body)
            (part,) = form.get_payload()
            content, made = part.get_payload(decode=True), f"/fission/fission-functions/{uuid.uuid4()}"
            assert part.get_param("name", header="Content-Disposition") == "uploadfile"
            assert len(content) == int(self.headers["X-File-Size"])
            ARCHIVES[made] = content
            self.answer(200, json.dumps({"id": made}).encode())
        else:
            self.answer(200 if wanted in ARCHIVES else 404, ARCHIVES.get(wanted, b"Error retrieving item: not found"))

    do_HEAD = do_POST = do_GET

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


if __name__ == "__main__":
    HTTPServer(("", 8000), Handler).serve_forever()
