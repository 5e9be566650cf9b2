"""Whether a bucket is open to the public, by its settings and by asking it with no credentials.

Neither is enough. SeaweedFS shows a private ACL for a bucket that anyone can read, and a request with no
credentials misses what is open to every AWS account.
"""

import json
import secrets
from collections.abc import Callable, Iterator
from typing import Any

from botocore.exceptions import ClientError

from fissile.model.schema.fields import Json

_EVERYONE = ("/global/AllUsers", "/global/AuthenticatedUsers")


def openings(client: Any, anonymous: Any, name: str, folder: str) -> Iterator[str]:
    """A setting that the server lacks, or that these credentials may not read, tells nothing."""

    def ask(operation: Callable[..., Json], **more: object) -> tuple[Json, str]:
        try:
            return operation(Bucket=name, **more), ""
        except ClientError as error:
            # Any other failure of the server must not pass for privacy.
            if (status := error.response["ResponseMetadata"]["HTTPStatusCode"]) >= 500 and status != 501:
                raise
            return {}, error.response["Error"]["Code"]

    found, failure = ask(client.get_public_access_block)
    block = found.get("PublicAccessBlockConfiguration", {})
    if not block.get("IgnorePublicAcls"):
        grants = ask(client.get_bucket_acl)[0].get("Grants", [])
        if any(grant["Grantee"].get("URI", "").endswith(_EVERYONE) for grant in grants):
            yield "its ACL has a grant to everyone"
    if not block.get("RestrictPublicBuckets"):
        said = ask(client.get_bucket_policy_status)[0].get("PolicyStatus", {}).get("IsPublic")
        if said or allows_everyone(ask(client.get_bucket_policy)[0].get("Policy") or "{}"):
            yield "its policy allows everyone"

    if block.get("IgnorePublicAcls") and block.get("RestrictPublicBuckets"):
        return
    for entry in ask(client.list_objects_v2, Prefix=folder, MaxKeys=1)[0].get("Contents", []):
        if ask(anonymous.head_object, Key=entry["Key"])[0]:
            yield f"{entry['Key']} can be read with no credentials"
    if failure not in ("", "NoSuchPublicAccessBlockConfiguration"):
        if ask(anonymous.list_objects_v2, Prefix=folder, MaxKeys=1)[0]:
            yield "it can be listed with no credentials"
        # Only a caller who may read is told that a key is missing.
        elif ask(anonymous.get_object, Key=f"{folder}{secrets.token_hex(16)}")[1] == "NoSuchKey":
            yield "it can be read with no credentials"


def allows_everyone(policy: str) -> bool:
    """With no condition. Only the server can tell what a condition leaves open."""
    for statement in _as_list(json.loads(policy).get("Statement", [])):
        principal = statement.get("Principal", [])
        whom = _as_list(principal.get("AWS", []) if isinstance(principal, dict) else principal)
        everyone = "*" in whom or "NotPrincipal" in statement
        if everyone and statement.get("Effect") == "Allow" and not statement.get("Condition"):
            return True
    return False


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
