"""Waits until what was written is live, and fails with the reason as soon as it cannot be."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fissile.base.errors import UserError
from fissile.client.api import Api, view
from fissile.client.deploy import packages
from fissile.client.inspect import progress
from fissile.client.inspect.progress import BuildLogFollower, Progress
from fissile.http.blocking import Unreachable
from fissile.kube.errors import ApiError
from fissile.model import builds, rollback
from fissile.model.kinds import ENVIRONMENT, FUNCTION, PACKAGE, Kind
from fissile.model.resources.function import Function
from fissile.model.resources.provisioned import PROVISIONED

DEFAULT_SECONDS = 600
BLOCKED_SECONDS = 2  # for a controller to notice a fix that was written just before
OUTAGE_SECONDS = 5
QUIET_SECONDS = 2  # a shorter wait needs no comment

Report = Callable[[str], None]


class TimedOut(UserError): ...


def wait_for_function(
    api: Api, namespace: str, name: str, timeout: float = DEFAULT_SECONDS, report: Report | None = None
) -> str:
    """Until the live spec and code are what calls run. Gives the Revision's name."""
    log = BuildLogFollower(report) if report else None
    revision = wait(lambda: function_progress(api, namespace, name, log), f"Function {name!r}", timeout, report)
    if report:
        function = view(FUNCTION, api.get(FUNCTION, namespace, name))
        notices = rollback.notice(function), _provisioned_notice(api, function), _left_out_notice(function)
        for notice in filter(None, notices):
            report(notice)
    return revision


def _left_out_notice(function: Function) -> str:
    found = function.status.condition("SettingsHonoured")
    return found.message if function.spec.env_from and found and found.status == "False" else ""


def _provisioned_notice(api: Api, function: Function) -> str:
    """Why it gets fewer provisioned workers than it asks for. It does not wait for them to start."""

    def poll() -> Progress:
        status = view(FUNCTION, api.get(FUNCTION, *function.key)).status
        if status.observed_generation < function.metadata.generation:
            return Progress("waiting")
        found = status.condition(PROVISIONED)
        is_short = found and found.reason in ("ProvisionedClamped", "ProvisionedInvalid")
        return Progress("done", f"Provisioned concurrency: {found.message}" if found and is_short else "")

    with suppress(TimedOut):
        return wait(poll, "", BLOCKED_SECONDS) if function.spec.provisioned_concurrency else ""
    return ""


def function_progress(api: Api, namespace: str, name: str, log: BuildLogFollower | None = None) -> Progress:
    function = view(FUNCTION, api.get(FUNCTION, namespace, name))
    environment = api.read(ENVIRONMENT, namespace, function.spec.environment.name)
    package = api.read(PACKAGE, namespace, function.spec.package.ref.name)
    if log and package:
        log.show_if_live(package, environment)
    return progress.of_function(function, environment, package)


def retry_failed_build(api: Api, namespace: str, function: str) -> None:
    """Its cause may have passed, as an index that was down does."""
    if name := view(FUNCTION, api.get(FUNCTION, namespace, function)).spec.package.ref.name:
        package, environment = packages.with_environment(api, namespace, name)
        if builds.build_state(package, environment) == "failed":
            packages.request_build(api, namespace, name)


def wait_for_build(
    api: Api, namespace: str, name: str, timeout: float = DEFAULT_SECONDS, report: Report | None = None
) -> None:
    log = BuildLogFollower(report) if report else None

    def poll() -> Progress:
        package, environment = packages.with_environment(api, namespace, name)
        if log:
            log.show_if_live(package, environment)
        return progress.of_build(package, environment)

    wait(poll, f"Package {name!r}", timeout, report)


def wait_until_ready(
    api: Api, kind: Kind[Any], namespace: str, name: str, timeout: float = 60, report: Report | None = None
) -> None:
    """For a trigger: until its condition Ready is True for its present spec."""

    def poll() -> Progress:
        live = view(kind, api.get(kind, namespace, name))
        state, message = progress.of_condition(live.metadata, live.status, "Ready", fail_if_false=True)
        return Progress(state, f"{kind.name} {message}" if state == "blocked" else message)

    wait(poll, f"{kind.name} {name!r}", timeout, report)


def wait_until_gone(api: Api, kind: Kind[Any], namespace: str, name: str, timeout: float) -> None:
    def poll() -> Progress:
        live = api.find(kind, namespace, name)
        is_terminating = live and live["metadata"].get("deletionTimestamp")
        return Progress("waiting", "its finalizers") if is_terminating else Progress("done")

    wait(poll, f"{kind.name} {name!r}", timeout)


def wait(poll: Callable[[], Progress], what: str, timeout: float, report: Report | None = None) -> str:
    """Polls, which needs no permission beyond `get`: often at first, and less often as the wait grows."""
    started = responded = unblocked = time.monotonic()
    reported = ""
    while True:
        polled = time.monotonic()
        try:
            state, message = poll()
            responded = time.monotonic()
        except (Unreachable, ApiError) as error:
            if (isinstance(error, ApiError) and error.status < 500) or polled - responded >= OUTAGE_SECONDS:
                raise
            state, message = "waiting", f"a response. {error}"
        waited = time.monotonic() - started
        if state == "done":
            return message
        if state != "blocked":
            unblocked = time.monotonic()
        if state == "failed" or (state == "blocked" and (polled - unblocked >= BLOCKED_SECONDS or waited >= timeout)):
            raise UserError(message)
        if waited >= timeout:
            raise TimedOut(f"After {timeout:g} s, {what} still waits for {message}")
        if report and state == "waiting" and waited >= QUIET_SECONDS and message != reported:
            report(f"{what} waits for {(reported := message)}")
        time.sleep(min(0.02 + waited / 15, 1, timeout - waited))
