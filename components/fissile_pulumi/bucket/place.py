"""Where a running storage service keeps its archives: a bucket's folder, or a claim."""

from dataclasses import dataclass

import msgspec

from fissile.model.schema.fields import Json
from fissile.settings.storage import ArchivePlace
from fissile_pulumi.bucket.spec import Spec


@dataclass(frozen=True)
class Place:
    claim: str = ""  # with its namespace
    bucket: str = ""
    folder: str = ""
    endpoint: str = ""

    @classmethod
    def of_bucket(cls, spec: Spec) -> "Place":
        return cls(bucket=spec.name, folder=spec.folder, endpoint=(spec.endpoint or "").rstrip("/"))

    def __str__(self) -> str:
        at = f" at {self.endpoint}" if self.endpoint else ""
        return f"the claim {self.claim}" if self.claim else f"s3://{self.bucket}/{self.folder}{at}"


def place_of(deployment: Json) -> Place | None:
    """None for a service that is not Fissile's."""
    pod = deployment["spec"]["template"]["spec"]
    variables = {entry["name"]: entry.get("value") for entry in pod["containers"][0].get("env", [])}
    if not (text := variables.get(ArchivePlace.variable)):
        return None
    if (place := msgspec.json.decode(text, type=ArchivePlace)).bucket:
        return Place.of_bucket(Spec(place.bucket, place.prefix, endpoint=place.endpoint))
    claims = (volume["persistentVolumeClaim"] for volume in pod["volumes"] if "persistentVolumeClaim" in volume)
    return next((Place(claim=f"{deployment['metadata']['namespace']}/{one['claimName']}") for one in claims), None)
