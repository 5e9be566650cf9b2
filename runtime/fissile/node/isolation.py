"""The sandbox of a node that runs code: its mounts, and the check that it may do without one."""

from collections.abc import Iterable

from fissile.base.errors import UserError
from fissile.http.proxies import is_loopback
from fissile.node.options import TRUST_CODE, Options
from fissile.settings.home import Home
from fissile.workers.local.sandbox.mounts import Mounts
from fissile.workers.local.workers import LocalWorkers


def mounts(home: Home, options: Options) -> Mounts:
    tls_keys = (str(key or certificate) for certificate, key in options.tls)
    return Mounts.given(options.mounts, home.root, hidden=[options.secret_file, options.certificate_key, *tls_keys])


def check(workers: LocalWorkers, options: Options, more_hosts: Iterable[str] = ()) -> None:
    """`more_hosts` are the addresses of the sockets that the node was given."""
    host = next((host or "0.0.0.0" for host in (options.host, *more_hosts) if not is_loopback(host)), "")
    if host and not options.trusts_code and (why := workers.lack_of_sandbox()):
        raise UserError(
            f"This node has no sandbox ({why}), and {host} is not a loopback address. Its "
            "functions and builds could read and write whatever you can, the node's secret included.",
            f"If you trust all of that code, pass --trust-code or set {TRUST_CODE}=true.",
        )
