"""Follows a build's log, whose tail is in its Package's status."""

from collections.abc import Callable

from fissile.model import builds
from fissile.model.resources.environment import Environment
from fissile.model.resources.package import Package


class BuildLogFollower:
    """Reports each line once, however often it is shown the same status."""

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
