import shutil
import sys
from pathlib import Path

import pytest

from tests.support.environments import build, load_error, serving, start, write


@pytest.mark.parametrize(
    ("code", "entry_point", "answer"),
    [
        ("[[ -n $CONTENT_LENGTH ]] && echo $CONTENT_LENGTH", "", "4\n"),
        (b'\xef\xbb\xbf#!/bin/bash\r\nbasename "$0"\r\n', "", "deployarchive\n"),
        ("#!/bin/sh -e\nenv | grep '^HTTP_' | grep -i -e who -e proxy | sort", "", "HTTP_X-WHO=me\nHTTP_X_WHO=me\n"),
        ("#!/usr/bin/env python3\nprint(input()[::-1])", "", "ydob\n"),
        ({"run.sh": ". helper.sh", "helper.sh": "echo helped"}, "run.sh", "helped\n"),
        ({"only.sh": "echo only", "build.sh": ""}, "", "only\n"),
    ],
)
def test_scripts_run_without_a_run_bit(code, entry_point, answer):
    with serving("bash", code, entry_point) as server:
        headers = {"X_Who": "forged", "X-Who": "me", "Proxy": "elsewhere"}
        assert server.call("POST", body=[b"bo", b"dy"], headers=headers).text == answer


def test_a_binary_runs():
    with serving("bash", {"cat": Path(shutil.which("cat")).read_bytes()}) as server:
        answer = server.call("POST", body=b"\0\1")
    assert (answer.body, answer.headers["Content-Type"]) == (b"\0\1", "application/octet-stream")


def test_load_errors():
    error = load_error("bash", {"main.sh": "echo\nfi\n"})
    assert (error["type"], error["file"], error["line"]) == ("SyntaxError", "main.sh", 2)
    assert "/no/such, which is not installed" in load_error("bash", "#!/no/such\n")["message"]
    assert "absent, which is not installed" in load_error("bash", "#!/usr/bin/env absent\n")["message"]
    foreign = b"\xcf\xfa\xed\xfe" if sys.platform == "linux" else b"\x7fELF"
    assert "the program was built for" in load_error("bash", foreign)["message"]
    assert "no file c.sh (it has a.sh, b.sh)" in load_error("bash", {"a.sh": "", "b.sh": ""}, "c.sh")["message"]


def test_a_shared_worker_gives_each_function_its_variables_and_folder(tmp_path):
    with start("bash") as server:
        for name in "ab":
            server.load(write(tmp_path / name, "echo $WHO >> seen; cat seen"), uid=name, variables={"WHO": name})
        assert [server.call(headers={"X-Fission-Function-Uid": name}).text for name in "ab"] == ["a\n", "b\n"]


@pytest.mark.parametrize(
    "script",
    [
        b"\xef\xbb\xbf#!/bin/sh\r\nset -o pipefail\r\necho made > made\r\n",
        b"#!/usr/bin/env bash\r\necho made > made\r\n",
        b'mkdir "$DEPLOY_PKG"; echo made > "$DEPLOY_PKG/made"',
    ],
)
def test_build_sh_runs_as_people_save_it(tmp_path, script):
    build("bash", write(tmp_path / "source", {"build.sh": script}), tmp_path / "deploy")
    assert (tmp_path / "deploy" / "made").read_bytes() == b"made\n"


def test_a_failed_build_sh_fails_the_build(tmp_path):
    source = write(tmp_path / "source", {"build.sh": "#!/bin/sh -e\n(exit 7)\necho on"})
    assert "build.sh ended with status 7" in build("bash", source, tmp_path / "deploy", succeeds=False)
    assert not (tmp_path / "deploy").exists()
