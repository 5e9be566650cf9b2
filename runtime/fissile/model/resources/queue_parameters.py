"""Validation of a queue trigger's `spec.metadata`, which everyone who may view the trigger can read.

No message here quotes a value, as it may be a password.
"""

import re
from collections.abc import Iterator, Mapping

from fissile.model.schema.rules import Violation

FROM_ENV = "FromEnv"
TLS_SWITCHES = ("tls", "enableTLS")
ON, OFF = ("true", "enable"), ("false", "disable")

_CREDENTIAL = re.compile(r"(password|passwd|passphrase|token|credentials|secret|secret(access)?key|apikey)\Z|^key\Z")
_SERVERS = ("host", "address", "natsserver", "natsservermonitoringendpoint", "bootstrapservers")


def folded(name: str) -> str:
    """`queueURL`, `queueUrl` and `QUEUE_URL` are one parameter."""
    return name.lower().replace("_", "").replace("-", "")


def is_credential(name: str, value: str) -> bool:
    """A password, a token or a private key, or an address that holds one."""
    if not value or name.endswith(FROM_ENV):
        return False
    if _CREDENTIAL.search(folded(name)) or "PRIVATE KEY-----" in value:
        return True
    if "@" not in value or not ("://" in value or folded(name) in _SERVERS):
        return False
    userinfo = value.rpartition("@")[0].split("://", 1)[-1]
    # To NATS, a name with no password is a token.
    return ":" in userinfo or folded(name) == "natsserver"


def exposed_credentials(metadata: Mapping[str, str]) -> Iterator[Violation]:
    for name, value in metadata.items():
        if is_credential(name, value):
            advice = (
                "holds a credential, which anyone who may view the trigger can read: remove it here, and put it under "
                "the same key in the Secret that spec.secret names (--secret, or secrets= in Pulumi)"
            )
            yield Violation(f"spec.metadata.{name}", advice)


def bad_switches(parameters: Mapping[str, str]) -> Iterator[Violation]:
    """To read an unknown value as "off" would send the password in plain text."""
    for name, value in parameters.items():
        for switch in TLS_SWITCHES:
            if folded(name) == folded(switch) and value.lower() not in ("", *ON, *OFF):
                yield Violation(switch, "has an unknown value: give true, enable, false or disable")


def metadata_violations(metadata: Mapping[str, str], secret: str) -> Iterator[Violation]:
    yield from exposed_credentials(metadata)
    yield from (Violation(f"spec.metadata.{name}", message) for name, message in bad_switches(metadata))
    for name in metadata:
        # Fission's Redis connector takes the value of passwordFromEnv for the password itself.
        if name.endswith(FROM_ENV) and not secret:
            yield Violation(f"spec.metadata.{name}", "must name a key of the Secret in spec.secret, which is not set")
