"""Prometheus' text format."""

from collections.abc import Iterable, Mapping


def labels(values: Mapping[str, str]) -> str:
    """`a="b",c="d"`, escaped. Work it out once per series, not per call."""
    return ",".join(f'{name}="{_escaped(value)}"' for name, value in values.items())


def family(name: str, type_: str, help_: str, samples: Iterable[tuple[str, str, float]]) -> str:
    """Each sample is a suffix for the name (such as `_bucket`), its labels, and its value."""
    lines = [f"{name}{suffix}{{{series}}} {value}\n" for suffix, series, value in samples]
    return f"# HELP {name} {help_}\n# TYPE {name} {type_}\n" + "".join(lines)


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
