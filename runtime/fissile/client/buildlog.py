"""Following a build's log, whose end is in its Package's status."""

from collections.abc import Callable

from fissile.model.resources.package import Package


class Follower:
    """Tells each line once, however often it is shown the same status."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._build, self._told = "", 0

    def ignore(self, package: Package) -> None:
        """What this status holds is from before the time of interest."""
        status = package.status
        self._build, self._told = status.build.id, status.build.log_start + len(status.build_log)

    def show(self, package: Package) -> None:
        log, record = package.status.build_log, package.status.build
        # A build whose builder was lost starts again under the same id.
        if record.id != self._build or record.log_start + len(log) < self._told:
            self._told = 0
        if record.log_start > self._told:
            self._tell(f"({record.log_start - self._told} characters are left out)")
        for line in log[max(self._told - record.log_start, 0) :].splitlines():
            self._tell(line)
        self.ignore(package)
