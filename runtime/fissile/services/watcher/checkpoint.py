"""A watch's checkpoint: the object versions that were delivered, so that a relist yields only what is new. No I/O."""

import base64
import zlib
from collections.abc import Iterable, Mapping
from typing import Self

import msgspec

from fissile.model.schema.fields import Json
from fissile.store.base import Event

MAX_OBJECTS = 5000  # the checkpoint must fit in the trigger's status
_MAX_UNPACKED_BYTES = 8 * 1024 * 1024


class Checkpoint(msgspec.Struct):
    kind: str
    selector: dict[str, str]
    # By uid: the name, and the delivered version, which is empty until a delivery has ended.
    objects: dict[str, tuple[str, str]] = msgspec.field(name="told", default_factory=dict)
    # The resourceVersion at which the watch can resume. Empty while an earlier event is pending.
    position: str = ""

    @classmethod
    def unpack(cls, checkpoint: str, kind: str, selector: Mapping[str, str]) -> Self:
        """An empty one if the checkpoint is missing, damaged or of another kind."""
        try:
            text = zlib.decompressobj().decompress(base64.b64decode(checkpoint), _MAX_UNPACKED_BYTES)
            if (stored := msgspec.json.decode(text, type=cls)).kind == kind:
                return stored
        except (ValueError, zlib.error, msgspec.DecodeError):
            pass
        return cls(kind, dict(selector))

    def pack(self) -> str:
        return base64.b64encode(zlib.compress(msgspec.json.encode(self))).decode()

    def reselect(self, selector: Mapping[str, str], items: Iterable[Json]) -> None:
        """What a new selector leaves out was not deleted, so it yields no event."""
        if selector != self.selector:
            present = {raw["metadata"]["uid"] for raw in items}
            self.objects = {uid: entry for uid, entry in self.objects.items() if uid in present}
            self.selector = dict(selector)

    def missed(self, items: list[Json], namespace: str, api_version: str) -> list[Event]:
        """Deletions come first, as an object may have taken the name of a deleted one."""
        present = {raw["metadata"]["uid"] for raw in items}
        shell = {"apiVersion": api_version, "kind": self.kind}
        events = [
            Event("DELETED", shell | {"metadata": {"name": name, "namespace": namespace, "uid": uid}})
            for uid, (name, _) in self.objects.items()
            if uid not in present
        ]
        for raw in items:
            _, version = self.objects.get(raw["metadata"]["uid"], ("", ""))
            if version != raw["metadata"]["resourceVersion"]:
                events.append(Event("MODIFIED" if version else "ADDED", raw))
        return events

    def expect(self, event: Event) -> None:
        """Tracks the object before its first delivery, so that its deletion cannot go unnoticed."""
        metadata = event.object["metadata"]
        self.objects.setdefault(metadata["uid"], (metadata["name"], ""))

    def record(self, event: Event) -> None:
        metadata = event.object["metadata"]
        if event.type == "DELETED":
            self.objects.pop(metadata["uid"], None)
        else:
            self.objects[metadata["uid"]] = metadata["name"], metadata["resourceVersion"]


def merged(earlier: Event, later: Event) -> Event:
    """The one event that stands for two about an object."""
    return Event("ADDED", later.object) if (earlier.type, later.type) == ("ADDED", "MODIFIED") else later
