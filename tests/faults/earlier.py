"""Another commit of this repository, as its own `pulumi up` would install it."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.harness import engine
from tests.harness.shell import ROOT, run

_CONTEXT = """
import pickle, sys
from fissile.images import catalog, tags
pickle.dump((tags.reference(*sys.argv[1:]), catalog.context(sys.argv[2])), sys.stdout.buffer)
"""


class Earlier:
    """The one named, or the commit in FISSILE_TEST_EARLIER, or else the one before the last change to the services."""

    def __init__(self, folder, named=None):
        named = named or os.environ.get("FISSILE_TEST_EARLIER")
        which = [f"{named}^{{commit}}", "--"] if named else ["--skip=1", "--", "runtime"]
        self.commit = run("git", "log", "-1", "--format=%h", *which, cwd=ROOT).strip()
        assert self.commit, "this clone has no earlier commit; fetch its history"
        self.root = Path(folder)
        run("git", "archive", f"--output={folder}/source.tar", self.commit, cwd=ROOT)
        run("tar", "-xf", "source.tar", cwd=folder)
        self.variables = {"PYTHONPATH": f"{folder}/runtime{os.pathsep}{folder}/components"}

    def push(self, images, *names):
        """Returns the images' references."""
        return [images.provide(name, *self._image(images.repository, name), on_base=True) for name in names]

    @contextmanager
    def checked_out(self, stack):
        """For its length the stack runs that commit's program and stack file, with the tests' own settings."""
        project, variables = Path(stack.workspace.work_dir), stack.workspace.env_vars
        file = Path("stacks", f"Pulumi.{stack.name}.yaml")
        text = (project / file).read_text()
        live, shipped, theirs = (yaml.safe_load((root / file).read_text()) for root in (project, ROOT, self.root))
        try:
            engine.replace_folder(project / "infra", self.root / "infra")
            (project / file).write_text(yaml.safe_dump(live | {"config": theirs["config"]}))
            engine.configure(stack, engine.differences(shipped["config"], live["config"]))
            stack.workspace.env_vars = {**variables, **self.variables}
            yield
        finally:
            stack.workspace.env_vars = variables
            engine.replace_folder(project / "infra", ROOT / "infra")
            (project / file).write_text(text)

    def _image(self, repository, name):
        command = [sys.executable, "-P", "-c", _CONTEXT, repository, name]
        return pickle.loads(subprocess.check_output(command, env=os.environ | self.variables, timeout=120))


def switch_to_this_commit(prod, earlier):
    """As git would merge the stack's file: the user's own lines stay."""
    file, project = "stacks/Pulumi.prod.yaml", prod.stack.workspace.work_dir
    theirs, ours = (yaml.safe_load((root / file).read_text())["config"] for root in (earlier.root, ROOT))
    engine.configure(prod.stack, engine.differences(theirs, ours))
    engine.replace_folder(f"{project}/infra", ROOT / "infra")
    prod.stack.workspace.env_vars = {**prod.stack.workspace.env_vars, "PYTHONPATH": ""}
