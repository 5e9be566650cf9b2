"""What the builder manager and a builder's agent say to each other. As in `orders`, a new key is always optional."""

from typing import Literal, NotRequired, Protocol, TypedDict, cast

from fissile.protocol.agent import Code
from fissile.protocol.agent_client import RemoteAgent

BUILD, UPLOAD, DISCARD = b"/v1/build", b"/v1/build/upload", b"/v1/build/discard"
PROGRESS = b"/v1/build/progress"

Phase = Literal["running", "packed", "uploading", "stored", "failed"]


class BuildRequest(TypedDict):
    id: str
    package: str
    source: Code
    source_is_stored: NotRequired[bool]  # its URL is a link to our own storage
    command: list[str]  # empty for the image's own
    variables: dict[str, str]  # none of which may show in the log
    authority: str  # PEM certificates to trust besides the image's
    private: NotRequired[list[tuple[str, str]]]  # more that may not show in the log: keys, and values in base64
    keep_archive: bool
    timeout: float


class BuildState(TypedDict):
    """`packed` waits for an upload link. `stored` and `failed` are final."""

    id: str
    phase: Phase
    log: str  # its end
    log_start: int  # how many characters came before that
    sha256: str  # of the deployment archive, once it is packed
    reason: str  # CamelCase, if it failed; the log's last line says more


class BuilderControl(Protocol):
    """A builder holds one build at a time. Each order may be repeated, and gives None for a build it does not hold."""

    async def build(self, order: BuildRequest) -> BuildState | None:
        """Returns at once. Any other build is discarded."""

    async def progress(self, build: str) -> BuildState | None: ...

    async def upload(self, build: str, url: str) -> BuildState | None: ...

    async def discard(self, build: str) -> None:
        """Ends its processes and removes its files."""


class RemoteBuilder(RemoteAgent):
    async def build(self, order: BuildRequest) -> BuildState | None:
        return cast(BuildState | None, await self._order(BUILD, order))

    async def progress(self, build: str) -> BuildState | None:
        return cast(BuildState | None, await self._order(PROGRESS, {"id": build}))

    async def upload(self, build: str, url: str) -> BuildState | None:
        return cast(BuildState | None, await self._order(UPLOAD, {"id": build, "url": url}))

    async def discard(self, build: str) -> None:
        await self._order(DISCARD, {"id": build})
