"""Prometheus' text format."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, dropwhile, islice, takewhile

Source = Callable[[], str | Iterator[str]]


def labels(values: Mapping[str, str]) -> str:
    """`a="b",c="d"`, escaped. Work it out once per series, not per call."""
    return ",".join(f'{name}="{_escaped(value)}"' for name, value in values.items())


def family(name: str, type_: str, help_: str, samples: Iterable[tuple[str, str, float]]) -> str:
    """Each sample is a suffix for the name (such as `_bucket`), its labels, and its value."""
    return "".join(family_lines(name, type_, help_, samples))


def family_lines(name: str, type_: str, help_: str, samples: Iterable[tuple[str, str, float]]) -> Iterator[str]:
    """For a family that may be too large to make at once."""
    yield f"# HELP {name} {help_}\n# TYPE {name} {type_}\n"
    for suffix, series, value in samples:
        yield f"{name}{suffix}{{{series}}} {value}\n"


def pieces(sources: Iterable[Source], only: str = "") -> Iterator[str]:
    """The text of all the sources, made as it is read. `only` names a family from `family_lines`."""
    every = chain.from_iterable([text] if isinstance(text, str) else text for text in (each() for each in sources))
    if not only:
        return every
    rest = dropwhile(lambda piece: not piece.startswith(f"# HELP {only} "), every)
    return chain(islice(rest, 1), takewhile(lambda piece: not piece.startswith("# HELP "), rest))


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
