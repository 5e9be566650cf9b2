"""The features of later Fission releases that Fissile does not have, each with what to use instead."""

WORKFLOWS = "Fissile has no workflows: chain functions with the SDK's `call` and `spawn`, or with --async-on-success"
TOPICS = "Fissile has no built-in topics: use an async call, or a queue trigger with a broker such as Redis or Kafka"
OCI_PACKAGES = "Fissile has no OCI packages: upload the code, or run the image with `fissile fn run-container`"
TENANTS = "Fissile has no FissionTenant: list the namespace under the stack's `tenants`, or declare a `Tenant`"

KINDS = {"Workflow": WORKFLOWS, "WorkflowRun": WORKFLOWS, "FissionTenant": TENANTS}
PLURALS = tuple(f"{kind.lower()}s" for kind in KINDS)


def of_kind(name: str) -> str:
    """For a kind's name or its plural, in any case. Empty for any other."""
    return next((cause for kind, cause in KINDS.items() if name.lower() in (kind.lower(), f"{kind.lower()}s")), "")
