"""Large bodies in each direction, beside nginx proxying to a second copy of the same function."""

import contextlib
import http.client
import time
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

from benchmarks import nginx
from benchmarks.figures import Figure
from benchmarks.installs import ONE_WARM_WORKER, Install
from benchmarks.load import Target
from benchmarks.parts import Options
from benchmarks.processes import PATIENCE_SECONDS, BenchmarkError, resident_mb
from fissile.environments.catalog import BUILTINS
from fissile.environments.conformance.server import Server

MEGABYTE = bytes(1_000_000)
FLAT_MB = 10
SOURCE = """
from flask import Response, request

MEGABYTE = bytes(1_000_000)

def main():
    if request.method == "POST":
        return str(sum(len(piece) for piece in iter(lambda: request.stream.read(262_144), b"")))
    size = int(request.args.get("mb", 1))
    return Response((MEGABYTE for _ in range(size)), headers={"Content-Length": str(size * len(MEGABYTE))})
"""


def run(install: Install, options: Options) -> Iterator[Figure]:
    function = install.deploy("bodies", SOURCE, **ONE_WARM_WORKER)
    proxies = [pid for job in ("node", "router", "agent") for pid in function.processes.get(job, ())]
    (code := install.folder / "bodies.py").write_text(SOURCE)
    before, held, seconds = resident_mb(proxies), [], options.seconds / 4
    with Server(BUILTINS["python"].server_command()) as copy:
        copy.load(code, slots=500)
        with nginx.proxying(install.folder, f"unix:{copy.calls}", streams=True) as beside:
            for size in (1, 100):
                for name, method in (("response", "GET"), ("request", "POST")):
                    rates = [
                        (
                            rate(function, method, size, seconds, lambda: held.append(resident_mb(proxies))),
                            rate(beside, method, size, seconds, lambda: resident_mb(proxies)),
                        )
                        for _ in range(options.runs)
                    ]
                    ours, theirs = map(list, zip(*rates, strict=True))
                    yield Figure(f"{size} MB {name}", ours, "MB/s", Figure("nginx", theirs, "MB/s"), at_least=0.5)
    if proxies:
        yield Figure("Most memory added", [round(max(0, max(held) - before), 1)], "MB", at_most=FLAT_MB)


def rate(target: Target, method: str, size: int, seconds: float, midway: Callable[[], object]) -> float:
    """In MB a second, on one connection. `midway` runs in the first body, when a proxy would be holding most of it."""
    url, room, moved = urlsplit(target.url), bytearray(len(MEGABYTE)), 0

    def pieces() -> Iterator[int]:
        for number in range(size):
            if not moved and number in (0, size - 1):
                midway()
            yield number

    connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    with contextlib.closing(connect(url.netloc, timeout=PATIENCE_SECONDS)) as connection:
        began = time.perf_counter()
        while (elapsed := time.perf_counter() - began) < seconds:
            if method == "POST":
                length = {"Content-Length": str(size * len(MEGABYTE))}
                connection.request(method, url.path or "/", (MEGABYTE for _ in pieces()), length)
                response = connection.getresponse()
                answer = response.read()
                arrived = int(answer) if response.status == 200 else 0
            else:
                connection.request(method, f"{url.path or '/'}?mb={size}")
                response = connection.getresponse()
                arrived = sum(response.readinto(room) for _ in pieces())
                response.read()
            if response.status != 200 or arrived != size * len(MEGABYTE):
                raise BenchmarkError(f"{method} {target.url} got {response.status}, and {arrived} bytes arrived")
            moved += size
    return round(moved / elapsed)
