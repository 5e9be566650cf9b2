"""The client of Fission's own storage service, for moving archives out of it and back."""

import os
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha256
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

import msgspec

from fissile.auth import signatures
from fissile.auth.keys import Keyring
from fissile.base.errors import UserError
from fissile.client.api import Api, read_key
from fissile.client.packaging import progress_bar
from fissile.client.packaging.packing import Packed
from fissile.client.packaging.storage import UPLOAD_SECONDS
from fissile.client.services import Service
from fissile.http.blocking import Body, Response, Transport, Truncated
from fissile.kube.errors import ApiError, NotFound
from fissile.model import archives, kinds, names
from fissile.model.schema.fields import Json

ADDRESS_VARIABLE = "FISSION_STORAGESVC_URL"
_NO_BODY = signatures.body_hash(b"")


class _Uploaded(msgspec.Struct):
    id: str


class FissionStorage:
    """Reached by a forwarded port, or else at the address that Fission's CLI would take from the environment."""

    def __init__(self, api: Api) -> None:
        self._api, self.namespace = api, _install_namespace(api)
        master = read_key(api, self.namespace, names.MASTER_SECRET, "secret")
        self._keys: Keyring | None = master and master.for_fission_service(archives.SERVICE)
        self._server: Service | Transport = Service(api, self.namespace, archives.SERVICE, 80)
        if url := os.environ.get(ADDRESS_VARIABLE):
            self._server = Transport(url, "Fission's storage service", f"Correct {ADDRESS_VARIABLE}.", keep_alive=False)

    def id_in(self, url: str) -> str | None:
        """None for a URL that is not this service's. It is asked about those that name a bucket or another host."""
        if bucket := archives.bucket_in(url):
            stated = unquote(urlsplit(url).path[1:])
            with suppress(NotFound), self._request("HEAD", stated) as reply:
                return stated if reply.getheader("X-FISSION-BUCKET") == bucket else None
        if (own := archives.id_in(url, self.namespace)) is not None:
            return own
        # Such as its cluster address, or one that FISSION_STORAGESVC_URL gave at the upload.
        if f"{archives.PATH}?" in url:
            stated = parse_qs(url.partition("?")[2]).get("id", [""])[0]
            with suppress(NotFound), self._request("HEAD", stated):
                return stated
        return None

    def download(self, archive_id: str) -> Iterator[bytes]:
        try:
            with self._request("GET", archive_id) as reply:
                yield from progress_bar.downloading(reply)
        except Truncated:
            raise UserError("The download broke off.", "Try again.") from None

    def upload(self, packed: Packed) -> Json:
        """Gives the Archive for a Package. Fission's pods reach that URL also where the bytes are in a bucket."""
        self._api.announce_target()
        boundary = secrets.token_hex(16)
        start = f'--{boundary}\r\nContent-Disposition: form-data; name="uploadfile"; filename="code"\r\n\r\n'.encode()
        end = f"\r\n--{boundary}--\r\n".encode()

        def form(advance: progress_bar.Advance) -> Iterator[bytes]:
            yield start
            yield from progress_bar.blocks(packed.rewound(), advance)
            yield end

        digest = sha256()
        for block in form(lambda _: None):
            digest.update(block)
        headers = {
            "Content-Type": f"multipart/form-data; boundary={boundary}",
            "Content-Length": str(len(start) + packed.size + len(end)),
            "X-File-Size": str(packed.size),
        }
        with (
            progress_bar.shown("Uploading", packed.size) as advance,
            self._request("POST", None, form(advance), digest.hexdigest(), headers) as reply,
        ):
            try:
                query = urlencode({"id": msgspec.json.decode(reply.read(), type=_Uploaded).id})
            except (msgspec.DecodeError, UnicodeError):
                raise UserError("The response to an upload held no id.", "Is that Fission's storage service?") from None
        url = f"http://{archives.SERVICE}.{self.namespace}{archives.PATH}?{query}"
        return {"type": "url", "url": url, "checksum": {"type": "sha256", "sum": packed.sha256}}

    @contextmanager
    def _request(
        self,
        method: str,
        archive_id: str | None,
        body: Body = None,
        body_sha256: str = _NO_BODY,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[Response]:
        target = archives.PATH + ("" if archive_id is None else f"?{urlencode({'id': archive_id})}")
        signature = signatures.sign(self._keys, method, target, body_sha256, time.time()) if self._keys else {}
        with self._server.open(method, target, body, {**(headers or {}), **signature}, UPLOAD_SECONDS) as reply:
            if reply.status != 200:
                raise self._error_in(reply)
            yield reply

    def _error_in(self, reply: Response) -> ApiError:
        text = " ".join(reply.read(300).decode(errors="replace").split())
        if reply.status == 404:
            return NotFound("Fission's storage service does not have it.", "Upload that code again.")
        hint = f"See `kubectl logs --namespace {self.namespace} service/{archives.SERVICE}`."
        if reply.status == 401:
            hint = f"Check your clock, and that you may read the Secret {self.namespace}/{names.MASTER_SECRET}."
        return ApiError(f"Fission's storage service gave status {reply.status}: {text}.", hint, status=reply.status)


def _install_namespace(api: Api) -> str:
    services = api.list(kinds.SERVICE, os.environ.get("FISSION_NAMESPACE"), {"application": "fission-storage"})
    found = sorted({str(service["metadata"]["namespace"]) for service in services})
    if not found:
        raise UserError(f"Neither Fissile nor Fission is installed on {api.target.description}.", "Install one first.")
    if len(found) > 1:
        raise UserError(f"Fission is installed in {' and '.join(found)}.", "Set FISSION_NAMESPACE to one of them.")
    return found[0]
