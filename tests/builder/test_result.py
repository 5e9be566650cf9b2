"""Packing a build's result and sending it."""

import http.server
import os
import threading
from contextlib import closing

import pytest

from fissile.agent.archive import unpack
from fissile.agent.builds import transfer
from fissile.agent.builds.layers import KEPT_LAYERS, Layers
from fissile.agent.builds.packing import pack
from fissile.protocol.builds import BuildFailed
from tests.support.environments import write


def packed(result, target, **credentials):
    barred = {text: name for name, text in credentials.items()}
    return pack(result, target, barred, threading.Event(), zip_lone_file=False)


def test_links_run_bits_and_empty_folders_survive_and_times_do_not_count(tmp_path):
    result = write(tmp_path / "result", {"lib": {"tool": "data", "é.txt": "text"}, "bin": {}, "empty": {}})
    (result / "lib" / "tool").chmod(0o700)
    (result / "bin" / "tool").symlink_to("../lib/tool")
    os.mkfifo(result / "pipe")
    first = packed(result, tmp_path / "one.zip")
    os.utime(result / "lib" / "tool", (1, 1))
    assert packed(result, tmp_path / "two.zip") == first
    unpack(tmp_path / "one.zip", out := tmp_path / "out")
    assert sorted(path.name for path in out.iterdir()) == ["bin", "empty", "lib"]
    assert (out / "bin" / "tool").is_symlink() and os.access(out / "bin" / "tool", os.X_OK)
    assert (out / "lib" / "é.txt").read_text() == "text"


def test_a_credential_is_found_across_two_reads(tmp_path):
    result = write(tmp_path / "result", bytes(1024 * 1024 - 4) + b"long-token")
    with pytest.raises(BuildFailed, match="credential in NPM_TOKEN"):
        packed(result, tmp_path / "out", NPM_TOKEN="long-token")


def test_an_upload_outlasts_an_outage_and_tells_of_a_full_disk(tmp_path, monkeypatch):
    answers, bodies = [(503, "starting"), (200, "OK"), (507, "The disk is full")], []

    class Storage(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response_only(*answers.pop(0))
            self.end_headers()

    monkeypatch.setattr(transfer, "STORAGE_PAUSES", (0, 0))
    archive = write(tmp_path / "archive", b"bytes")
    with http.server.HTTPServer(("127.0.0.1", 0), Storage) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1/archive?grant=private"
        transfer.upload(archive, url, threading.Event())
        with pytest.raises(BuildFailed, match=r"could not store the result: The disk is full$"):
            transfer.upload(archive, url, threading.Event())
        server.shutdown()
    assert bodies == [b"bytes"] * 3


def test_the_fetch_of_a_source_outlasts_an_outage_of_our_own_storage_alone(tmp_path, monkeypatch):
    answers = [503] * 7 + [200]

    class Storage(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(answers.pop(0))
            self.end_headers()
            self.wfile.write(b"code")

    monkeypatch.setattr("fissile.http.download.RETRY_PAUSES", (0,))
    monkeypatch.setattr(transfer, "STORAGE_PAUSES", (0,) * 5)
    with http.server.HTTPServer(("127.0.0.1", 0), Storage) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        arguments = {"url": f"http://127.0.0.1:{server.server_port}/"}, tmp_path, "build", threading.Event()
        with pytest.raises(BuildFailed, match="503"):
            transfer.fetch_source(*arguments, stored=False)
        assert transfer.fetch_source(*arguments, stored=True).read_bytes() == b"code"
        server.shutdown()


def layered(folder, key, files, **credentials):
    """Packs a result over the layer of that key, and gives the names in it."""
    write(folder / "layer", {key: files})
    barred = {text: name for name, text in credentials.items()}
    with closing(Layers(folder.parent / "kept", folder / "layer", barred, fresh=False)) as layers:
        result, target = write(folder / "result", {"main.py": ""}), folder / "out.zip"
        pack(result, target, barred, threading.Event(), zip_lone_file=False, layers=layers)
    unpack(target, folder / "out")
    return sorted(path.name for path in (folder / "out").iterdir())


def test_a_layer_is_packed_once_and_the_latest_are_kept(tmp_path):
    assert layered(tmp_path / "a", "key", {"lib.py": ""}) == layered(tmp_path / "b", "key", {}) == ["lib.py", "main.py"]
    assert (tmp_path / "a/out.zip").read_bytes() == (tmp_path / "b/out.zip").read_bytes()
    os.utime(next(tmp_path.glob("kept/key.*")), (1, 1))
    for number in range(KEPT_LAYERS):
        layered(tmp_path / str(number), str(number), {})
    assert {path.name.partition(".")[0] for path in tmp_path.glob("kept/*")} == set(map(str, range(KEPT_LAYERS)))


def test_a_layer_is_checked_as_a_result_is(tmp_path):
    with pytest.raises(BuildFailed, match="holds the credential in TOKEN"):
        layered(tmp_path / "a", "key", {"lib.py": "opensesame"}, TOKEN="opensesame")
    with pytest.raises(BuildFailed, match="named by the layer's key"):
        layered(tmp_path / "b", "a.b", {})
    assert not list((tmp_path / "kept").iterdir())


def test_a_kept_layer_is_searched_for_a_new_credential(tmp_path):
    layered(tmp_path / "a", "key", {"lib.py": "opensesame"})
    with pytest.raises(BuildFailed, match="holds the credential in TOKEN"):
        layered(tmp_path / "b", "key", {"lib.py": "opensesame"}, TOKEN="opensesame")
