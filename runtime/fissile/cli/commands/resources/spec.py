"""`fissile spec`."""

import subprocess
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from fissile.base.errors import UserError
from fissile.cli.common import watching
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.cli.specs import checks, data, execute, plan
from fissile.cli.specs import folder as folders
from fissile.cli.specs.folder import Folder, Key, key_of
from fissile.client import manifests
from fissile.client.api import view
from fissile.client.deploy import apply
from fissile.client.target import NoTarget
from fissile.kube.errors import Forbidden
from fissile.model.kinds import SECRET, SPEC_KINDS, Kind
from fissile.model.schema.fields import Json
from fissile.model.schema.kind import readiness

commands = Commands()

_SPECDIR = Flag("specdir", "The spec folder", Path, default=str(folders.DEFAULT_FOLDER))
_FOLDER = (_SPECDIR, Flag("specignore", "The ignore file, in the spec folder", default=folders.IGNORE_FILE))
_CONFLICTS = Flag("allowconflicts", "Take over live objects of the same name", values.switch)

_README = """\
These files describe an application for Fissile. Commit them beside its code.

  fissile fn create --spec ...    adds to them
  fissile spec apply --dry-run    shows how the target differs
  fissile spec apply --wait       makes it match

The uid in fission-deployment-config.yaml marks the live objects as this folder's. Keep it as it is, and give
a copy of this folder that is another application a new one.
"""


@commands.add(
    "init",
    "Start a spec folder.",
    Flag("name", "The application's name. Otherwise that of the folder above"),
    Flag("deployid/id", "Its uid. Otherwise a new one"),
    _SPECDIR,
    example="fissile spec init\nfissile fn create --spec --name hi --env python --code hi.py --url /hi",
)
def init(call: Invocation) -> None:
    path: Path = call["specdir"]
    if (path / folders.CONFIG_FILE).exists() or (path.is_dir() and folders.read(path).configs):
        raise UserError(f"{path} is a spec folder already.", "Use it, or choose another --specdir.")
    name = call["name"] or manifests.kubify(path.resolve().parent.name) or "application"
    config = {"apiVersion": "fission.io/v1", "kind": folders.CONFIG, "name": name}
    path.mkdir(parents=True, exist_ok=True)
    text = output.as_yaml(config | {"uid": call["deployid"] or str(uuid.uuid4())})
    (path / folders.CONFIG_FILE).write_text(text, encoding="utf-8")
    with suppress(FileExistsError), (path / "README").open("x") as readme:
        readme.write(_README)
    output.say(f"Made the spec folder {path}")


@commands.add("validate", "Check a spec folder, also against the target if there is one.", *_FOLDER, _CONFLICTS)
def validate(call: Invocation) -> None:
    try:
        api, namespace = call.api, call.namespace
    except NoTarget:
        output.warn("There is no target, so nothing is checked against live objects.")
        api, namespace = None, call.chosen_namespace or "default"
    folder = _checked(call, namespace)
    plan.pack_all(folder)
    if api:
        plan.check_against(folder, api, _live(call, folder), allow_conflicts=call["allowconflicts"])
    _report(folder)
    output.say(f"{folder.path} is valid: {len(folder.resources)} resources")


@commands.add(
    "apply",
    "Make the target match a spec folder. Nothing is written unless all of it is valid.",
    *_FOLDER,
    _CONFLICTS,
    Flag("delete", "Also delete what this folder made and no longer has", values.switch),
    Flag("dry-run", "Print what would change, as a diff, and write nothing", values.switch),
    Flag("wait", "Wait for builds, loads and routes, and fail if one fails", values.switch),
    flags.WAIT_TIMEOUT,
    Flag("watch", "Apply again on every save, until Ctrl-C", values.switch),
    Flag("commitlabel", "Label each object with the git commit of its file", values.switch),
    Flag(
        "validation", "`false` lets references lead outside the folder", values.choice("true", "false"), default="true"
    ),
    Flag("force-namespace/force", "Put everything in the namespace, whatever the files say", values.switch),
    example="fissile spec apply --dry-run\nfissile spec apply --wait --delete",
)
def apply_(call: Invocation) -> None:
    if call["dry-run"] or not call["watch"]:
        _apply(call)
        return
    last = folders.read(call["specdir"], call["specignore"])

    def watched() -> list[Path]:
        files = folders.files_in(call["specdir"], call["specignore"])
        for upload in last.uploads:
            with suppress(UserError):  # its files count once they are there
                files += last.select(upload).members.values()
        return files

    for _ in watching.saves(watched):
        try:
            last = folders.read(call["specdir"], call["specignore"])
            _apply(call)
        except (UserError, FileNotFoundError) as error:
            output.error(str(error))
        output.say("Watching for changes")


@commands.add(
    "destroy",
    "Delete what a spec folder lists, triggers first. What another folder or nobody owns stays.",
    *_FOLDER,
    Flag("force", "Delete all that this folder ever made, listed or not", values.switch),
)
def destroy(call: Invocation) -> None:
    folder = _named_only(call)
    live = _live(call, folder)
    if call.chosen_namespace and _was_forced_into(call.chosen_namespace, folder, live):
        for document in folder.resources:
            document.raw["metadata"]["namespace"] = call.chosen_namespace
    listed, owned = folder.keys, _owned(folder, live)
    for kind, namespace, name in sorted(listed & (live.keys() - owned)):
        output.warn(f"{kind} {namespace}/{name} stays, as it is not from this folder.")
    to_delete = plan.deletions(folder, live, _within_reach(call, folder, owned) if call["force"] else owned & listed)
    folder.warnings += folder.unapplied
    _report(folder)
    execute.run(call.api, to_delete)
    if not to_delete:
        output.say("There is nothing to delete")


@commands.add(
    "list",
    "List the live objects that a spec folder owns.",
    *_FOLDER,
    Flag("deployid/id", "The uid to look for, instead of a folder's"),
    flags.ALL_NAMESPACES,
    flags.OUTPUT,
)
def list_(call: Invocation) -> None:
    uid, namespace = call["deployid"] or _named_only(call).uid, call.listed_namespace
    found = [raw for kind in SPEC_KINDS for raw in _listed(call, kind, namespace, uid) if plan.owner_of(raw) == uid]
    if call["output"] in ("json", "yaml"):
        output.document(found, call["output"])
    else:
        output.table(("KIND", "NAME", "READY", "NAMESPACE"), map(_row, found))


def _row(raw: Json) -> tuple[str, ...]:
    kind, namespace, name = key_of(raw)
    return kind, name, "" if data.is_data(raw) else readiness(view(apply.kind_of(raw), raw)), namespace


def _listed(call: Invocation, kind: Kind[Any], namespace: str | None, uid: str) -> list[Json]:
    if kind not in data.KINDS:
        return call.api.list(kind, namespace)
    try:
        found = call.api.list(kind, namespace, data.owner_label(uid))
    except Forbidden:
        output.warn(f"You may not list {kind.name}s, so none is shown.")
        return []
    return list(map(data.hidden, found)) if kind is SECRET else found


def _apply(call: Invocation) -> None:
    api = call.api
    folder = _checked(call, call.namespace)
    if call["delete"] and not folder.resources:
        raise UserError(
            f"{folder.path} has no resources, so --delete would delete all.", "Use `spec destroy --force` for that."
        )
    if call["delete"] and folder.unread:
        raise UserError(
            f"{folder.unread[0]} was skipped, so --delete could delete what it means.", "Correct or remove it."
        )
    if call["commitlabel"]:
        labels = {file: _commit_label(file) for file in {document.file for document in folder.resources}}
        for document in folder.resources:
            document.raw["metadata"].setdefault("labels", {})["commit"] = labels[document.file]
    packed, live = plan.pack_all(folder), _live(call, folder)
    deleting_in = _namespaces(call, folder) if call["delete"] else set()
    plan.check_against(folder, api, live, allow_conflicts=call["allowconflicts"], deleting_in=deleting_in)
    _report(folder)
    changes = plan.changes(folder, api, live, packed, take_over=call["allowconflicts"])
    _report(folder)
    execute.dry_run(api, folder, changes)
    if call["delete"]:
        unlisted = _within_reach(call, folder, _owned(folder, live) - folder.keys)
        changes += plan.deletions(folder, live, unlisted, (document.raw for document in folder.resources))
        _report(folder)
    builtins = sorted(plan.builtins_needed(folder) - {key[1:] for key in live if key[0] == "Environment"})
    if not changes and not builtins:
        output.say("Everything is up to date")
    if call["dry-run"]:
        for text in [*(f"create Environment {'/'.join(one)} (built in)" for one in builtins), *map(plan.diff, changes)]:
            print(output.printable(text))
        return
    for namespace, name in builtins:
        if apply.ensure_environment(api, namespace, name):
            output.say(f"Environment {namespace}/{name} created")
    execute.run(api, changes)
    if call["wait"]:
        execute.wait_until_live(api, folder, call["wait-timeout"])


def _checked(call: Invocation, namespace: str) -> Folder:
    folder = folders.read(call["specdir"], call["specignore"])
    closed = call.get("validation") != "false"
    checks.place_and_check(folder, namespace, force=bool(call.get("force-namespace")), closed=closed)
    _report(folder)
    _ = folder.uid
    return folder


def _named_only(call: Invocation) -> Folder:
    """Enough to tell which objects are the folder's, even if their specs are wrong or their code is gone."""
    folder = folders.read(call["specdir"], call["specignore"])
    folder.raise_errors()
    for document in folder.resources:
        document.raw["metadata"]["namespace"] = document.raw["metadata"]["namespace"] or call.namespace
    return folder


def _live(call: Invocation, folder: Folder) -> plan.Live:
    return plan.read_live(call.api, folder, _namespaces(call, folder))


def _owned(folder: Folder, live: plan.Live) -> set[Key]:
    return {key for key, raw in live.items() if plan.owner_of(raw) == folder.uid}


def _namespaces(call: Invocation, folder: Folder) -> set[str]:
    """The only ones in which anything is deleted, as a folder may also have been applied to others."""
    used = {namespace for _, namespace, _ in folder.keys}
    return used | {call.namespace} if call.chosen_namespace or not used else used


def _within_reach(call: Invocation, folder: Folder, to_delete: set[Key]) -> set[Key]:
    reached = _namespaces(call, folder)
    for namespace in sorted({key[1] for key in to_delete} - reached):
        folder.notes.append(f"What this folder made in namespace {namespace!r} stays. Name it with -n to delete there.")
    return {key for key in to_delete if key[1] in reached}


def _was_forced_into(namespace: str, folder: Folder, live: plan.Live) -> bool:
    """Whether `apply --force-namespace` has put there what the files have in other namespaces."""
    return bool(({(kind, namespace, name) for kind, _, name in folder.keys} - folder.keys) & _owned(folder, live))


def _report(folder: Folder) -> None:
    while folder.notes:
        output.say(folder.notes.pop(0))
    while folder.warnings:
        output.warn(folder.warnings.pop(0))
    folder.raise_errors()


def _commit_label(file: Path) -> str:
    """The git state of the file that an object came from."""

    def git(*words: str) -> "subprocess.CompletedProcess[str]":
        try:
            command = ["git", "--literal-pathspecs", *words]
            return subprocess.run(command, cwd=file.parent, capture_output=True, text=True, errors="replace")
        except FileNotFoundError:
            raise UserError("--commitlabel needs git.", "Install it, or leave the flag out.") from None

    status = git("status", "--porcelain", "--ignored", "--", file.name)
    if status.returncode:
        raise UserError(f"{file} is not in a git repository.", "Leave --commitlabel out.")
    staged, unstaged = status.stdout[:1] or " ", status.stdout[1:2] or " "
    if staged in "?!":
        return "untracked"
    if staged == "A":
        return "staged"
    head = git("rev-parse", "HEAD").stdout[:7]
    return f"{head}-unstaged" if unstaged != " " else f"{head}-staged" if staged != " " else head
