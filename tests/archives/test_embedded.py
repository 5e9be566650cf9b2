"""Storage on a real embedded node."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from fissile.base.errors import UserError
from fissile.base.metrics import format_labels, parse
from fissile.client.api import Api
from fissile.client.packaging import archives
from fissile.client.packaging.storage import Storage
from fissile.model.kinds import PACKAGE
from fissile.testing.node import PROGRAM
from tests.archives.fission import FissionCli
from tests.archives.projects import heavy_project, measured_cli, peak_megabytes
from tests.archives.scenarios import Scenarios, packed
from tests.support.waiting import wait_for


@pytest.fixture
def env(site):
    return site.environment()


@pytest.fixture
def fission(node):
    return fissions_cli(node)


def fissions_cli(node):
    return FissionCli(json.loads(node.home.address.read_text())["api"], node.home.secret.read_bytes())


class TestEmbedded(Scenarios):
    pass


def test_the_metrics_count_requests_and_bytes(start_node):
    fission = fissions_cli(node := start_node())  # on a shared node, an earlier test's worker may still be fetching

    def counts():
        with node.api.open("GET", "/metrics") as reply:
            samples = parse(reply.read().decode(), "fissile_storage_")
        return Counter(
            {f"{name.removeprefix('fissile_storage_')}{{{format_labels(**labels)}}}": n for name, labels, n in samples}
        )

    before = counts()
    assert {"failed_prunes_total{}", 'requests_total{code="507",method="PUT"}'} <= before.keys()
    content = os.urandom(1000)
    assert fission.send("GET", params={"id": fission.upload(content)}).content == content
    wanted = {
        'requests_total{code="200",method="POST"}': 1,
        'requests_total{code="200",method="GET"}': 1,
        "received_bytes_total{}": 1000,
        "sent_bytes_total{}": 1000,
    }

    def counted():
        assert counts() - before == wanted
        return True

    wait_for(counted, "the counts")


def test_what_is_there_is_not_sent_again(node):
    requests = []
    for _ in range(2):
        archives.store(Api(node.api.target, on_response=requests.append), "default", packed("twice"))
    assert [line.split()[0] for line in requests] == ["POST", "PUT", "POST"]


def test_damage_in_storage_is_noticed(node):
    storage = Storage(node.api, "default")
    archive = storage.upload(packed("damaged"))
    (node.home.root / "archives" / str(archive)).write_bytes(b"rot")
    with pytest.raises(UserError, match="is damaged"):
        list(storage.download(archive))


def test_an_archive_by_hand_from_upload_to_delete(node, tmp_path):
    def cli(*words, **options):
        return node.cli(*words, "--namespace", "by-hand", **options)

    (tmp_path / "code").write_text("the code")
    archive = cli("archive", "upload", "--name", tmp_path / "code").stdout.strip()
    assert cli("ar", "list").stdout == f"{archive}\n"
    assert cli("archive", "download", "--id", archive).stdout == "the code"
    url = cli("archive", "get-url", "--id", archive).stdout.strip()
    cli("pkg", "create", "--name", "by-hand", "--env", "python", "--deploy", url)
    assert cli("pkg", "getdeploy", "--name", "by-hand").stdout == "the code"
    assert "in use by Package 'by-hand'" in cli("archive", "delete", "--id", archive, check=False).stderr
    assert cli("pkg", "getdeploy", "--name", "by-hand").stdout == "the code"
    cli("pkg", "delete", "--name", "by-hand")
    cli("archive", "delete", "--id", archive)
    assert "no such archive" in cli("archive", "get-url", "--id", archive, check=False).stderr


def test_a_terminal_sees_progress(node, tmp_path):
    heavy_project(tmp_path, 5)
    ours, theirs = pty.openpty()
    command, shown = [*PROGRAM, "archive", "upload", "--name", tmp_path / "weights.bin"], b""
    with subprocess.Popen(command, env=node.variables, stdout=subprocess.DEVNULL, stderr=theirs):
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while block := terminal.read(1000):
                shown += block
    assert b"Packing: 5 of 5 MiB (100%)" in shown
    assert b"Uploading: 5 of 5 MiB (100%)" in shown


def test_code_outlives_pruning_a_kill_new_ports_and_a_new_secret(start_node, tmp_path):
    node = start_node()
    answer = heavy_project(tmp_path / "heavy", 1)
    path, used = node.deploy(tmp_path / "heavy"), Storage(node.api, "default").list()
    Storage(node.api, "default").upload(packed("unused"))
    packages = node.api.list(PACKAGE, "default")
    node.stop(signal.SIGKILL)
    node.home.secret.unlink()
    node.variables["FISSILE_STORAGE_SETTINGS"] = '{"pruneIntervalSeconds": 0.1, "pruneAfterSeconds": 0.1}'
    node.start()
    wait_for(lambda: Storage(node.api, "default").list() == used, "the unused archive alone to go")
    assert node.call(path).text == answer
    assert node.api.list(PACKAGE, "default") == packages


def test_a_node_that_never_runs_an_hour_prunes_all_the_same(start_node):
    node = start_node()
    Storage(node.api, "default").upload(packed("unused"))
    node.stop()
    node.start()
    wait_for(lambda: list(node.home.root.glob("archives/default/*.unused-*")), "the archive to be found unused", 20)
    node.stop()
    yesterday = time.time() - 86400
    for path in node.home.root.glob("archives/default/*"):
        os.utime(path, (yesterday, yesterday))
    node.start()
    wait_for(lambda: not Storage(node.api, "default").list(), "the archive to go")


@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.long
def test_400_mb_deploy_and_serve_in_flat_memory(start_node, tmp_path):
    node, answer = start_node(), heavy_project(tmp_path / "heavy", 400)
    peaks = {"deploy": measured_cli(node.variables, "deploy", tmp_path / "heavy")}
    assert node.call("/heavy").text == answer
    (package,) = node.api.list(PACKAGE, "default")
    fetching = "pkg", "getdeploy", "--name", package["metadata"]["name"], "-o", os.devnull
    peaks["getdeploy"] = measured_cli(node.variables, *fetching)
    peaks["node"] = peak_megabytes(Path(f"/proc/{node.process.pid}/status").read_text())
    print(peaks)
    assert max(peaks.values()) < 250, peaks
