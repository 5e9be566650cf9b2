"""The commands and flags of later Fission releases that Fissile does not have. Each is refused with its cause."""

from fissile.base.errors import UserError
from fissile.cli.framework import values
from fissile.model import unsupported

_LOCAL_RUNS = "`fissile dev` runs a function on this machine, with no Docker, and deploys it again on every save"

_COMMANDS = {
    ("", "workflow"): unsupported.WORKFLOWS,
    ("", "wf"): unsupported.WORKFLOWS,
    ("", "topic"): unsupported.TOPICS,
    ("", "tenant"): unsupported.TENANTS,
    ("function", "run-local"): _LOCAL_RUNS,
    ("function", "runl"): _LOCAL_RUNS,
}
_FLAGS = {
    "--oci": unsupported.OCI_PACKAGES,
    "--async-on-success-topic": unsupported.TOPICS,
    "--async-on-failure-topic": unsupported.TOPICS,
    "--trace-id": "Fissile's log lines have no trace ID: use --request-id, which each span has as fissile.request_id",
    "--level": "Fissile keeps lines as they were printed, with no level: filter the output with grep",
}
_VALUES = {
    "loki": "Fissile does not read Loki: leave out --dbtype, as --request-id needs no database",
    "statestore": unsupported.TOPICS,
}


class choice(values.choice):  # named like the other parsers
    """For a flag to which a later Fission has added a value."""

    def __call__(self, text: str) -> str:
        if text.lower() in _VALUES:
            raise UserError(f"{_VALUES[text.lower()]}.")
        return super().__call__(text)


def no_topic(text: str) -> str:
    if text:
        raise UserError(f"{unsupported.TOPICS}.")
    return text


def cause(word: str, group: str) -> str:
    """Empty if the word is none of those. `group` is the module of the word before it, or empty for the first."""
    return _COMMANDS.get((group, word)) or _FLAGS.get(word, "")
