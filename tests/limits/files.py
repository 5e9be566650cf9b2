"""Probes of zips, projects, spec folders and stack files."""

import threading
import zipfile
from itertools import pairwise

from fissile.agent.archive import BadArchive, unpack
from fissile.base.text import read_text
from fissile.cli.specs.folder import files_in
from fissile.client.deploy import envfile
from fissile.client.deploy.documents import documents_in
from fissile.client.deploy.projects import examine
from fissile.client.packaging.packing import project_members
from fissile_pulumi.settings.stack import read_config
from tests.limits.table import probes


def saved(rig, text):
    (path := rig.folder / "file.yaml").write_text(text)
    return path


def judge_zip(rig, names, claimed=None):
    """All limits are checked before the first byte is written, so the unpacking stops there."""
    with zipfile.ZipFile(path := rig.folder / "code.zip", "w") as archive:
        for name in names:
            archive.writestr(name, "x")
        archive.filelist[0].file_size = claimed or 1
    (cancelled := threading.Event()).set()
    try:
        unpack(path, rig.folder / "code", cancelled=cancelled)
    except BadArchive as error:
        if "was cancelled" not in str(error) and "the disk has only" not in str(error):
            raise


@probes("A zip, unpacked", "the limit is")
def _(rig, size):
    judge_zip(rig, ["large"], claimed=size)


@probes("Files in a zip", "holds more than")
def _(rig, count):
    judge_zip(rig, map(str, range(count)))


@probes("Depth of a zip", "folders deep")
def _(rig, depth):
    judge_zip(rig, ["/".join("d" * depth)])


def fill(folder, count):
    for number in range(count):
        (folder / f"{number}.yaml").touch()


@probes("Files in a project", "Leave some out")
def _(rig, count):
    fill(rig.folder, count)
    project_members(rig.folder)


@probes("Depth of a project", "deep")
def _(rig, depth):
    (path := rig.folder.joinpath(*"d" * depth)).parent.mkdir(parents=True)
    path.touch()
    project_members(rig.folder)


def detect(rig, files):
    for name, text in files.items():
        (rig.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (rig.folder / name).write_text(text)
    return None if examine(rig.folder, "python").style == "app" else "taken for a handler"


@probes("Files of a language that detection searches", "--entry")
def _(rig, count):
    return detect(rig, {f"a{number}.py": "" for number in range(count - 1)} | {"z.py": "app = Flask('z')"})


@probes("Depth that detection searches", "--entry")
def _(rig, depth):
    return detect(rig, {"/".join("d" * depth) + ".py": "app = Flask('d')"})


@probes("A source file that detection reads", "taken for a handler")
def _(rig, size):
    return detect(rig, {"main.py": "app = Flask('a')\n".ljust(size, "#")})


@probes("Files that detection follows through imports", "taken for a handler")
def _(rig, count):
    names = ["main", *(f"m{number}" for number in range(1, count))]
    files = {f"{name}.py": f"from {inner} import main" for name, inner in pairwise(names)}
    return detect(rig, files | {f"{names[-1]}.py": "main = Flask('a')"})


@probes("A text file", "Split it")
def _(rig, size):
    read_text(saved(rig, "x" * size))


@probes("Variables in an env file", "an env file may have")
def _(rig, count):
    envfile.read(saved(rig, "".join(f"V{number}=\n" for number in range(count))), print)


@probes("Values in an env file, with each `${NAME}` spelled out", "an env file may have")
def _(rig, size):
    envfile.read(saved(rig, f"A={'x' * (size // 2)}\nB=${{A}}{'x' * (size % 2)}"), print)


@probes("Files in a spec folder", "YAML files")
def _(rig, count):
    fill(rig.folder, count)
    files_in(rig.folder)


@probes("Depth of a spec file", "Flatten it")
def _(rig, depth):
    mappings = depth - 1  # the last level is the value
    documents_in(saved(rig, "{a: " * mappings + "1" + "}" * mappings))


@probes("Values in a spec file, with its aliases spelled out", "Split it")
def _(rig, count):
    # The mapping, two keys and two lists are five. Each use of the alias is a list and 99 values.
    uses, rest = divmod(count - 5 - 99, 100)
    documents_in(saved(rig, f"a: &a [{'1,' * 99}]\nb: [{'*a,' * uses}{'1,' * rest}]"))


@probes("Text in a spec file, with its aliases spelled out", "Split it")
def _(rig, size):
    copies, rest = divmod(size - 1, 2**16)
    documents_in(saved(rig, f"a: [&a {'x' * 2**16}, {'*a,' * (copies - 1)} '{'x' * rest}']"))


@probes("Depth of a setting in a stack file", "nested more than")
def _(rig, depth):
    read_config(saved(rig, "config: {a: " + "[" * depth + "1" + "]" * depth + "}"), "fissile")


@probes("Values in a stack file", "values")
def _(rig, count):
    uses, rest = divmod(count - 1 - 100, 100)
    read_config(saved(rig, f"config:\n  a: &a [{'1,' * 99}]\n  b: [{'*a,' * uses}{'1,' * rest}]"), "fissile")
