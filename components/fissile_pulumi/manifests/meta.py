"""The metadata that every manifest has."""

from collections.abc import Mapping
from typing import Any

from fissile.model.schema.fields import Json

PART_OF = {"app.kubernetes.io/part-of": "fissile"}
SKIP_AWAIT = {"pulumi.com/skipAwait": "true"}


def manifest(
    api_version: str,
    kind: str,
    namespace: str | None,
    name: str,
    *,
    labels: Mapping[str, Any] | None = None,
    annotations: Mapping[str, Any] | None = None,
    **body: Any,
) -> Json:
    metadata = present(name=name, namespace=namespace, labels={**(labels or {}), **PART_OF}, annotations=annotations)
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def present(**fields: Any) -> Json:
    """Without what is unset or empty: the API server drops those, and a refresh would then show a change."""
    return {key: value for key, value in fields.items() if value is not None and value != {} and value != []}
