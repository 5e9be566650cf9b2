"""What declares an object, and so may undo an edit that is made by hand. No I/O."""

from typing import Literal

from fissile.client import manifests
from fissile.model.schema.fields import Json

Owner = Literal["", "pulumi", "spec"]


def owner_of(raw: Json) -> Owner:
    """`deploy` is none: it keeps a value that was set by hand, until its key in the project file is edited."""
    metadata = raw["metadata"]
    if manifests.SPEC_UID in (metadata.get("annotations") or {}):
        return "spec"
    # The provider's field manager is `pulumi-kubernetes-` and a suffix. Without server-side apply it sets the label.
    managers = (one.get("manager", "") for one in metadata.get("managedFields") or ())
    is_labelled = (metadata.get("labels") or {}).get("app.kubernetes.io/managed-by") == "pulumi"
    return "pulumi" if is_labelled or any(one.startswith("pulumi-kubernetes") for one in managers) else ""
