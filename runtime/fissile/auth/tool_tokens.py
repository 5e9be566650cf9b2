"""The login's tokens for MCP tools, which have Fission's claim `allowed_namespaces`. No I/O."""

import json
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from fissile.model.resources.tool import MAX_TOKEN_SECONDS, NAMESPACES_CLAIM, TOOLS_AUDIENCE
from fissile.model.schema.fields import DNS_LABEL

DEFAULT_SECONDS = 86400
MAX_NAMESPACES = 32

_Namespace = Annotated[str, Meta(pattern=rf"^([*]|{DNS_LABEL})\Z", max_length=63)]


class _Wanted(msgspec.Struct):
    allowed_namespaces: _Namespace | Annotated[list[_Namespace], Meta(min_length=1, max_length=MAX_NAMESPACES)]
    subject: Annotated[str, Meta(max_length=100)] = ""
    expires_in: Annotated[int, Meta(ge=1, le=MAX_TOKEN_SECONDS)] = DEFAULT_SECONDS


def claims_for(login: bytes, username: bytes, now: int) -> dict[str, Any]:
    """Those that a login's JSON object asks for besides the usual ones. Raises ValueError, whose text may be shown."""
    asked = {key.lower(): value for key, value in json.loads(login).items()}
    if NAMESPACES_CLAIM not in asked:
        return {}
    wanted = msgspec.convert(asked, _Wanted)
    return {
        "sub": wanted.subject or username.decode(errors="replace"),
        "aud": TOOLS_AUDIENCE,
        "exp": now + wanted.expires_in,
        NAMESPACES_CLAIM: "*" if "*" in wanted.allowed_namespaces else wanted.allowed_namespaces,
    }
