"""The secrets of a build, which must stay out of its log and its result."""

import base64
from collections.abc import Iterable, Mapping

from fissile.base import redaction

# Shorter texts turn up by chance in a large archive.
SHORTEST_CREDENTIAL = 8


def credentials(variables: Mapping[str, str]) -> dict[str, str]:
    """Passwords and tokens, each with the name of its variable. An archive may hold none."""
    found = ((text, name) for name, value in variables.items() for text in redaction.credentials(name, value))
    return {text: name for text, name in found if len(text) >= SHORTEST_CREDENTIAL}


def redactor(
    variables: Mapping[str, str], ca_certificates: str = "", private: Iterable[tuple[str, str]] = ()
) -> redaction.Redactor:
    """What a log may not show. The values in `private` are in base64."""
    values = [(name, value.encode()) for name, value in (*variables.items(), ("ca.crt", ca_certificates))]
    return redaction.Redactor([*values, *((key, base64.b64decode(value)) for key, value in private)])
