"""What a watch's function has been told, so that a fresh list yields just what it has missed. No I/O."""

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
    # By uid: the name, and the version that the function was told of, which is empty if that has yet to succeed.
    told: dict[str, tuple[str, str]] = {}
    # The watch can resume here. Empty if the function has not been told of everything before it.
    position: str = ""

    @classmethod
    def unpack(cls, checkpoint: str, kind: str, selector: Mapping[str, str]) -> Self:
        """An empty one if the checkpoint is missing, damaged or of another kind."""
        try:
            text = zlib.decompressobj().decompress(base64.b64decode(checkpoint), _MAX_UNPACKED_BYTES)
            if (ledger := msgspec.json.decode(text, type=cls)).kind == kind:
                return ledger
        except (ValueError, zlib.error, msgspec.DecodeError):
            pass
        return cls(kind, dict(selector))

    def pack(self) -> str:
        return base64.b64encode(zlib.compress(msgspec.json.encode(self))).decode()

    def reselect(self, selector: Mapping[str, str], items: Iterable[Json]) -> None:
        """What a new selector leaves out was not deleted, so the function hears nothing of it."""
        if selector != self.selector:
            present = {raw["metadata"]["uid"] for raw in items}
            self.told = {uid: entry for uid, entry in self.told.items() if uid in present}
            self.selector = dict(selector)

    def missed(self, items: list[Json], namespace: str, api_version: str) -> list[Event]:
        """Deletions come first, as an object may have taken the name of one that went."""
        present = {raw["metadata"]["uid"] for raw in items}
        shell = {"apiVersion": api_version, "kind": self.kind}
        events = [
            Event("DELETED", shell | {"metadata": {"name": name, "namespace": namespace, "uid": uid}})
            for uid, (name, _) in self.told.items()
            if uid not in present
        ]
        for raw in items:
            _, version = self.told.get(raw["metadata"]["uid"], ("", ""))
            if version != raw["metadata"]["resourceVersion"]:
                events.append(Event("MODIFIED" if version else "ADDED", raw))
        return events

    def expect(self, event: Event) -> None:
        """From now on the object's deletion cannot go unnoticed."""
        metadata = event.object["metadata"]
        self.told.setdefault(metadata["uid"], (metadata["name"], ""))

    def record(self, event: Event) -> None:
        metadata = event.object["metadata"]
        if event.type == "DELETED":
            self.told.pop(metadata["uid"], None)
        else:
            self.told[metadata["uid"]] = metadata["name"], metadata["resourceVersion"]


def merged(earlier: Event, later: Event) -> Event:
    """The one event that stands for two about an object."""
    return Event("ADDED", later.object) if (earlier.type, later.type) == ("ADDED", "MODIFIED") else later
