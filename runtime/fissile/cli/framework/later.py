"""The commands and flags of later Fission releases that Fissile does not have. Each is refused with its cause."""

from fissile.model import unsupported

_LOCAL_RUNS = "`fissile dev` runs a function on this machine, with no Docker, and deploys it again on every save"
LOKI = "Fissile does not read Loki: it has the lines in the workers, or in the InfluxDB of `logs.enabled`"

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


def cause(word: str, group: str) -> str:
    """Empty if the word is none of those. `group` is the module of the word before it, or empty for the first."""
    return _COMMANDS.get((group, word)) or _FLAGS.get(word, "")
