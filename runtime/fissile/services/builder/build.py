"""One build of a Package: waits for a builder, follows the build, and stores its result.

Invariants:
- Each write follows a fresh read, and is made only if the Package still asks for this build.
- The status stays `running` until the spec holds the new archive, so nobody takes the old one for the result.
- Stopping the manager leaves the build running. The next manager finds its id and builder in the status.
"""

import asyncio
import logging
import os
import re
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from msgspec import structs

from fissile.agent.builds.log import MAX_CHARACTERS
from fissile.control.status import publish
from fissile.kube.errors import Conflict, Invalid, Unavailable
from fissile.model import builds
from fissile.model.archives import ArchiveId, ForeignArchive
from fissile.model.conditions import condition, timestamp
from fissile.model.kinds import PACKAGE
from fissile.model.resources.environment import Environment
from fissile.model.resources.package import BuildRecord, BuildStatus, Package
from fissile.model.resources.revision import digest
from fissile.model.schema.fields import UNSUPPORTED_FIELD, Key
from fissile.protocol.agent import AgentUnreachable, Code
from fissile.protocol.builds import FRESH_VARIABLE, BuilderControl, BuildFailed, BuildRequest
from fissile.services.builder.index_access import IndexAccess, read_access, read_secret_values, with_machine_variables
from fissile.services.builder.plan import BuilderConfig, BuildPlan, plan_for, same_inputs
from fissile.services.builder.pool import BuilderPool
from fissile.services.presigned_urls import PresignedUrls
from fissile.store.base import Store, find
from fissile.workers.base import Group

# The reason, and whether BuildSucceeded holds.
_MEANINGS: dict[BuildStatus, tuple[str, bool | None]] = {
    "none": ("NoBuildRequired", True),
    "pending": ("BuildPending", None),
    "running": ("BuildRunning", None),
    "succeeded": ("BuildSucceeded", True),
    "failed": ("BuildFailed", False),
}

log = logging.getLogger(__name__)

ATTEMPTS = 4  # where a builder is lost
PAUSE_SECONDS = 2
UPLOAD_SECONDS = 1800
DISCARD_SECONDS = 3


class Superseded(Exception):
    """The Package was deleted, or asks for another build."""


@dataclass(frozen=True)
class BuildDeps:
    store: Store
    urls: PresignedUrls
    config: BuilderConfig
    pool: BuilderPool
    running_on: Callable[[Key], list[Package]]  # those whose status says that they run on a builder


class Build:
    def __init__(self, package: Package, environment: Environment | None, deps: BuildDeps) -> None:
        self._package, self._environment, self._deps = package, environment, deps
        self._namespace = package.metadata.namespace
        wanted, status = deps.config.record(package, environment), package.status
        self._started = status.build_status == "running" and same_inputs(status.build, wanted)
        self._record = status.build if self._started else structs.replace(wanted, id=secrets.token_hex(8))
        self._log = status.build_log if self._started else ""
        self._builder: BuilderControl | None = None
        self._is_file = False
        self._now = asyncio.get_running_loop().time

    async def is_superseded(self, cached: Package | None, environment: Environment | None) -> bool:
        started = self._started
        if cached and not same_inputs(self._record, self._deps.config.record(self._package, environment)):
            return True
        if cached and self._is_wanted_by(cached, started):
            return False
        live = await find(self._deps.store, PACKAGE, *self._package.key)  # the cache may be behind our own writes
        return not (live and self._is_wanted_by(live, started))

    async def discard(self) -> None:
        if self._builder:
            with suppress(AgentUnreachable, TimeoutError):
                async with asyncio.timeout(DISCARD_SECONDS):
                    await self._builder.discard(self._record.id)

    async def run(self) -> None:
        with suppress(Superseded):
            try:
                await self._build(plan_for(self._package, self._environment, self._deps.config))
            except BuildFailed as failed:
                line = f"fissile: {failed}\n"
                self._log += "" if self._log.endswith(line) else line
                await self._publish("failed", f"{failed.reason}: {failed}")
                log.info("build failed", extra={"package": self._package.key, "reason": failed.reason})
        await self.discard()

    async def _build(self, plan: BuildPlan) -> None:
        deps = self._deps
        self._source()  # refuses another namespace's archive before a builder is started
        access = await read_access(deps.store, self._namespace, plan.secret)
        access = replace(access, private=await read_secret_values(deps.store, plan.group))
        if not self._started:
            await self._publish("pending", "waiting for its turn")

        def is_reserved(key: Key) -> bool:
            return any(other.key != self._package.key for other in deps.running_on(key))

        async with deps.pool.take(plan.group, self._record.group, is_reserved) as group:
            self._record = structs.replace(self._record, group=group.name)
            await self._store_result(await self._attempt(group, plan, access))

    async def _attempt(self, group: Group, plan: BuildPlan, access: IndexAccess) -> ArchiveId:
        pool = self._deps.pool

        async def on_error(error: str) -> None:
            await self._publish("running" if self._started else "pending", f"its builder does not start: {error}")

        for attempt in range(1, ATTEMPTS + 1):
            worker = await pool.worker(group, on_error)
            await self._publish("running")
            self._started = True
            try:
                self._builder = builder = pool.builders.builder(worker)
                return await self._follow(builder, self._request(plan, access))
            except AgentUnreachable as error:
                cause = pool.last_error(group) or error
                failed = BuildFailed("BuilderLost", f"the builder was lost {ATTEMPTS} times: {cause}")
            if attempt < ATTEMPTS:
                await asyncio.sleep(PAUSE_SECONDS * attempt)
        raise failed

    async def _follow(self, builder: BuilderControl, request: BuildRequest) -> ArchiveId:
        began = shown = self._now()
        state = await builder.build(request)
        while state:
            age = self._now() - began
            self._log = state["log"][-MAX_CHARACTERS:]
            self._record = structs.replace(self._record, log_start=state["log_start"])
            if state["phase"] == "failed":
                raise BuildFailed(state["reason"], self._log.rpartition("fissile: ")[2].removesuffix("\n"))
            if age > request["timeout"] + UPLOAD_SECONDS:
                raise BuildFailed("Timeout", "the builder did not finish in time")
            if state["phase"] in ("packed", "stored"):
                if not (archive := ArchiveId.parse(f"{self._namespace}/{state['sha256']}")):
                    raise BuildFailed("BadResult", "the builder gave no SHA-256 for its result")
                if state["phase"] == "stored":
                    self._is_file = state.get("is_file", False)
                    return archive
                await builder.upload(request["id"], self._deps.urls.upload(self._namespace, archive.sha256))
            # Each write stores the whole Package again, so a long build's log is written less and less often.
            if self._now() - shown >= min(0.5 + age / 30, 5):
                with suppress(Unavailable, Conflict):
                    await self._write_status(await self._read(), "running")
                shown = self._now()
            await asyncio.sleep(min(0.02 + age / 20, 0.5))
            state = await builder.progress(request["id"])
        raise AgentUnreachable("its agent restarted")

    async def _store_result(self, archive: ArchiveId) -> None:
        async def write(live: Package) -> None:
            # A merge patch, so that Pulumi and kubectl go on owning just the fields that they set.
            filename = live.spec.source.filename if self._is_file else ""
            change = {
                "metadata": {"resourceVersion": live.metadata.resource_version},
                "spec": {"deployment": archive.archive | {"literal": None, "filename": filename or None}},
            }
            patched = await self._deps.store.patch(PACKAGE, *live.key, change)
            await self._write_status(PACKAGE.parse(patched), "succeeded")

        try:
            await self._persist(write)
        except Invalid as error:
            raise BuildFailed("Refused", f"the Package does not take the result: {error}") from None
        log.info("build succeeded", extra={"package": self._package.key})

    def _request(self, plan: BuildPlan, access: IndexAccess) -> BuildRequest:
        source = self._package.spec.source
        settings = {
            FRESH_VARIABLE: "1" * self._record.fresh,
            "FISSILE_KEEP_ARCHIVE": "1" * plan.keep_archive,
            "FISSILE_SOURCE_NAME": re.sub(r"(?s).*/|[\0-\x1f]|^\.+$", "", source.filename[-255:]),
        }
        return {
            "id": self._record.id,
            "package": self._package.metadata.name,
            "source": self._source(),
            "source_is_stored": not source.literal and bool(self._deps.urls.archive(self._namespace, source.url)),
            "command": plan.command,
            "variables": with_machine_variables(access.variables, os.environ if plan.on_this_machine else {}),
            "authority": access.ca_certificate,
            "private": access.private,
            "keep_archive": plan.keep_archive,
            "timeout": plan.timeout,
            "settings": {name: value for name, value in settings.items() if value},
            "layered": plan.layered,
        }

    def _source(self) -> Code:
        source = self._package.spec.source
        if source.literal:
            return {"literal": source.literal}
        try:
            return {"url": self._deps.urls.download(self._namespace, source.url), "sha256": source.checksum.sum}
        except ForeignArchive as error:
            raise BuildFailed("Refused", str(error)) from None

    async def _publish(self, status: BuildStatus, message: str = "") -> None:
        await self._persist(lambda live: self._write_status(live, status, message))

    async def _write_status(self, live: Package, status: BuildStatus, message: str = "") -> None:
        # `pkg rebuild` may come while this build waits for its turn.
        fresh = live.status.build.fresh and status in ("pending", "running")
        self._record = structs.replace(self._record, fresh=fresh)
        record = structs.replace(self._record, deployment=digest(live.spec.deployment))
        await write_status(self._deps.store, live, status, record, self._log, message)

    async def _persist(self, write: Callable[[Package], Awaitable[None]]) -> None:
        """A finished build is worth waiting out the API server's absence."""
        while True:
            try:
                return await write(await self._read())
            except Conflict:
                await asyncio.sleep(0.05)
            except Unavailable:
                await asyncio.sleep(PAUSE_SECONDS)

    async def _read(self) -> Package:
        live = await find(self._deps.store, PACKAGE, *self._package.key)
        if live and self._is_wanted_by(live, self._started):
            return live
        raise Superseded

    def _is_wanted_by(self, package: Package, started: bool) -> bool:
        status = package.status
        return (
            package.metadata.uid == self._package.metadata.uid
            and builds.source_digest(package.spec) == self._record.source
            and (not started or (status.build_status, status.build.id) == ("running", self._record.id))
        )


async def write_status(
    store: Store, package: Package, status: BuildStatus, record: BuildRecord, log: str = "", message: str = ""
) -> None:
    """Sets the build status and conditions, with Fission's values. Raises Conflict if `package` is stale."""
    reason, succeeded = _MEANINGS[status]
    reason = UNSUPPORTED_FIELD if package.unsupported else reason
    old = package.status
    has_changed = (old.build_status, old.build, old.build_log) != (status, record, log)
    await publish(
        store,
        PACKAGE,
        package,
        [condition("BuildSucceeded", succeeded, reason, message), condition("Ready", bool(succeeded), reason, message)],
        build_status=status,
        build_log=log,
        build=record,
        last_update_timestamp=timestamp() if has_changed else old.last_update_timestamp,
    )
