"""The sandbox of a node that runs code: its mounts, and the check that it may do without one."""

from fissile.base.errors import UserError
from fissile.http.proxies import is_loopback
from fissile.node.options import TRUST_CODE, Options
from fissile.settings.home import Home
from fissile.workers.local.sandbox.mounts import Mounts
from fissile.workers.local.workers import LocalWorkers


def mounts(home: Home, options: Options) -> Mounts:
    return Mounts.given(options.mounts, home.root, hidden=[options.secret_file, options.certificate_key])


def check(workers: LocalWorkers, options: Options) -> None:
    if not (options.trusts_code or is_loopback(options.host)) and (why := workers.lack_of_sandbox()):
        raise UserError(
            f"This node has no sandbox ({why}), and {options.host or '0.0.0.0'} is not a loopback address. Its "
            "functions and builds could read and write whatever you can, the node's secret included.",
            f"If you trust all of that code, pass --trust-code or set {TRUST_CODE}=true.",
        )
