"""Writes this version's samples, from a real node and the state and the file of an installed stack:

pulumi stack export | python -m tests.release.sampling stacks/Pulumi.dev.yaml
"""

import gzip
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import httpx
import yaml

from fissile import __version__
from fissile.client.invocations import RouterApi
from fissile.model.kinds import CUSTOM_KINDS
from fissile.testing.node import Node
from tests.invocations.jobs import with_settings
from tests.support.postgres import Postgres, program
from tests.support.waiting import wait_for

SAMPLES = Path(__file__).with_name("samples")
CODE = "import os\n\n\ndef main():\n    return {!r} + os.environ.get('WORD', '')\n"
SESSION = """
env create --name python --image builtin:python --poolsize 1
secret create --name words --from-literal word=-secret
configmap create --name settings --from-literal mode=sample
fn create --name inline --env python --code first.py --url /inline --env-secret WORD=words:word --configmap settings
fn update --name inline --code second.py
fn publish --name inline
alias create --function inline --name prod --version v1
apikey create --name agent --tools
fn create --name stored --env python --code {archive} --entry first.main --url /stored
route create --name split --url /split --function inline --weight 100 --function stored --weight 0
canary create --name slowly --httptrigger split --oldfn inline --newfn stored
tt create --name yearly --function inline --cron @yearly
watch create --name jobs --function inline --type job --wait=false
mqt create --name jobs --function inline --topic jobs --secret absent --wait=false
spec init --name sample
fn create --spec --name kept --env python --code first.py --url /kept
"""
JOB = """import fissile_sdk
from flask import request


def main():
    if "fail" in request.args and not fissile_sdk.state.get("mended"):
        raise KeyError("not mended")
    return f"{fissile_sdk.state.increment('runs')} {request.headers['X-Own']} {request.get_data(as_text=True)}"
"""
LARGE = "x" * 100_000  # which is kept in storage


def new_home(path):
    path.mkdir()
    for name in ("secret", "token"):
        (path / name).write_text(f"the-{name}-of-a-sample-which-guards-nothing")
    return path


def sample_invocations(work, folder):
    """A backup with a result, a dead letter, a waiting call, state and statistics, and PostgreSQL's dump of it."""
    (work / "job.py").write_text(JOB)
    with Node(new_home(work / "jobs")) as node:
        node.cli(
            "deploy", work / "job.py", "--name", "job", "--async-retry-max-attempts", "1", "--async-max-age", "30s"
        )

        def send(query, headers):
            headers |= {"X-Fission-Invoke-Mode": "async", "X-Own": "kept"}
            reply = httpx.post(f"{node.url}/job{query}", content=LARGE, headers=headers)
            return {"id": reply.json()["invocationId"], "location": reply.headers["Location"]}

        calls = {"done": send("", {"X-Fission-Dedup-Key": "once"}), "failed": send("?fail", {})}
        for call in calls.values():
            httpx.get(node.url + call["location"], params={"wait": 30}, timeout=60)
        wait_for(lambda: RouterApi(node.api, "default").statistics(0, "job"), "the statistics to be stored")
        calls["waiting"] = send("", {"X-Fissile-Delay": "10s"})
        node.cli("backup", work / "jobs.tar")
    folder.mkdir()
    (folder / "calls.json").write_text(json.dumps(calls, indent=1) + "\n")
    (folder / "backup.tar.gz").write_bytes(gzip.compress((work / "jobs.tar").read_bytes()))
    with Postgres() as server:
        url_file = server.url_file()
        Node(work / "restored", with_settings(postgresUrlFile=str(url_file))).cli("restore", work / "jobs.tar")
        dump = subprocess.check_output([program("pg_dump"), "--no-owner", "--inserts", url_file.read_text()])
    statements = (line for line in dump.splitlines(keepends=True) if not line.startswith(b"\\"))  # psql's own
    (folder / "postgres.sql.gz").write_bytes(gzip.compress(b"".join(statements)))


def sample_node(work, folder):
    for word in ("first", "second"):
        (work / f"{word}.py").write_text(CODE.format(word))
    with zipfile.ZipFile(work / "code.zip", "w") as archive:
        archive.write(work / "first.py", "first.py")
    with Node(new_home(work / "home")) as node:
        stored = node.cli("archive", "upload", "--name", work / "code.zip").stdout.strip()
        url = node.cli("archive", "get-url", "--id", stored).stdout.strip()
        for line in SESSION.format(archive=url).strip().splitlines():
            node.cli(*shlex.split(line), cwd=work)
        node.api.request("POST", "/v2/apps", {"name": "shop", "config": {"MODE": "sample"}})
        node.cli("backup", work / "backup.tar")
        resources = [raw for kind in CUSTOM_KINDS for raw in node.api.list(kind, None)]
    (folder / "resources.json").write_text("[\n" + ",\n".join(map(json.dumps, resources)) + "\n]\n")
    shutil.copytree(work / "home" / "archives", folder / "home" / "archives", ignore=shutil.ignore_patterns(".staging"))
    for name in ("secret", "resources.db"):
        shutil.copy(work / "home" / name, folder / "home")
    (folder / "backup.tar.gz").write_bytes(gzip.compress((work / "backup.tar").read_bytes()))
    shutil.copytree(work / "specs", folder / "project" / "specs")
    shutil.copy(work / "first.py", folder / "project")


def sample_state(exported, stack_file, folder):
    """What a later program must match or load. Objects' bodies and all secrets are left out."""

    def brief(resource):
        inputs, outputs = resource.get("inputs", {}), resource.get("outputs", {})
        kept = {"urn": resource["urn"], "type": resource["type"]}
        if resource["type"].startswith("kubernetes:"):
            return kept | {key: outputs["metadata"].get(key) for key in ("namespace", "name")}
        return kept | ({"provider": inputs["__provider"]} if "__provider" in inputs else {})

    resources = [brief(one) for one in exported["deployment"]["resources"] if one.get("custom")]
    lines = sorted(json.dumps(one) for one in resources if not one["type"].startswith("pulumi:providers:"))
    (folder / "pulumi-state.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
    (folder / "Pulumi.dev.yaml").write_text(
        yaml.safe_dump({"config": yaml.safe_load(stack_file.read_text())["config"]})
    )


if __name__ == "__main__":
    state, destination = json.load(sys.stdin), SAMPLES / __version__
    if destination.exists():
        sys.exit(f"{destination} exists, and a released version's samples never change. Raise the version first.")
    destination.mkdir(parents=True)
    sample_state(state, Path(sys.argv[1]), destination)
    with tempfile.TemporaryDirectory() as scratch:
        sample_node(Path(scratch), destination)
        sample_invocations(Path(scratch), destination / "invocations")
