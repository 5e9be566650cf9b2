"""`fissile systemd`."""

import os
import re
import sys
from ipaddress import ip_address
from pathlib import Path

from fissile.base.errors import UserError
from fissile.cli.commands.platform.start import NODE_FLAGS, TLS_FLAGS
from fissile.cli.framework import output
from fissile.cli.framework.command import Commands, Flag, Invocation

commands = Commands()

_PASSED_ON = tuple(flag for flag in (*NODE_FLAGS, *TLS_FLAGS) if flag.name != "port")  # the socket unit has the port

_SERVICE = """\
[Unit]
Description=Fissile
Requires=fissile.socket
After=network.target fissile.socket
# Past the usual limit of starts, systemd would close the socket too.
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
User={user}
StateDirectory=fissile
StateDirectoryMode=0700
Environment=FISSILE_HOME=/var/lib/fissile
EnvironmentFile=-/etc/fissile/environment
Restart=always
RestartSec=1
# Only the node gets SIGTERM, as it needs its workers to finish the open calls.
KillMode=mixed
TimeoutStopSec=180
# A function that runs out of memory must not stop the node.
OOMPolicy=continue
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target"""

_SOCKET = """\
[Unit]
Description=Fissile's public port

[Socket]
{addresses}
Backlog=4096

[Install]
WantedBy=sockets.target"""


def _user(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][-A-Za-z0-9_]{0,30}", text):
        raise ValueError("a user's name")
    return text


def _address(text: str) -> str:
    found = re.fullmatch(r"(?:([0-9.]+):|\[([0-9A-Fa-f:.]+)\]:)?([1-9][0-9]{0,4})", text)
    try:
        if found and int(found[3]) <= 65535 and ip_address(found[1] or found[2] or "::"):
            return text
    except ValueError:
        pass
    raise ValueError("a port, or an IP address and a port, such as 443 or 127.0.0.1:8888")


@commands.add(
    "service",
    "Print fissile.service, which runs `fissile start` from this install with these flags.",
    Flag("user", "The user that the node runs as", _user, default="fissile"),
    *_PASSED_ON,
    example="fissile systemd service --tls-cert /etc/fissile/tls > /etc/systemd/system/fissile.service",
)
def service(call: Invocation) -> None:
    from fissile.node import options

    node = options.read({}, None, None, None, memory=call["memory-budget"])  # to refuse now what a start would
    options.with_tls(node, call["tls-cert"], call["tls-key"])
    words = [sys.executable, "-P", "-m", "fissile.cli", "start"]
    for flag in (flag for flag in _PASSED_ON if flag.name in call):
        for value in call[flag.name] if flag.repeat else [call[flag.name]]:
            # A service starts in the root folder.
            is_path = isinstance(value, Path) or flag.name == "mount"
            text = os.path.abspath(os.path.expanduser(value)) if is_path else str(value)  # noqa: PTH100, PTH111
            words.append(f"--{flag.name}={text.lower() if isinstance(value, bool) else text}")
    output.line(_SERVICE.format(command=" ".join(map(_quoted, words)), user=call["user"]))


@commands.add(
    "socket",
    "Print fissile.socket, which keeps the public port open while the node restarts.",
    Flag("listen", "PORT on every address, or ADDRESS:PORT", _address, default="127.0.0.1:8888", repeat=True),
    example="fissile systemd socket --listen 443 > /etc/systemd/system/fissile.socket",
)
def socket(call: Invocation) -> None:
    output.line(_SOCKET.format(addresses="\n".join(f"ListenStream={one}" for one in dict.fromkeys(call["listen"]))))


def _quoted(word: str) -> str:
    """As systemd.service(5) reads a command line, in which `%` and `$` are expanded even within quotes."""
    if not word.isprintable():
        raise UserError(f"{word!a} has a character that a unit cannot hold.", "Choose another path.")
    word = word.replace("%", "%%").replace("$", "$$")
    return word if re.fullmatch(r"[-\w/.:=,@+]+", word, re.ASCII) else '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", word))
