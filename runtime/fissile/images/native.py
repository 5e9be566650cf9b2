"""Compiles the modules on a call's path with mypyc. The platform's image runs this in its build stage.

`python native.py SOURCES OUTPUT` writes extension modules, which Python imports in place of the `.py` files beside
them. SOURCES holds only these modules, so what they import from others is untyped, and edits there compile nothing.
"""

import os
import platform
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

MODULES = (
    "agent/runtime/pool.py",
    "http/bodies.py",
    "http/channel.py",
    "http/heads.py",
    "http/multiplex/client.py",
    "http/multiplex/frames.py",
    "http/multiplex/pool.py",
    "http/multiplex/server.py",
    "http/proxy/calls.py",
    "http/proxy/connection.py",
    "http/proxy/pool.py",
    "http/server/connection.py",
    "http/server/request.py",
    "services/router/balancing/backend.py",
    "services/router/balancing/call.py",
    "services/router/balancing/endpoints.py",
    "services/router/balancing/queue.py",
    "services/router/listeners/apps.py",
    "services/router/listeners/public.py",
    "services/router/messages/forwarding.py",
    "services/router/messages/headers.py",
)
LIBRARY = "fissile.native"
"""It holds the code of them all, so that they call each other directly."""

_MYPY_FLAGS = ("--config-file=", "--follow-imports=skip", "--ignore-missing-imports", "--explicit-package-bases")


def build(sources: Path, output: Path) -> None:
    from mypyc.build import mypycify

    os.chdir(sources)
    paths = [f"fissile/{module}" for module in MODULES]
    extensions = mypycify([*_MYPY_FLAGS, *paths], opt_level="2", debug_level="0", group_name=LIBRARY)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda extension: _link(extension, output), extensions))


def _link(extension: Any, output: Path) -> None:
    target = output / (extension.name.replace(".", "/") + sysconfig.get_config_var("EXT_SUFFIX"))
    target.parent.mkdir(parents=True, exist_ok=True)
    # Zig comes as a wheel, so the base needs no compiler. With no target it would use all of this CPU's instructions.
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", f"{platform.machine()}-linux-gnu.2.17"]
    includes = [f"-I{folder}" for folder in (*extension.include_dirs, sysconfig.get_path("include"))]
    includes += ["-idirafter", "/usr/include"]  # Debian keeps one of Python's headers there
    flags = ["-mcpu=baseline", "-shared", "-fPIC", "-s", "-DNDEBUG", "-fwrapv", "-fno-strict-aliasing"]
    arguments = [*flags, *includes, *extension.extra_compile_args, "-w", *extension.sources, "-o", target]
    subprocess.run([*compiler, *arguments], check=True)


if __name__ == "__main__":
    sources, output = (Path(argument).resolve() for argument in sys.argv[1:])
    build(sources, output)
