"""`make render`: writes the manifests that a stack's program declares. No Secret is among them."""

import argparse
import runpy
import sys
from collections.abc import Collection
from contextlib import chdir
from pathlib import Path
from typing import Any

import yaml

from fissile.base.errors import UserError, os_errors
from fissile.model.schema.fields import Json
from fissile_pulumi.manifests.secrets import encoded
from fissile_pulumi.mock_run import Declared, mock_run
from fissile_pulumi.settings.parse import folded
from fissile_pulumi.settings.stack import WITHHELD, read_config, read_yaml, stack_file

HEADER = "# Written by `make render`, which replaces it.\n"
SECRETS_FILE = "secrets.txt"
# `kubectl apply -f` goes by file name. What is not listed comes between the two.
_FIRST = ("CustomResourceDefinition", "Namespace")
_LAST = ("Deployment", "DaemonSet", "APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


def declared_by(root: Path, stack: str, path: Path | None = None, secrets: Json | None = None) -> list[Declared]:
    """`path` is a file to read in place of the stack's own. `secrets` are settings that replace those in it."""
    project, path = read_yaml(root / "Pulumi.yaml"), path or stack_file(root, stack)
    if not path.exists():
        known = sorted(found.name.split(".")[1] for found in path.parent.glob("Pulumi.*.yaml"))
        raise UserError(f"There is no file {path}. The stacks there are: {', '.join(known) or 'none'}.")
    config, encrypted = read_config(path, project["name"])
    for key, value in (secrets or {}).items():
        full_key = f"{project['name']}:{key}"
        config = {name: given for name, given in config.items() if folded(name) != folded(full_key)} | {full_key: value}
        encrypted.append(full_key)
    program = str(root.absolute() / project.get("main", ".") / "__main__.py")
    with chdir(root):  # where the images' lock file is looked for
        return mock_run(
            lambda: runpy.run_path(program), config, encrypted=encrypted, project=project["name"], stack=stack
        )


def files(declared: Collection[Declared]) -> dict[str, str]:
    """Contents by file name."""
    written, secrets = {}, []
    for copies in (entry.inputs for entry in declared if entry.type.endswith(":PullSecrets")):
        secrets += [f"{copies['target']}/{name}: a copy of {copies['source']}/{name}\n" for name in copies["names"]]
    for manifest in (entry.inputs for entry in declared if entry.is_kubernetes):
        kind, metadata = manifest["kind"], manifest["metadata"]
        place = [*filter(None, [metadata.get("namespace")]), metadata["name"]]
        if kind == "Secret" and (keys := sorted({**manifest.get("data", {}), **manifest.get("stringData", {})})):
            secrets.append(f"{'/'.join(place)}: {', '.join(keys)}\n")
            continue
        rank = 0 if kind in _FIRST else 2 if kind in _LAST else 1
        name = "_".join([str(rank), kind.lower(), *place]).replace(":", "-")
        written[f"{name}.yaml"] = HEADER + yaml.safe_dump(_for_kubectl(manifest), width=120)
    intro = (
        "# These Secrets are not rendered. `python -m fissile_pulumi.render_keys` prints the master secret and those\n"
        "# named fissile-key-*. Make the others yourself, with these keys. See docs/operate/pulumi/gitops.md.\n"
    )
    return written | {SECRETS_FILE: "".join([HEADER, intro, *sorted(secrets)])}


def write(contents: dict[str, str], out: Path) -> None:
    """Removes what an earlier render left there, and touches no other file."""
    with os_errors(f"Cannot write to {out}", "Choose another OUT."):
        out.mkdir(parents=True, exist_ok=True)
        earlier = {path.name for path in out.iterdir() if path.is_file() and _is_rendered(path)}
        for name in contents.keys() - earlier:
            if (out / name).exists():
                raise UserError(f"{out / name} exists and was not rendered.", "Move it, or choose another OUT.")
        for name, content in contents.items():
            (out / name).write_text(content, encoding="utf-8")
        for name in earlier - contents.keys():
            (out / name).unlink()


def stack_parser(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m fissile_pulumi.{module}", description=description)
    parser.add_argument("stack")
    parser.add_argument("--project", type=Path, default=Path(), help="the folder of Pulumi.yaml")
    parser.add_argument("--config-file", type=Path, help="read this in place of the stack's file")
    return parser


def main(arguments: list[str] | None = None) -> int:
    parser = stack_parser("render", __doc__)
    parser.add_argument("out", type=Path, help="a folder")
    given = parser.parse_args(arguments)
    try:
        contents = files(declared_by(given.project, given.stack, given.config_file))
        write(contents, given.out)
    except UserError as error:
        print(error, file=sys.stderr)
        return 1
    print(
        f"Wrote {len(contents) - 1} manifests to {given.out}. The Secrets that they need are listed in {SECRETS_FILE}."
    )
    return 0


def _for_kubectl(value: Any) -> Any:
    """Without what only Pulumi reads, or what only its state could fill in, such as a `caBundle`."""
    if isinstance(value, list):
        return [_for_kubectl(item) for item in value]
    if not isinstance(value, dict):
        return value
    unknown = encoded(WITHHELD)
    kept: Json = {
        key: _for_kubectl(item) for key, item in value.items() if not key.startswith("pulumi.com/") and item != unknown
    }
    return {key: item for key, item in kept.items() if (key, item) != ("annotations", {})}


def _is_rendered(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(200).rstrip() == HEADER.encode().rstrip()


if __name__ == "__main__":
    sys.exit(main())
