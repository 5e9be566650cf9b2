"""A stand-in for `systemctl`, for a test's own mount and network namespaces, where systemd cannot be the first process.

systemd's own `systemd-analyze` checks the units, and its `systemd-socket-activate` opens the socket. This does the
rest as systemd.service(5) and sd_listen_fds(3) describe it, for the settings that the units have.
"""

import os
import pwd
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import wait_for

UNITS = Path("/etc/systemd/system")
HOLDER, READY, NOTIFY = (Path(f"/run/fissile.{name}") for name in ("holder", "ready", "notify"))
# A shell knows its own id before the program replaces it.
WITH_LISTEN_PID = ("sh", "-c", 'LISTEN_PID=$$ exec "$@"', "sh")


def unit(name):
    return dict(line.split("=", 1) for line in (UNITS / name).read_text().splitlines() if "=" in line)


def supervise():
    """Holds descriptor 3, and starts the service again whenever it ends."""
    NOTIFY.unlink(missing_ok=True)
    notifications = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    notifications.bind(str(NOTIFY))
    NOTIFY.chmod(0o666)
    while True:
        service = unit("fissile.service")
        user, state = pwd.getpwnam(service["User"]), Path("/var/lib", service["StateDirectory"])
        state.mkdir(int(service["StateDirectoryMode"], 8), exist_ok=True)
        shutil.chown(state, user.pw_uid, user.pw_gid)
        file = Path(service["EnvironmentFile"].removeprefix("-"))
        words = shlex.split(f"{service['Environment']} {file.read_text() if file.exists() else ''}")
        variables = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": user.pw_dir, "NOTIFY_SOCKET": str(NOTIFY)}
        variables |= {"LISTEN_FDS": "1"} | dict(word.split("=", 1) for word in words)
        assert service["NoNewPrivileges"] == "yes"
        become = ["setpriv", "--no-new-privs", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        command = [*become, *WITH_LISTEN_PID, *shlex.split(service["ExecStart"])]
        with subprocess.Popen(command, env=variables, cwd="/", pass_fds=[3]) as main:
            assert notifications.recv(100) == b"READY=1"
            READY.write_text(str(main.pid))
        READY.unlink()


def main_pid():
    try:
        return int(READY.read_text() or 0)
    except FileNotFoundError:
        return 0


def start():
    address = unit("fissile.socket")["ListenStream"]
    command = ["systemd-socket-activate", f"--listen={address}", "-E", "PYTHONPATH", sys.executable, __file__, "hold"]
    HOLDER.write_text(str(subprocess.Popen(command, stdout=sys.stderr).pid))

    def activate():
        with socket.socket() as sock:
            return sock.connect_ex(("127.0.0.1", int(address.rpartition(":")[2]))) == 0

    wait_for(activate, "the socket")
    wait_for(main_pid, "the service", 90)


def restart():
    os.kill(old := main_pid(), signal.SIGTERM)
    wait_for(lambda: main_pid() not in (0, old), "the new service", 180)


def stop():
    os.kill(int(HOLDER.read_text()), signal.SIGKILL)
    os.kill(old := main_pid(), signal.SIGTERM)
    wait_for(lambda: not Path(f"/proc/{old}/cwd").exists(), "the service to end", 180)
    READY.unlink()


def start_caddy():
    """With the test's ACME server in place of the public ones."""
    acme = "{\nacme_ca https://localhost:14000/dir\nacme_ca_root /run/acme/tls.crt\n}\n"
    Path("/run/Caddyfile").write_text(acme + Path("/etc/caddy/Caddyfile").read_text())
    subprocess.run(["caddy", "start", "--config", "/run/Caddyfile"], stdout=sys.stderr, check=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["hold"]:
            supervise()
        case ["daemon-reload"]:
            subprocess.run(
                ["systemd-analyze", "verify", UNITS / "fissile.service", UNITS / "fissile.socket"], check=True
            )
        case ["start", "fissile.socket", "fissile.service"] | ["enable", "--now", "fissile.socket", "fissile.service"]:
            start()
        case ["restart", "fissile.service"]:
            restart()
        case ["stop", "fissile.socket", "fissile.service"]:
            stop()
        case ["reload", "caddy"]:
            start_caddy()
        case words:
            sys.exit(f"the stand-in has no `systemctl {' '.join(words)}`")
