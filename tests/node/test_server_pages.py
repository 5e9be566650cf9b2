"""The pages on running one server, followed as root, with real certbot and Caddy, and Pebble as their ACME server.

Each runs in namespaces of its own, which have only loopback, and in which changes to the system's folders are not kept.
"""

import json
import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import install
from tests.harness.shell import ROOT
from tests.support import pages
from tests.support.certificates import write_pair

pytestmark = [pytest.mark.full, pytest.mark.long, pytest.mark.timeout(600)]

PAGES = ROOT / "docs/operate/nodes"
PEBBLE = {
    "listenAddress": "127.0.0.1:14000",
    "managementListenAddress": "127.0.0.1:15000",
    "certificate": "/run/acme/tls.crt",
    "privateKey": "/run/acme/tls.key",
    "httpPort": 80,
    "tlsPort": 443,
}
MACHINE = """
ip link set lo up
mount -t tmpfs -o mode=755 none /run
for folder in /etc /var/lib /var/log /var/backups /usr/local/bin {closed}; do
    mkdir -p /run/changed$folder /run/work$folder
    mount -t overlay -o lowerdir=$folder,upperdir=/run/changed$folder,workdir=/run/work$folder none $folder
done
cp -r acme /run/acme
echo 127.0.0.1 localhost api.example.com shop.example.com > /etc/hosts
ln -sf {fissile} /usr/local/bin/fissile
printf '#!/bin/sh\\nPYTHONPATH={root} exec {python} {root}/tests/node/systemctl.py "$@"\\n' > /usr/local/bin/systemctl
chmod +x /usr/local/bin/systemctl
PEBBLE_VA_NOSLEEP=1 PEBBLE_WFE_NONCEREJECT=0 pebble -config /run/acme/pebble.json >&2 &
curl -sS --retry 20 --retry-delay 1 --retry-connrefused --cacert /run/acme/tls.crt \\
    https://localhost:15000/roots/0 > /run/acme/root.pem
export CURL_CA_BUNDLE=/run/acme/root.pem REQUESTS_CA_BUNDLE=/run/acme/tls.crt
mkdir -p /etc/letsencrypt
echo server = https://localhost:14000/dir > /etc/letsencrypt/cli.ini
"""


def follow(script, folder):
    """Gives what it printed. Whatever it started ends with it."""
    install.require("ip", "bwrap", "certbot", "caddy", "pebble", "systemd-analyze", "systemd-socket-activate")
    (acme := folder / "acme").mkdir()
    write_pair(acme, "localhost")
    (acme / "pebble.json").write_text(json.dumps({"pebble": PEBBLE}))
    # The node's user must reach this Python, which may be in root's home.
    above = {*Path(sys.executable).resolve().parents, *Path(sys.prefix).parents, *ROOT.parents}
    closed = shlex.join(str(one) for one in sorted(above) if not one.stat().st_mode & stat.S_IXOTH)
    fissile = Path(sys.executable).with_name("fissile")
    machine = MACHINE.format(closed=closed, fissile=fissile, root=ROOT, python=sys.executable)
    command = ["unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc", "bash", "-euc", machine + script]
    variables = {"PATH": f"/usr/local/bin:{os.defpath}:/usr/sbin:/sbin", "HOME": str(folder), "LANG": "C.UTF-8"}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_from_an_empty_machine_to_https_with_backups(tmp_path):
    script, shown = pages.parse(PAGES / "server.md")
    renewal_and_second_domain = """
    served() { curl -sS -o /dev/null -w '%{certs}' https://$1/ | grep -m1 -i '^serial number'; }
    before=$(served api.example.com)
    certbot renew --quiet --force-renewal --no-random-sleep-on-renew
    certbot certonly --quiet --standalone --deploy-hook /etc/fissile/copy-certificate --domain shop.example.com
    curl -s --retry 20 --retry-delay 1 --retry-all-errors -o /dev/null https://shop.example.com/
    after=$(served api.example.com)
    test "$before" != "$after"
    """
    assert follow(script + renewal_and_second_domain, tmp_path) == shown


def test_behind_caddy(tmp_path):
    server, (script, shown) = pages.parse(PAGES / "server.md")[0], pages.parse(PAGES / "caddy.md")
    user = "".join(server.splitlines(keepends=True)[:2])
    restart = """
    systemctl restart fissile.service & restart=$!
    while kill -0 $restart 2> /dev/null; do curl -sS --fail -X POST -o /dev/null https://shop.example.com/; done
    wait $restart
    """
    assert follow(user + script + restart, tmp_path) == shown
