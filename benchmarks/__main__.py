"""Runs the chosen parts on one target, prints a table for each, and saves the figures."""

import argparse
import contextlib
import functools
import os
import platform
import shlex
import signal
import sys
import time
import traceback
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks import figures, installs
from benchmarks.figures import Outcome
from benchmarks.installs import Installs
from benchmarks.parts import PARTS, TARGETS, Options, Part
from benchmarks.processes import BenchmarkError, program
from benchmarks.publish import LATEST

PART_SECONDS = 240


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    add("--target", choices=TARGETS, help="default: embedded, or external with --url")
    add("--stack", choices=("dev", "prod"), default="dev", help="on the cluster (default %(default)s)")
    add("--runs", type=int, default=Options.runs, help="of each measurement (default %(default)s)")
    add("--seconds", type=int, default=Options.seconds, help="of each run under load (default %(default)s)")
    add("--full", action="store_true", help="also the parts and sizes that take minutes")
    add("--out", type=Path, default=LATEST, help="the JSON file in which these parts' figures are replaced")
    add = parser.add_argument_group("an external install, such as Fission").add_argument
    add("--url", help="of its router")
    add("--cli", default="fission", help="its command (default %(default)s)")
    add("--image", default="ghcr.io/fission/python-env", help="its Python environment (default %(default)s)")
    add("--namespace", default="default", help="one that it serves (default %(default)s)")
    arguments = parser.parse_args()
    arguments.target = arguments.target or ("external" if arguments.url else "embedded")
    if (arguments.target == "external") != bool(arguments.url):
        parser.error("--url goes with the target `external`, and with no other")
    if min(arguments.runs, arguments.seconds) < 1:
        parser.error("--runs and --seconds must be 1 or more")
    possible = [name for name, part in PARTS.items() if arguments.target in part.targets]
    if unknown := [name for name in arguments.parts if name not in possible]:
        parser.error(f"the target `{arguments.target}` has no part {unknown[0]}. It has {', '.join(possible)}")
    arguments.parts = arguments.parts or [name for name in possible if arguments.full or PARTS[name].by_default]
    return arguments


def open_target(arguments: argparse.Namespace) -> AbstractContextManager[Installs]:
    if arguments.target == "cluster":
        from benchmarks.cluster import stack

        return stack(arguments.stack)
    if arguments.target == "external":
        settings = arguments.url, shlex.split(arguments.cli), arguments.image, arguments.namespace
        return contextlib.nullcontext(functools.partial(installs.external, *settings))
    return contextlib.nullcontext(installs.embedded)


def run_part(part: Part, lend: Installs, options: Options) -> Outcome:
    """A part that fails or hangs keeps the figures that it has given, and the next part still runs."""
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    outcome, began = Outcome(machine), time.monotonic()
    scale = max(1, options.runs * options.seconds // (Options.runs * Options.seconds)) * (10 if options.full else 1)

    def give_up(*_: object) -> None:
        raise BenchmarkError(f"it took more than {PART_SECONDS * scale} s")

    before = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(PART_SECONDS * scale)
    try:
        with lend() as install, contextlib.closing(part.run(install, options)) as measured:
            for figure in measured:
                outcome.figures.append(figure)
    except Exception as error:
        if not isinstance(error, BenchmarkError):
            traceback.print_exc()
        outcome.error = str(error) or repr(error)
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)
    outcome.seconds = round(time.monotonic() - began)
    return outcome


def main(arguments: argparse.Namespace) -> str | None:
    for needed in ("nginx", "wrk"):
        program(needed)
    options, failed = Options(arguments.runs, arguments.seconds, arguments.full), []
    with open_target(arguments) as lend:
        print(f"Target: {arguments.target}. The load average is {os.getloadavg()[0]:.1f}.", flush=True)
        for name in arguments.parts:
            outcome = run_part(PARTS[name], lend, options)
            rows = [figure.cells() for figure in outcome.figures]
            print(f"\n## {name} ({outcome.seconds} s)\n\n{figures.table(figures.HEADER, rows)}", end="", flush=True)
            if outcome.error:
                failed.append(name)
                print(f"FAILED: {outcome.error}", flush=True)
            results = figures.load(arguments.out)
            results.setdefault(arguments.target, {})[name] = outcome
            figures.save(arguments.out, results)
    print(f"\nSaved in {arguments.out}. `python -m benchmarks.publish` puts them in the docs.")
    return f"These parts failed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    try:
        sys.exit(main(parse_arguments()))
    except BenchmarkError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
