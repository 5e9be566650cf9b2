"""Prints a master secret of your own, and each Secret that a stack derives from it, for `kubectl apply -f -`."""

import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path

import yaml

from fissile.base.errors import UserError, os_errors
from fissile.base.text import read_text
from fissile.model import names
from fissile.model.schema.fields import Json
from fissile_pulumi.manifests.secrets import encoded
from fissile_pulumi.mock_run import Declared
from fissile_pulumi.render import declared_by, stack_parser

LEAST_CHARACTERS, MOST_CHARACTERS = 32, 4096


def key_secrets(declared: Iterable[Declared], master: str) -> list[Json]:
    secrets = [entry.inputs for entry in declared if entry.type == "kubernetes:core/v1:Secret"]
    masters = [each for each in secrets if each["metadata"]["name"] == names.MASTER_SECRET]
    if [each["data"]["secret"] for each in masters] != [encoded(master)]:
        raise UserError("This program does not take its master secret from the setting internalAuth.", "Pass that on.")
    return masters + [each for each in secrets if each["metadata"]["name"].startswith(names.AGENT_KEY_PREFIX)]


def read_master(path: Path) -> str:
    with os_errors(f"Cannot read {path}", "Make it with `openssl rand -hex 32`."):
        text = read_text(path).strip()
    if not (LEAST_CHARACTERS <= len(text) <= MOST_CHARACTERS and text.isprintable()):
        raise UserError(
            f"{path} must hold the master secret alone: one line of {LEAST_CHARACTERS} to {MOST_CHARACTERS} "
            "characters.",
            "Make it with `openssl rand -hex 32`.",
        )
    return text


def main(arguments: list[str] | None = None) -> int:
    parser = stack_parser("render_keys", __doc__)
    parser.add_argument("master", type=Path, help="a file that holds the master secret")
    parser.add_argument("--also-accept", type=Path, metavar="FILE", help="another master secret, during a rotation")
    given = parser.parse_args(arguments)
    try:
        auth = {"secret": read_master(given.master)}
        if given.also_accept:
            auth["oldSecret"] = read_master(given.also_accept)
        with redirect_stdout(sys.stderr):  # what the program prints is not for kubectl
            declared = declared_by(given.project, given.stack, given.config_file, {"internalAuth": auth})
        secrets = key_secrets(declared, auth["secret"])
    except UserError as error:
        print(error, file=sys.stderr)
        return 1
    yaml.safe_dump_all(secrets, sys.stdout)
    return 0


if __name__ == "__main__":
    sys.exit(main())
