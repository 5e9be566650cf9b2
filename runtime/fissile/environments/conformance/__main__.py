"""`python -m fissile.environments.conformance --probe FILE -- COMMAND...`"""

import argparse
import http.client
import sys
from collections.abc import Callable
from pathlib import Path

from .checks import CALL_CHECKS, LIFE_CHECKS, Subject, idle_connections_stay_open
from .server import Server


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m fissile.environments.conformance", description="Check an environment's server."
    )
    parser.add_argument("--probe", type=Path, required=True, help="the probe function: a file or a built folder")
    parser.add_argument("--entrypoint", default="", help="the probe's entry point")
    parser.add_argument("--idle", type=float, default=80, help="seconds to leave connections idle (default: 80)")
    parser.add_argument("command", nargs="+", help="starts the server, in an empty folder; put -- before it")
    arguments = parser.parse_args()
    if not arguments.probe.exists():
        parser.error(f"there is no probe at {arguments.probe}")
    command = [str(Path(word).absolute()) if Path(word).is_file() else word for word in arguments.command]
    subject = Subject(command, arguments.probe.absolute(), arguments.entrypoint)

    results = [_passes(check.__name__, _served(check), subject) for check in CALL_CHECKS]
    results += [_passes(check.__name__, check, subject) for check in LIFE_CHECKS]
    idle = _served(lambda server: idle_connections_stay_open(server, arguments.idle))
    results.append(_passes(idle_connections_stay_open.__name__, idle, subject))
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


def _served(check: Callable[[Server], None]) -> Callable[[Subject], None]:
    def run(subject: Subject) -> None:
        with subject.serving() as server:
            check(server)

    return run


def _passes(name: str, check: Callable[[Subject], None], subject: Subject) -> bool:
    try:
        check(subject)
    except (AssertionError, OSError, ValueError, KeyError, http.client.HTTPException) as error:
        print(f"FAIL {name.replace('_', ' ')}: {error}", flush=True)
        return False
    print(f"ok   {name.replace('_', ' ')}", flush=True)
    return True


if __name__ == "__main__":
    sys.exit(main())
