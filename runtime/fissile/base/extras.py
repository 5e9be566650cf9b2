"""The hint for installing an optional extra, such as `fissile[s3]`."""

import shlex
import sys


def advice(extra: str) -> str:
    """A command for this very Python. Fissile is installed already, so it adds only the extra's packages."""
    from importlib.util import find_spec

    python = shlex.quote(sys.executable)
    # uv comes with Fissile, and its environments have no pip.
    installer = f"{python} -m pip install" if find_spec("pip") else f"{python} -m uv pip install --python {python}"
    return f"Run `{installer} 'fissile[{extra}]'`"
