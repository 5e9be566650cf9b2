"""What a program declares, with no engine."""

from pathlib import Path

from fissile_pulumi import Platform, PlatformArgs
from fissile_pulumi.mock_run import mock_run
from fissile_pulumi.render import declared_by
from fissile_pulumi.settings.parse import parse

ROOT = Path(__file__).parents[2]


class Declarations:
    def __init__(self, declared):
        self.declared = declared
        self._by_urn = {entry.urn: entry for entry in declared}
        assert len(self._by_urn) == len(declared), "two resources have one URN"

    def all(self, *kinds):
        return [entry.inputs for entry in self.declared if entry.is_kubernetes and entry.inputs["kind"] in kinds]

    def names(self, kind, namespace=None):
        found = (manifest["metadata"] for manifest in self.all(kind))
        return sorted(metadata["name"] for metadata in found if namespace in (None, metadata.get("namespace")))

    def one(self, kind, name, namespace=None):
        return self.entry(kind, name, namespace).inputs

    def entry(self, kind, name, namespace=None):
        def matches(entry):
            if not entry.is_kubernetes:
                return entry.type.endswith(f":{kind}") and entry.name == name
            metadata = entry.inputs["metadata"]
            return (entry.inputs["kind"], metadata.get("name")) == (kind, name) and namespace in (
                None,
                metadata.get("namespace"),
            )

        (found,) = filter(matches, self.declared)
        return found

    def pod(self, name, kind="Deployment"):
        return self.one(kind, name)["spec"]["template"]

    def before(self, entry):
        """All that is made before it, and deleted after it."""
        found, pending = {}, list(entry.after)
        while pending:
            if (urn := pending.pop()) in self._by_urn and urn not in found:
                found[urn] = self._by_urn[urn]
                pending += found[urn].after
        return list(found.values())

    def differing(self, other):
        """The kinds and names of the objects that the two do not have alike."""
        mine, theirs = ({e.urn: e.inputs for e in side.declared if e.is_kubernetes} for side in (self, other))
        changed = [(mine | theirs)[urn] for urn in mine | theirs if mine.get(urn) != theirs.get(urn)]
        return sorted((manifest["kind"], manifest["metadata"]["name"]) for manifest in changed)


def of_stack(name):
    return Declarations(declared_by(ROOT, name))


def of_program(program, **options):
    return Declarations(mock_run(program, **options))


def of_config(**config):
    return of_program(lambda: Platform("fissile", parse(PlatformArgs, config)))
