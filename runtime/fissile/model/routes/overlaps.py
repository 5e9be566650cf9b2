"""Overlap detection: whether some path matches two path templates.

It never misses an overlap. It may see one too many, as a regex stands for any run of the characters that it names.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from fissile.base.errors import UserError
from fissile.model.fn import INVOKE_PREFIX, TRIGGER_PREFIX
from fissile.model.path_templates import PathTemplate, Variable, compile_regex, parse_template
from fissile.model.resources.httptrigger import HTTPTriggerSpec

MAX_STEPS = 20_000  # of one comparison, past which the two count as overlapping

# A set of bytes is a mask.
_ANY, _SLASH = (1 << 256) - 1, 1 << ord("/")
_NOT_ASCII = _ANY >> 128 << 128
_COUNT = "(?:0|[1-9][0-9]{0,2})"
_PIECE = re.compile(
    rf"\(\?:|[()|*+?^$]|\\[AbBz]|\{{{_COUNT}(?:,{_COUNT}?)?\}}"
    r"|(\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]])*\]|\\(?:[pPx]\{[^}]*\}|x..|[pP].|[0-7]{1,3}|.)|.)",
    re.DOTALL,
)
_CHANGES_MEANING = re.compile(r"\(\?(?!:)|\\[QC]")
_MAY_LEAVE_ASCII = re.compile(r"[^\x00-\x7f]|\\[pPx0-7]|\^")


class _Step(NamedTuple):
    takes: int
    repeats: bool = False  # any number of times, or none


@dataclass(frozen=True)
class Paths:
    """The set of paths that one route matches."""

    template: PathTemplate
    is_prefix: bool

    @cached_property
    def start(self) -> str:
        """The leading segments that have no variable, between slashes. Of two that overlap, one starts the other."""
        fixed = takewhile(lambda one: one and all(isinstance(part, str) for part in one), self.template.segments)
        return "/" + "".join(f"{segment[0]}/" for segment in fixed)

    @property
    def is_catch_all(self) -> bool:
        """Whether it leaves the first segment open, or the second where all namespaces' Fn calls go."""
        if self.start not in (TRIGGER_PREFIX, INVOKE_PREFIX):
            return self.start == "/"
        rest = [part for segment in self.template.segments[1:] for part in segment]
        # An app's own root is `/t/APP`, with or without a slash.
        is_an_app = len(rest) == 2 and isinstance(rest[0], str) and getattr(rest[1], "regex", "") == "/?"
        return not is_an_app and (self.is_prefix or bool(rest))

    def overlaps(self, other: "Paths") -> bool:
        for ours, theirs in zip(self._texts, other._texts, strict=False):
            if ours != theirs and ours and theirs:
                return False
        for one, another in ((self, other), (other, self)):
            if not (one.is_prefix or one.template.variables) and another.template.needs_regex:
                return another._regex.fullmatch(one.template.shape.encode()) is not None
        return any(_intersect(ours, theirs) for ours in self._patterns for theirs in other._patterns)

    @cached_property
    def _texts(self) -> list[str]:
        """Each segment's text up to the first regex, empty for one with a variable. These decide most comparisons."""
        plain = takewhile(lambda one: not any(getattr(part, "regex", "") for part in one), self.template.segments)
        return [one[0] if len(one) == 1 and isinstance(one[0], str) else "" for one in plain]

    @cached_property
    def _regex(self) -> Any:
        return self.template.compile(is_prefix=self.is_prefix)

    @cached_property
    def _patterns(self) -> list[list[_Step]]:
        steps = [step for segment in self.template.segments for part in ("/", *segment) for step in _steps(part)]
        if not self.is_prefix:
            return [steps]
        rest = _Step(_ANY, repeats=True)
        return [steps, [*steps, _Step(_SLASH), rest]] if self.template.segments[-1] else [[*steps, rest]]


def paths_of(spec: HTTPTriggerSpec) -> Paths | None:
    """None if its template is not valid."""
    try:
        return Paths(parse_template(spec.path), bool(spec.prefix))
    except UserError:
        return None


_BYTES = [_Step(1 << byte) for byte in range(256)]


def _steps(part: str | Variable) -> Iterator[_Step]:
    if isinstance(part, str):
        yield from (_BYTES[byte] for byte in part.encode())
        return
    takes, may_be_empty = _alphabet(part.regex) if part.regex else (_ANY ^ _SLASH, False)
    if not may_be_empty:
        yield _Step(takes)
    yield _Step(takes, repeats=True)


@lru_cache(256)
def _alphabet(regex: str) -> tuple[int, bool]:
    """The bytes that a match may hold, and whether it may be empty. RE2 itself reads each class and escape."""
    if _CHANGES_MEANING.search(regex):
        return _ANY, True
    try:
        any_piece = compile_regex("|".join(filter(None, _PIECE.findall(regex))), "a regex")
    except UserError:
        return _ANY, True
    takes = sum(1 << byte for byte in range(128) if any_piece.fullmatch(bytes([byte])))
    # The router reads a byte that is not UTF-8 as \x1a, which a dot takes.
    if takes >> 0x1A & 1 or _MAY_LEAVE_ASCII.search(regex):
        takes |= _NOT_ASCII
    # What a word boundary allows depends on what is around it.
    return takes, bool(re.search(r"\\[bB]", regex) or compile_regex(regex, "a regex").fullmatch(b""))


def _intersect(ours: list[_Step], theirs: list[_Step]) -> bool:
    """Walks both at once, over every pair of places that some text leads to."""
    end, seen, todo = (len(ours), len(theirs)), {(0, 0)}, [(0, 0)]
    while todo and len(seen) < MAX_STEPS:
        here, there = todo.pop()
        if (here, there) == end:
            return True
        one = ours[here] if here < end[0] else _Step(0)
        other = theirs[there] if there < end[1] else _Step(0)
        moves = {(here + one.repeats, there), (here, there + other.repeats)}
        if one.takes & other.takes:
            moves.add((here + (not one.repeats), there + (not other.repeats)))
        todo += moves - seen
        seen |= moves
    return bool(todo)
