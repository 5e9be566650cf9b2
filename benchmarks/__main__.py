"""Runs the chosen parts prints a table for each and then the headline figures, and saves them all."""

import argparse
import contextlib
import functools
import os
import platform
import resource
import shlex
import shutil
import signal
import sys
import time
import traceback
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks import figures, installs, publish, summary
from benchmarks.figures import Outcome, Results
from benchmarks.installs import Installs
from benchmarks.parts import OURS, PARTS, TARGETS, Options, Part
from benchmarks.processes import BenchmarkError, program

OPEN_FILES = 8192  # for 2,000 connections, where the usual limit is 1,024 or 256


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    add(
        "--target",
        choices=TARGETS,
        help="default: embedded and then cluster; with parts, embedded; with --url, external",
    )
    add("--stack", choices=("dev", "prod"), default="dev", help="on the cluster (default %(default)s)")
    add("--runs", type=int, default=Options.runs, help="of each measurement (default %(default)s)")
    add("--seconds", type=int, default=Options.seconds, help="of each run under load (default %(default)s)")
    add("--full", action="store_true", help="every part, and the sizes that take minutes")
    add("--publish", action="store_true", help="put the figures of this run in the docs and the README")
    add("--out", type=Path, default=publish.LATEST, help="the JSON file in which these parts' figures are replaced")
    add = parser.add_argument_group("an external install, such as Fission").add_argument
    add("--url", help="of its router")
    add("--cli", default="fission", help="its command (default %(default)s)")
    add("--image", default="ghcr.io/fission/python-env", help="its Python environment (default %(default)s)")
    add("--namespace", default="default", help="one that it serves (default %(default)s)")
    arguments = parser.parse_args()
    is_whole = not (arguments.target or arguments.url or arguments.parts)
    arguments.target = arguments.target or ("external" if arguments.url else "embedded")
    if (arguments.target == "external") != bool(arguments.url):
        parser.error("--url goes with the target `external`, and with no other")
    if min(arguments.runs, arguments.seconds) < 1:
        parser.error("--runs and --seconds must be 1 or more")
    possible = [name for name, part in PARTS.items() if arguments.target in part.targets]
    if unknown := [name for name in arguments.parts if name not in possible]:
        parser.error(f"the target `{arguments.target}` has no part {unknown[0]}. It has {', '.join(possible)}")
    arguments.targets = OURS if is_whole else (arguments.target,)
    return arguments


def parts_for(target: str, arguments: argparse.Namespace) -> list[str]:
    usual = [name for name, part in PARTS.items() if target in (part.targets if arguments.full else part.by_default)]
    # `roles` is about the pods of `prod`, and the figures of `dev` would replace them.
    return arguments.parts or [name for name in usual if name != "roles" or arguments.stack == "prod"]


def why_no_cluster() -> str | None:
    """Installing its programs takes many minutes, which only `--target cluster` asks for."""
    from tests.harness import install, local

    install.extend_path()
    if os.environ.get("FISSILE_TEST_KUBECONFIG"):
        return None
    if sys.platform != "linux" or os.geteuid() != 0:
        return "it needs root on Linux, or your own cluster in FISSILE_TEST_KUBECONFIG"
    if missing := [name for name in local.PROGRAMS if not shutil.which(name)]:
        return f'{missing[0]} is not installed. `make bench ARGS="--target cluster"` installs what it needs'
    return None


def open_target(target: str, arguments: argparse.Namespace) -> AbstractContextManager[Installs]:
    if target == "cluster":
        from benchmarks.cluster import stack

        return stack(arguments.stack)
    if target == "external":
        settings = arguments.url, shlex.split(arguments.cli), arguments.image, arguments.namespace
        return contextlib.nullcontext(functools.partial(installs.external, *settings))
    return contextlib.nullcontext(installs.embedded)


def run_part(part: Part, lend: Installs, options: Options) -> Outcome:
    """A part that fails or hangs keeps the figures that it has given, and the next part still runs."""
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    outcome, began = Outcome(machine), time.monotonic()
    scale = max(1, options.runs * options.seconds // (Options.runs * Options.seconds)) * (10 if options.full else 1)

    def give_up(*_: object) -> None:
        raise BenchmarkError(f"it took more than {part.seconds * scale} s")

    before = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(part.seconds * scale)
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


def run_target(target: str, arguments: argparse.Namespace, outcomes: dict[str, Outcome]) -> None:
    options = Options(arguments.runs, arguments.seconds, arguments.full)
    with open_target(target, arguments) as lend:
        print(f"\nTarget: {target}. The load average is {os.getloadavg()[0]:.1f}.", flush=True)
        for name in parts_for(target, arguments):
            outcomes[name] = outcome = run_part(PARTS[name], lend, options)
            rows = [figure.cells() for figure in outcome.figures]
            print(f"\n## {name} ({outcome.seconds} s)\n\n{figures.table(figures.HEADER, rows)}", end="", flush=True)
            if outcome.error:
                print(f"FAILED: {outcome.error}", flush=True)
            saved = figures.load(arguments.out)
            saved.setdefault(target, {})[name] = outcome
            figures.save(arguments.out, saved)


def main(arguments: argparse.Namespace) -> str | None:
    for needed in ("nginx", "wrk"):
        program(needed)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
    results: Results = {}
    failed, left_out = [], None
    for target in arguments.targets:
        if target == "cluster" and arguments.targets == OURS and (left_out := why_no_cluster()):
            continue
        try:
            run_target(target, arguments, results.setdefault(target, {}))
        except Exception:
            traceback.print_exc()
            failed.append(f"the target {target}")
        failed += [f"{name} ({target})" for name, outcome in results[target].items() if outcome.error]
    print(summary.text(results))
    if left_out:
        print(f"The cluster was left out: {left_out}.")
    if arguments.publish:
        publish.publish(results, publish.ROOT)
    hint = "They are in the docs too." if arguments.publish else "`python -m benchmarks.publish` puts them in the docs."
    print(f"The figures are saved in {arguments.out}. {hint}")
    return f"These failed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    try:
        sys.exit(main(parse_arguments()))
    except BenchmarkError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
