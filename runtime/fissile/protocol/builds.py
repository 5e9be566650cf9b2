"""The control requests from the builder manager to a builder's agent. As in `agent`, a new key is optional."""

from typing import Literal, NotRequired, Protocol, TypedDict

from fissile.base.errors import ConditionError
from fissile.protocol.agent import Code
from fissile.protocol.control import ControlClient, ControlPath

FRESH_VARIABLE = "FISSILE_BUILD_FRESH"  # 1 asks the build to use no cached dependencies

Phase = Literal["running", "packed", "uploading", "stored", "failed"]


class BuildRequest(TypedDict):
    id: str
    package: str
    source: Code
    source_is_stored: NotRequired[bool]  # its URL is a presigned one for our own storage
    command: list[str]  # empty for the image's own
    variables: dict[str, str]  # none of which may show in the log
    authority: str  # CA certificates, in PEM, to trust besides the image's
    private: NotRequired[list[tuple[str, str]]]  # more that may not show in the log: keys, and values in base64
    keep_archive: bool
    timeout: float
    settings: NotRequired[dict[str, str]]  # the platform's own variables, which are no secrets
    layered: NotRequired[bool]  # whether nothing reads the result after the built-in script, so that it may use a layer


class BuildState(TypedDict):
    """`packed` waits for an upload URL. `stored` and `failed` are final."""

    id: str
    phase: Phase
    log: str  # its end
    log_start: int  # how many characters came before that
    sha256: str  # of the deployment archive, once it is packed
    is_file: NotRequired[bool]  # whether that archive is a lone file, and not a zip of the result
    reason: str  # CamelCase, if it failed; the log's last line says more


_Path = ControlPath[BuildState | None]
BUILD, PROGRESS = _Path(b"/v1/build"), _Path(b"/v1/build/progress")
UPLOAD, DISCARD = _Path(b"/v1/build/upload"), _Path(b"/v1/build/discard")


class BuildFailed(ConditionError):
    """The error that ends a build."""


class BuilderControl(Protocol):
    """A builder holds one build at a time. A request may be repeated, and gives None for any other build."""

    async def build(self, request: BuildRequest) -> BuildState | None:
        """Returns at once. Any other build is discarded."""

    async def progress(self, build: str) -> BuildState | None: ...

    async def upload(self, build: str, url: str) -> BuildState | None: ...

    async def discard(self, build: str) -> None:
        """Ends its processes and removes its files."""


class RemoteBuilder(ControlClient):
    """A BuilderControl over HTTP."""

    async def build(self, request: BuildRequest) -> BuildState | None:
        return await self.call(BUILD, request)

    async def progress(self, build: str) -> BuildState | None:
        return await self.call(PROGRESS, {"id": build})

    async def upload(self, build: str, url: str) -> BuildState | None:
        return await self.call(UPLOAD, {"id": build, "url": url})

    async def discard(self, build: str) -> None:
        await self.call(DISCARD, {"id": build})
