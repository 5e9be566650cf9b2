"""Makes or updates a Package from the archive flags, for `pkg` and `fn` alike."""

import secrets
from collections.abc import Sequence
from pathlib import Path

from fissile.base.errors import UserError
from fissile.cli.common import edits, writing
from fissile.cli.framework import flags, output
from fissile.cli.framework.command import Invocation
from fissile.client import manifests
from fissile.client.deploy import applied, apply, packages, projectfile, projects
from fissile.client.packaging import archives, packing
from fissile.model.builtins import language_of
from fissile.model.kinds import FUNCTION, PACKAGE
from fissile.model.schema.fields import Json


def given(call: Invocation) -> bool:
    return any(flag.name in call for flag in flags.ARCHIVES)


def inputs(call: Invocation) -> list[str]:
    return [*filter(None, [call["code"]]), *call["deployarchive"], *call["sourcearchive"]]


def made_up_name(path: str) -> str:
    return f"{manifests.kubify(path)[:58].rstrip('-') or 'code'}-{secrets.token_hex(2)}"


def new_package(call: Invocation, name: str, environment: str) -> list[Json]:
    """The Package comes last, after the upload rules that a spec needs for it."""
    if not inputs(call):
        raise UserError("There is no code.", "Give --code, --deploy or --src.")
    if not writing.offline(call):
        apply.check_environment(call.api, call.namespace, environment)
    namespace = writing.namespace(call)
    fields, uploads = _fields(call, environment)
    spec = {"environment": manifests.reference(namespace, environment), **fields}
    return [*uploads, PACKAGE.manifest(namespace, name, spec=spec)]


def ensure_environment(call: Invocation, name: str) -> None:
    if not writing.offline(call) and apply.ensure_environment(call.api, call.namespace, name):
        output.say(f"Environment {name!r} created")


def update_package(call: Invocation, name: str, for_function: str | None = None, build: bool | None = None) -> Json:
    """Gives the Package as it then is. Its other functions follow; `for_function` is left to the caller.

    `build` is whether to build `--code`, where that was declared.
    """
    api, namespace = call.api, call.namespace
    live = api.get(PACKAGE, namespace, name)
    environment = call["env"] or live["spec"]["environment"].get("name", "")
    if not given(call) and environment == live["spec"]["environment"].get("name"):
        return live
    users = apply.functions_using(api, namespace, PACKAGE, name)
    if len({*users, *filter(None, [for_function])}) > 1 and not call["force"]:
        raise UserError(
            f"Package {name!r} is used by {', '.join(users)}.", "Pass --force to change it for all of them."
        )
    if call["env"]:
        apply.check_environment(api, namespace, environment)
    records = filter(None, (applied.read(api.find(FUNCTION, namespace, user)) for user in users))
    fields, _ = _fields(call, environment, build, [name for record in records for name in record.env_files])
    if call["env"]:
        ensure_environment(call, environment)
        fields["environment"] = manifests.reference(namespace, environment)
    written = packages.update(api, namespace, name, fields)
    for function in users:
        if function != for_function:
            packages.follow(api, function, written)
    changed = packages.has_changed(live, written)
    output.say(f"Package {name!r} {'updated' if changed else 'is unchanged'}")
    return written


def _fields(
    call: Invocation, environment: str, build: bool | None = None, env_files: Sequence[str] = ()
) -> tuple[Json, list[Json]]:
    if call["code"] and call["deployarchive"]:
        raise UserError("--code and --deploy both name the code to run.", "Give one of them.")
    fields: Json = {}
    uploads: list[Json] = []
    edits.copy_flags(call, fields, {"buildcmd": "buildcmd"}, creating=False)
    for field, paths, checksum in (
        ("source", call["sourcearchive"], "srcchecksum"),
        ("deployment", [call["code"]] if call["code"] else call["deployarchive"], "deploychecksum"),
    ):
        is_code = field == "deployment" and bool(call["code"])
        side = field
        if is_code and not call["sourcearchive"] and (_needs_build(paths[0], environment) if build is None else build):
            side = "source"
        if any(map(archives.is_url, paths)):
            if len(paths) > 1:
                raise UserError("A URL must be the only input of its archive.", "Give it alone.")
            fields[side] = archives.remote(paths[0], call[checksum], insecure=call["insecure"])
        elif checksum in call:
            raise UserError(f"--{checksum} is for an archive that is given as a URL.", "Leave it out.")
        elif paths and writing.offline(call):
            _pack(paths, is_code)  # so that a wrong path is told now
            uploads.append(_upload_rule(paths, is_code))
            fields[side] = {"type": "url", "url": f"archive://{uploads[-1]['name']}"}
        elif paths:
            fields[side] = archives.store(call.api, call.namespace, _pack(paths, is_code, env_files))
    return fields, uploads


def _needs_build(code: str, environment: str) -> bool:
    """Go always does, and so does a folder that lists dependencies for a built-in environment."""
    if language_of(environment) and Path(code).is_dir():
        return projects.needs_build(Path(code), environment)
    return environment == "go" and code.endswith(".go")


def _pack(paths: list[str], is_code: bool, env_files: Sequence[str] = ()) -> packing.Packed:
    """A folder's own env file is left out, and so are `env_files`, which `deploy` has read in it."""
    if is_code and (folder := Path(paths[0])).is_dir():
        declared = projectfile.read(folder).config.env_file
        private = [folder / name for name in env_files] + ([Path(declared)] if declared else [])
        packed = packing.pack_project(folder, private)
    else:
        packed = packing.pack_globs(paths, lone_file_as_is=is_code)
    if packed.note:
        output.say(packed.note)
    return packed


def _upload_rule(paths: list[str], is_code: bool) -> Json:
    rule = {"kind": "ArchiveUploadSpec", "name": made_up_name(paths[0])}
    return {**rule, "project": paths[0]} if is_code and Path(paths[0]).is_dir() else {**rule, "include": paths}
