"""A compiled path template: its place in the route table, and its match against a path."""

import re
from typing import Any, NamedTuple

from fissile.model.path_templates import REST_GROUP, PathTemplate, Segment, Variable
from fissile.model.routes.overlaps import Paths

# Higher wins. A template's end ranks below whatever a longer one has in that place.
_TEXT, _PATTERNED, _VARIABLE, _SPANNING, _END = 4, 3, 2, 1, 0
_REST = REST_GROUP.encode()
_NOT_UTF8 = re.compile(r"[\udc80-\udcff]")


class Capture(NamedTuple):
    values: list[bytes]  # of the variables, in order
    end: int  # where in the path the template's own part ends


class Pattern:
    """The table indexes it by `steps`, its leading segments, and `landmark`, a later literal one. `capture` decides."""

    __slots__ = ("_plain", "_regex", "is_open", "is_prefix", "landmark", "paths", "specificity", "steps", "template")

    def __init__(self, template: PathTemplate, *, is_prefix: bool) -> None:
        self.template = template
        self.is_prefix = is_prefix
        self.paths = Paths(template, is_prefix)
        segments = template.segments
        ends_in_slash = is_prefix and not segments[-1]
        leading = segments[:-1] if ends_in_slash else segments
        spanning = next((index for index, segment in enumerate(leading) if _has_regex(segment)), len(leading))
        # The leading segments: their text, or None for one with variables. A regex may span slashes, so ends them.
        self.steps = tuple(_text(segment) for segment in leading[:spanning])
        self.is_open = is_prefix or spanning < len(segments)
        self.landmark = next(filter(None, map(_text, reversed(leading[spanning:]))), None)
        self.specificity = (*map(_rank, leading), _END, not is_prefix, ends_in_slash)
        self._plain = [(_text(segment), bool(segment)) for segment in segments]
        self._regex: Any = template.compile(is_prefix=is_prefix) if template.needs_regex else None

    def capture(self, path: bytes, segments: list[bytes]) -> Capture | None:
        """`segments` is `path` split at its slashes, without the empty first one."""
        if self._regex is not None:
            found = self._regex.fullmatch(path if path.isascii() else _as_text(path))
            if found is None:
                return None
            groups = self._regex.groupindex
            spans = (found.span(groups[b"fissile%d" % index]) for index in range(len(self.template.variables)))
            return Capture([path[start:end] for start, end in spans], found.start(groups[_REST]))
        if len(segments) != len(self._plain) and not (self.is_prefix and len(segments) > len(self._plain)):
            return None
        values: list[bytes] = []
        end = 0
        for (text, is_filled), segment in zip(self._plain, segments, strict=False):
            if self.is_prefix and not is_filled:
                return Capture(values, end + 1)
            if text is None and segment:
                values.append(segment)
            elif text != segment:
                return None
            end += len(segment) + 1
        return Capture(values, end)


def _as_text(path: bytes) -> bytes:
    """Of the same length. RE2 matches no byte that is not UTF-8, and a variable takes any."""
    return _NOT_UTF8.sub("\x1a", path.decode(errors="surrogateescape")).encode()


def _has_regex(segment: Segment) -> bool:
    return any(isinstance(part, Variable) and part.regex for part in segment)


def _text(segment: Segment) -> bytes | None:
    texts = [part for part in segment if isinstance(part, str)]
    return "".join(texts).encode() if len(texts) == len(segment) else None


def _rank(segment: Segment) -> int:
    if _text(segment) is not None:
        return _TEXT
    if any(isinstance(part, Variable) and part.regex in (".*", ".+") for part in segment):
        return _SPANNING
    return _PATTERNED if len(segment) > 1 or _has_regex(segment) else _VARIABLE
