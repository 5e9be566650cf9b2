"""Each kind's rules."""

from collections.abc import Iterator, Mapping
from typing import Any

from fissile.model import kinds
from fissile.model.resources import (
    core,
    environment,
    function,
    httptrigger,
    package,
    queuetrigger,
    timetrigger,
    watchtrigger,
)
from fissile.model.resources.revision import Revision
from fissile.model.schema.rules import AdmissionRule, Immutable, Rule, Violation


def _revision_content(revision: Revision) -> Iterator[Violation]:
    """A Revision that is written by hand gets no more than a Function and an Environment would."""
    spec = revision.spec
    parts = [("function", function.reach_violations(function.Function(metadata=revision.metadata, spec=spec.function)))]
    if spec.environment:
        parts.append(("environment", environment.pod_violations(spec.environment)))
    for field, violations in parts:
        for path, message in violations:
            yield Violation(f"spec.{field}{path.removeprefix('spec')}", message)


RULES: Mapping[kinds.Kind[Any], tuple[Rule, ...]] = {
    kinds.ENVIRONMENT: environment.RULES,
    kinds.PACKAGE: package.RULES,
    kinds.FUNCTION: function.RULES,
    kinds.HTTP_TRIGGER: httptrigger.RULES,
    kinds.TIME_TRIGGER: timetrigger.RULES,
    kinds.QUEUE_TRIGGER: queuetrigger.RULES,
    kinds.WATCH_TRIGGER: watchtrigger.RULES,
    kinds.REVISION: (
        Immutable("spec", "a Revision never changes: edit its Function, which makes a new one"),
        AdmissionRule(_revision_content),
    ),
    kinds.SECRET: core.SECRET_RULES,
}
