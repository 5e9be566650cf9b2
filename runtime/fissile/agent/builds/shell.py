"""The shell scripts that run beside the build tools, which need nothing of an image but `/bin/sh`.

The agent and the loop share one folder and signal by files in it, which works across any container runtime:

- `ready`: the folder is clean and nothing runs. It holds `fission` if the image has Fission's builder server.
- `go`: run `job`, or start that server so that the agent can ask it to.
- `reset`: end every process and clean the folder.
"""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import PurePath

READY, GO, RESET, JOB, LOG, STATUS, CA_FILE = "ready", "go", "reset", "job", "log", "status", "authority.pem"
PACKAGES, CACHE = "/packages", "/cache"  # in a container or a sandbox
FISSION_SERVER, FISSION_PORT = "/builder", 8001
CACHE_KIB = 10 * 1024**2  # of a builder's pod, or of all a node's builders

# A builder may wait for days, so it soon looks less often.
# Only a container's first process signals all others. A builder that is a plain process is used once, and then stopped.
_LOOP = """\
trap 'exit 0' TERM
cd "${1:?}" || exit
nap() { sleep ${1:-0.1} 2>/dev/null || sleep 1; }
empty() { chmod -R u+rwx "$1"; rm -rf "$1"/* "$1"/.[!.]* "$1"/..?*; } 2>/dev/null
kind=shell
if [ -f "$2" ] && [ -x "$2" ]; then kind=fission; fi
while :; do
    rm -f ready
    if [ $$ = 1 ]; then kill -9 -1 2>/dev/null; wait; fi
    empty .
    size=$([ -z "$3" ] || du -sk "$3" 2>/dev/null)
    if [ "${size%%[!0-9]*}" -gt "$4" ] 2>/dev/null; then empty "$3"; fi
    echo $kind > .ready && mv .ready ready || exit
    naps=0
    until [ -e go ] || [ -e reset ]; do
        if [ $naps -lt 100 ]; then naps=$((naps + 1)); nap; else nap 0.5; fi
    done
    if [ ! -e reset ]; then
        if [ $kind = fission ]; then "$2" "$1" & else /bin/sh job & fi
    fi
    until [ -e reset ]; do nap; done
done
"""

_SYSTEM_BUNDLES = '"${SSL_CERT_FILE:-}" /etc/ssl/certs/ca-certificates.crt /etc/ssl/cert.pem /etc/pki/tls/cert.pem'
_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
)


def loop_command(folder: str, server: str = "", cache: str = "", cache_kib: int = CACHE_KIB) -> list[str]:
    """`cache` is one that no other builder uses. It is emptied between builds once it has grown past its size."""
    return ["/bin/sh", "-c", _LOOP, "builder", folder, server, cache, str(cache_kib)]


def container_command() -> list[str]:
    """As a container's `command`, in which `$$` stands for `$`."""
    return [word.replace("$", "$$") for word in loop_command(PACKAGES, FISSION_SERVER, CACHE)]


def job(
    folder: PurePath, source: str, command: Sequence[str], variables: Mapping[str, str], ca_certificates: bool
) -> str:
    """Fission's builder server sets `DEPLOY_PKG` itself. Each variable's name must be an identifier."""

    def at(name: str) -> str:
        return shlex.quote(str(folder / name))

    lines = [
        f"exec < /dev/null >> {at(LOG)} 2>&1",
        f"rm -f {at(JOB)}",
        f"export SRC_PKG={at(source)} TMPDIR={at('tmp')}",
        f'[ -n "${{DEPLOY_PKG:-}}" ] || export DEPLOY_PKG={at(result_name(source))}',
        # An image's own home may hold its tools' settings.
        f'[ "${{HOME:-/tmp}}" != /tmp ] && [ -w "$HOME" ] || export HOME={at("home")}',
        f'mkdir -p {at("home")} "$TMPDIR"',
        'if [ -d "$SRC_PKG" ]; then cd "$SRC_PKG"; PATH=$PATH:$SRC_PKG; fi',
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
    ]
    if ca_certificates:
        lines.append(f'for file in {_SYSTEM_BUNDLES}; do [ -f "$file" ] && cat "$file" && break; done >> {at(CA_FILE)}')
        lines += [f"export {name}={at(CA_FILE)}" for name in _BUNDLE_VARIABLES]
    lines += [
        f"set -- {shlex.join(command)}" if command else "if [ -f /build ]; then set -- /build; else set -- build; fi",
        '(exec "$@")',
        "status=$?",
        f"echo $status 1<> {at(STATUS)}",  # over the agent's blanks, which works on a full disk
        "exit $status",
    ]
    return "".join(f"{line}\n" for line in lines)


def result_name(source: str) -> str:
    return f"{source}-deploy"
