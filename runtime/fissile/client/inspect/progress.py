"""Rollout progress: how far an object is from live, judged from what the API holds.

A status may describe an older state than the one just written, and a Function's generation does not move when
only its Package or Environment does. So nothing in its status counts unless it names the wanted Revision.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from fissile.model import builds, rollback
from fissile.model.resources.environment import Environment
from fissile.model.resources.function import Function, LoadFailure
from fissile.model.resources.package import Package
from fissile.model.resources.revision import revision_of
from fissile.model.schema.fields import Metadata, Status

LOG_LINES = 30


class Progress(NamedTuple):
    """`blocked` is a failure whose cause may have just been fixed."""

    state: Literal["done", "waiting", "blocked", "failed"]
    message: str = ""


class BuildLogFollower:
    """Follows the tail of the log in a Package's status. It reports each line once, however often it sees it."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._build, self._offset = "", 0
        self._has_waited = False

    def show_if_live(self, package: Package, environment: Environment | None) -> None:
        """Leaves out a build that was over before this one looked, and the end of a failed one, which its error has."""
        status, build_state = package.status.build_status, builds.build_state(package, environment)
        self._has_waited |= build_state == "pending"
        if status == "running" or (self._has_waited and build_state == "succeeded"):
            self.show(package)

    def show(self, package: Package) -> None:
        log, record = package.status.build_log, package.status.build
        # A build whose builder was lost starts again under the same id.
        if record.id != self._build or record.log_start + len(log) < self._offset:
            self._offset = 0
        if record.log_start > self._offset:
            self._report(f"({record.log_start - self._offset} characters are left out)")
        for line in log[max(self._offset - record.log_start, 0) :].splitlines():
            self._report(line)
        self._build, self._offset = record.id, record.log_start + len(log)


def of_function(function: Function, environment: Environment | None, package: Package | None) -> Progress:
    spec, status, title = function.spec, function.status, f"Function {function.metadata.name!r}"
    if function.metadata.deletion_timestamp:
        return Progress("failed", f"{title} is being deleted. Create it again once it is gone.")
    if function.unsupported:
        return Progress("failed", f"{title} does not serve: {function.unsupported}")
    if spec.executor == "container":
        environment = package = None
    elif environment is None:
        return Progress("blocked", f"{title} needs Environment {spec.environment.name!r}.")
    elif package is None:
        return Progress("blocked", f"{title} needs Package {spec.package.ref.name!r}.")
    elif environment.unsupported:
        return Progress("failed", f"{title} does not serve: in its Environment, {environment.unsupported}")
    back = rollback.state(function, environment, package)
    if package and not back.to and (build := of_build(package, environment)).state != "done":
        return build

    latest = revision_of(function, environment, package).name
    if back.to and (back != status.rollback or status.latest_revision != latest):
        return Progress("waiting", "the executor to apply the rollback")
    wanted = back.revision or latest
    if status.load_error.revision == wanted:
        return Progress("failed", f"{title} does not load{_still_serving(function, wanted)}: {why(status.load_error)}")
    loaded = status.condition("Loaded")
    if status.latest_revision == latest and loaded and loaded.observed_generation == function.metadata.generation:
        # With a load error the condition is about that Revision, which is another one.
        if loaded.status == "False" and not (status.load_error.revision and wanted != latest):
            return Progress("blocked", f"{title} does not load{_still_serving(function, wanted)}: {loaded.message}")
        if loaded.status == "Unknown" and loaded.reason == "Deferred":
            return Progress("done", wanted)
    if status.loaded_revision == status.serving_revision == wanted and back.to == status.rollback.to:
        if status.serving_alias and not spec.canary_policy:
            return Progress("waiting", f"its calls to leave the alias {status.serving_alias}")
        return Progress("done", wanted)
    if not status.conditions:
        return Progress("waiting", f"the executor to see it. Is namespace {function.metadata.namespace!r} served?")
    return Progress("waiting", f"revision {wanted} to load")


def of_build(package: Package, environment: Environment | None) -> Progress:
    name, spec, status = package.metadata.name, package.spec, package.status
    if package.unsupported:
        return Progress("failed", f"Package {name!r} cannot be used: {package.unsupported}")
    if spec.source.empty and spec.deployment.empty:
        return Progress("failed", f"Package {name!r} has no code. Give it some with `fissile pkg update`.")
    build_state = builds.build_state(package, environment)
    if build_state == "failed":
        return Progress("blocked", f"The build of Package {name!r} failed:\n{tail(status.build_log)}")
    if build_state == "pending":
        seen = status.condition("BuildSucceeded")
        detail = f" ({seen.message})" if seen and seen.status == "Unknown" and seen.message else ""
        return Progress("waiting", f"the build of Package {name!r}{detail}")
    return Progress("done")


def of_condition(
    metadata: Metadata, status: Status, type_: str, wanted: str = "True", *, fail_if_false: bool = False
) -> Progress:
    found = next((one for one in status.conditions if one.type.lower() == type_.lower()), None)
    if found is None or found.observed_generation not in (0, metadata.generation):
        return Progress("waiting", f"condition {type_}, which no service has reported on yet")
    if found.status == wanted:
        return Progress("done")
    detail = ": ".join(filter(None, (found.reason, found.message)))
    if found.status == "False" and fail_if_false:
        return Progress("blocked", f"{metadata.name!r} is not {found.type}. {detail}")
    return Progress("waiting", f"condition {found.type}, which is {found.status} ({detail})")


def why(failure: LoadFailure) -> str:
    summary = ": ".join(filter(None, (failure.type, failure.message)))
    if summary in failure.traceback:
        summary = summary.partition("\n")[0]
    return f"{summary}\n{failure.traceback}".rstrip()


def tail(log: str) -> str:
    return "\n".join(log.rstrip().splitlines()[-LOG_LINES:])


def _still_serving(function: Function, wanted: str) -> str:
    serving = function.status.serving_revision
    keeps_serving = serving not in ("", wanted) and serving == function.status.loaded_revision
    return f" ({serving} keeps serving)" if keeps_serving else ""
