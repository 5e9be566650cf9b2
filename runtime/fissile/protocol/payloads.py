"""The storage service's API for payloads: the large requests and responses of async calls."""

import re
import secrets

PATH = "/v1/payloads"
NAME = re.compile(r"([0-9a-f]{32})\.[0-9a-f]{8}")  # its invocation's id comes first


def new_name(invocation_id: str) -> str:
    """Two attempts that overlap must not write to one name."""
    return f"{invocation_id}.{secrets.token_hex(4)}"
