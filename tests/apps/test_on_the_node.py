"""Projects as their frameworks lay them out, deployed with no flag. tests/cluster/test_frameworks.py has a cluster."""

import json
import socket

import pytest

from tests.apps import kinds
from tests.support.browsing import Browser
from tests.support.certificates import write_pair
from tests.support.node import Node

HOST = "shop.test"

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A node that also serves TLS, with that port and its certificate."""
    certificate = write_pair(folder := tmp_path_factory.mktemp("tls"), HOST)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"FISSILE_ROUTER_SETTINGS": json.dumps({"tls": {"certDir": str(folder), "port": port}})}
    with Node(tmp_path_factory.mktemp("home"), settings) as node:
        yield node, port, certificate
    print(node.output())


@pytest.mark.parametrize("name", kinds.parameters("django"))
def test_it_works_at_its_url_behind_tls_and_at_a_host_of_its_own(site, name, tmp_path):
    (node, port, certificate), kind = site, kinds.load(name)
    project = kind.create(tmp_path)
    url = node.cli("deploy", cwd=project, timeout=600).stdout.strip()
    function = url.rpartition("/")[2]
    try:
        with Browser() as browser:
            kind.check(browser, url)
        with Browser("127.0.0.1", certificate) as browser:
            kind.check(browser, f"https://{HOST}:{port}/{function}")
        node.cli("deploy", "--host", HOST, cwd=project, timeout=600)
        with Browser("127.0.0.1", certificate) as browser:
            kind.check(browser, f"https://{HOST}:{port}")
    finally:
        print(node.logs(function))
        node.cli("undeploy", cwd=project)
