"""The real Pulumi engine, run on a copy of a project, with its state in a folder."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import yaml
from pulumi import automation

from tests.harness import gobuild, install, network
from tests.harness.shell import BIN, ROOT, HarnessError, locked, run

PROGRAMS = ("pulumi", "pulumi-resource-kubernetes")
# A release has these beside its CLI, where the engine looks first. They are in its SDK's Go module.
SCRIPTS = ("python/dist/pulumi-resource-pulumi-python", "python/cmd/pulumi-language-python-exec")
# -P keeps the script's folder off sys.path.
LANGUAGE_HOST = '#!/bin/sh\nexec "$FISSILE_TEST_PYTHON" -P -u "$FISSILE_TEST_LANGUAGE_HOST" "$@"\n'


def open_stack(folder, name="dev", project=ROOT, config=None, env=None):
    """An `automation.Stack` for a copy of `project` in `folder`.

    `config` is laid over the stack's file; see `configure`. `env` adds to the engine's variables.
    A folder that was used before keeps its state, and gets a new copy.
    """
    copy = Path(folder, "project")
    salts = {path: _read(path).get("encryptionsalt") for path in copy.rglob(f"Pulumi.{name}.yaml")}
    shutil.rmtree(copy, ignore_errors=True)
    copy_project(project, copy)
    for path, salt in salts.items():
        path.write_text(yaml.safe_dump(_merged(_read(path), {"encryptionsalt": salt})))
    options = automation.LocalWorkspaceOptions(env_vars={**variables(folder), **(env or {})})
    stack = automation.create_or_select_stack(name, work_dir=str(copy), opts=options)
    configure(stack, config or {})
    return stack


def configure(stack, config):
    """Edits the stack's file. Dicts merge, None removes a key, and a key without a colon is the project's."""
    folder = Path(stack.workspace.work_dir)
    project = _read(folder / "Pulumi.yaml")
    path = folder / project.get("stackConfigDir", ".") / f"Pulumi.{stack.name}.yaml"
    changes = {key if ":" in key else f"{project['name']}:{key}": value for key, value in config.items()}
    path.write_text(yaml.safe_dump(_merged(_read(path), {"config": changes})))


def changes(stack, refresh=True):
    """What a preview would do, as sorted (operation, type, name). Empty when the stack is settled."""
    steps = []

    def note(event):
        if event.resource_pre_event:
            steps.append(event.resource_pre_event.metadata)

    stack.preview(refresh=refresh, on_event=note)
    assert steps, "the preview reported no resource"
    # The CLI hides default providers too. Python's dynamic one is updated by any change of config.
    shown = (step for step in steps if not re.search(r"::pulumi:providers:[\w-]+::default", step.urn))
    acting = (step for step in shown if step.op.value not in ("same", "refresh", "read"))
    return sorted((step.op.value, step.type, step.urn.rsplit("::", 1)[1]) for step in acting)


def refusal(operation):
    """What a run that fails says, on one line."""
    try:
        operation()
    except automation.CommandError as error:
        assert "Traceback" not in str(error), error
        return " ".join(str(error).split())
    raise AssertionError("it did not fail")


def outputs(stack):
    return {key: output.value for key, output in stack.outputs().items()}


def variables(folder):
    """What the `pulumi` command needs to work offline, with its state and home under `folder`."""
    complete_release()
    state = Path(folder, "state")
    state.mkdir(parents=True, exist_ok=True)
    return {
        "PATH": os.environ["PATH"],
        "PULUMI_HOME": str(Path(folder, "home")),
        "PULUMI_BACKEND_URL": state.as_uri(),
        "PULUMI_CONFIG_PASSPHRASE": "for tests",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PULUMI_PYTHON_CMD": sys.executable,  # for a project that names no virtualenv
        "FISSILE_TEST_PYTHON": sys.executable,
        "GOGC": "400",  # the engine and the provider start anew for each command, and would spend much of it collecting
        "FISSILE_TEST_LANGUAGE_HOST": str(Path(__file__).with_name("language_host.py")),
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def copy_project(project, copy):
    """Creating a stack writes to its file, so the engine never sees the original."""
    project = Path(project)
    settings = _read(project / "Pulumi.yaml")
    if "stackConfigDir" in settings:  # this repository, at any commit
        copy.mkdir(parents=True)
        shutil.copy(project / "Pulumi.yaml", copy)
        for part in (settings["main"], settings["stackConfigDir"]):
            shutil.copytree(project / part, copy / part, symlinks=True)
    else:
        shutil.copytree(project, copy, ignore=shutil.ignore_patterns(".venv", "venv", "__pycache__"))
    runtime = settings["runtime"]
    if isinstance(runtime, dict) and (virtualenv := runtime.get("options", {}).get("virtualenv")):
        link = Path(os.path.normpath(copy / virtualenv))
        if link.is_relative_to(copy):
            link.symlink_to(sys.prefix)
        elif not link.exists():
            raise HarnessError(f"{project} names {virtualenv}, outside itself; run it from a clone")


def replace_folder(folder, source):
    shutil.rmtree(folder)
    shutil.copytree(source, folder, symlinks=True)


def differences(before, after):
    """What `configure` needs to make one of the other."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return after
    keys = (key for key in before | after if before.get(key) != after.get(key))
    return {key: differences(before.get(key), after.get(key)) for key in keys}


def complete_release():
    """Puts beside a CLI that the harness built what a release has there. An installed Pulumi has its own."""
    install.require(*PROGRAMS)
    stamp = BIN / "pulumi-scripts"
    expected = {stamp: gobuild.PULUMI_VERSION, BIN / "pulumi-language-python": LANGUAGE_HOST}
    with locked("pulumi-scripts"):
        # The cache may be shared with a checkout of another commit, which writes its own language host.
        is_current = all(path.exists() and path.read_text() == text for path, text in expected.items())
        if Path(shutil.which("pulumi")).parent != BIN or is_current:
            return
        install.require("go")
        with network.outside():
            sdk = run("go", "mod", "download", "-json", f"github.com/pulumi/pulumi/sdk/v3@{gobuild.PULUMI_VERSION}")
        texts = {Path(path).name: Path(json.loads(sdk)["Dir"], path).read_text() for path in SCRIPTS}
        for name, text in {**texts, "pulumi-language-python": LANGUAGE_HOST}.items():
            (BIN / name).write_text(text)
            (BIN / name).chmod(0o755)
        stamp.write_text(gobuild.PULUMI_VERSION)


def _read(path):
    return (yaml.safe_load(path.read_text()) if path.exists() else None) or {}


def _merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return json.loads(json.dumps(changes))
    merged = {**base, **{key: _merged(base.get(key), value) for key, value in changes.items()}}
    return {key: value for key, value in merged.items() if value is not None}
