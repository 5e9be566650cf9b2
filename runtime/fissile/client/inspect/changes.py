"""What differs between two Revisions, in a few words. It names variables, and never shows their values. No I/O."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import structs

from fissile.model.releases import code_digest
from fissile.model.resources.revision import RevisionSpec

_WORDS = {"secrets": "Secret", "configmaps": "ConfigMap", "env": "variable"}


def between(old: RevisionSpec | None, new: RevisionSpec) -> list[str]:
    if old is None:
        return []
    found = ["code" if new.environment else "image"] * (code_digest(old) != code_digest(new))
    found += _of_function(old, new)
    if old.environment and new.environment and old.environment != new.environment:
        images = old.environment.runtime.image, new.environment.runtime.image
        found.append(
            "runtime image {} -> {}".format(*images) if images[0] != images[1] else "the Environment's settings"
        )
    return found + ["service account"] * (old.service_account != new.service_account)


def _of_function(old: RevisionSpec, new: RevisionSpec) -> Iterator[str]:
    for field in structs.fields(new.function):
        before, after = (getattr(one.function, field.name) for one in (old, new))
        if before == after:
            continue
        if field.name in _WORDS:
            yield from _of_named(_WORDS[field.name], before, after)
        elif field.name == "package":
            yield _moved("entry point", before.function_name, after.function_name)
        elif field.name == "environment":
            yield _moved("Environment", before.name, after.name)
        elif field.name == "invoke_strategy":
            yield from _of_struct(before.execution_strategy, after.execution_strategy)
        elif field.name != "podspec" or _without_images(before) != _without_images(after):
            yield field.encode_name if field.name == "command" else _moved(field.encode_name, before, after)


def _of_named(word: str, before: Iterable[Any], after: Iterable[Any]) -> Iterator[str]:
    old, new = ({one.name: one for one in each} for each in (before, after))
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield f"{word} {name}{' added' if name not in old else ' removed' if name not in new else ''}"
    if old == new:
        yield f"the order of {word}s"


def _of_struct(before: Any, after: Any) -> Iterator[str]:
    for field in structs.fields(after):
        if (old := getattr(before, field.name)) != (new := getattr(after, field.name)):
            yield _moved(field.encode_name, old, new)


def _moved(name: str, before: object, after: object) -> str:
    if not all(isinstance(one, str | int | None) for one in (before, after)):
        return name
    return "{} {} -> {}".format(
        name, *("unset" if one in ("", None, 0) and one is not False else one for one in (before, after))
    )


def _without_images(podspec: Any) -> object:
    return podspec | {"containers": [one | {"image": ""} for one in podspec.get("containers", [])]}
