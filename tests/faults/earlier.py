"""Another commit of this repository, as its own `pulumi up` would install it."""

import os
import pickle
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.harness import engine
from tests.harness.shell import ROOT, run

_CONTEXT = """
import pickle, sys
from fissile.images import catalog
pickle.dump(catalog.context(sys.argv[1]), sys.stdout.buffer)
"""


class Earlier:
    """The commit in FISSILE_TEST_EARLIER, or else the one before the last change to the services."""

    def __init__(self, folder):
        named = os.environ.get("FISSILE_TEST_EARLIER")
        which = [f"{named}^{{commit}}", "--"] if named else ["--skip=1", "--", "runtime"]
        self.commit = run("git", "log", "-1", "--format=%h", *which, cwd=ROOT).strip()
        assert self.commit, "this clone has no earlier commit; fetch its history"
        self._root = Path(folder)
        run("git", "archive", f"--output={folder}/source.tar", self.commit, cwd=ROOT)
        run("tar", "-xf", "source.tar", cwd=folder)
        self._variables = {"PYTHONPATH": f"{folder}/runtime{os.pathsep}{folder}/components"}

    def push(self, images, *names):
        """Returns the images' references."""
        return [images.custom(name, self._context(name), on_base=True) for name in names]

    @contextmanager
    def checked_out(self, stack):
        """For its length the stack runs that commit's program and stack file, with the tests' own settings."""
        project, variables = Path(stack.workspace.work_dir), stack.workspace.env_vars
        file = Path("stacks", f"Pulumi.{stack.name}.yaml")
        text = (project / file).read_text()
        live, shipped, theirs = (yaml.safe_load((root / file).read_text()) for root in (project, ROOT, self._root))
        try:
            _replace(project / "infra", self._root / "infra")
            (project / file).write_text(yaml.safe_dump(live | {"config": theirs["config"]}))
            engine.configure(stack, _changes(shipped["config"], live["config"]))
            stack.workspace.env_vars = {**variables, **self._variables}
            yield
        finally:
            stack.workspace.env_vars = variables
            _replace(project / "infra", ROOT / "infra")
            (project / file).write_text(text)

    def _context(self, name):
        command = [sys.executable, "-P", "-c", _CONTEXT, name]
        return pickle.loads(subprocess.check_output(command, env=os.environ | self._variables, timeout=120))


def _replace(folder, source):
    shutil.rmtree(folder)
    shutil.copytree(source, folder)


def _changes(before, after):
    """What `engine.configure` needs to make one of the other."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return after
    keys = (key for key in before | after if before.get(key) != after.get(key))
    return {key: _changes(before.get(key), after.get(key)) for key in keys}
