"""A route's path template: text, `{name}` for one segment or a part of one, and `{name:regex}` for any span."""

import re
from dataclasses import dataclass
from typing import Any

from fissile.base.errors import UserError

MAX_LENGTH = 2048
MAX_VARIABLES = 32
# RE2's time is linear in the path's length times this.
MAX_INSTRUCTIONS = 5000

REST_GROUP = "fissile_rest"  # of a compiled template: what follows a prefix

_NAME = re.compile(r"[-.\w]+", re.ASCII)


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    regex: str = ""


Segment = tuple[str | Variable, ...]  # what stands between two slashes that are outside braces


@dataclass(frozen=True, slots=True)
class PathTemplate:
    """A parsed route path."""

    segments: tuple[Segment, ...]

    @property
    def variables(self) -> list[Variable]:
        return [part for segment in self.segments for part in segment if isinstance(part, Variable)]

    @property
    def shape(self) -> str:
        """The same for two templates that differ only in their variables' names."""
        return "".join(
            "/" + "".join(part if isinstance(part, str) else f"{{{part.regex}}}" for part in segment)
            for segment in self.segments
        )

    @property
    def needs_regex(self) -> bool:
        return any(len(segment) > 1 for segment in self.segments) or any(one.regex for one in self.variables)

    def compile(self, *, is_prefix: bool) -> Any:
        """An RE2 pattern over bytes, in which group `fissile<n>` is the nth variable."""
        import re2

        pattern, count = "", 0
        for segment in self.segments:
            pattern += "/"
            for part in segment:
                if isinstance(part, str):
                    pattern += re2.escape(part)
                else:
                    pattern += f"(?P<fissile{count}>{part.regex or '[^/]+'})"
                    count += 1
        rest = "" if not is_prefix else r"(?:/\C*)?" if self.segments[-1] else r"\C*"
        compiled = compile_regex(f"{pattern}(?P<{REST_GROUP}>{rest})", "the path")
        if sum(name.startswith(b"fissile") for name in compiled.groupindex) != count + 1:
            raise UserError("a regex in the path reaches beyond its braces.", "Close each \\Q, and name no group.")
        return compiled


def parse_template(text: str) -> PathTemplate:
    """Raises UserError unless some request could match it."""
    if len(text) > MAX_LENGTH:
        raise UserError(f"the path has {len(text)} characters.", f"The most is {MAX_LENGTH}.")
    if not text.startswith("/"):
        raise UserError(f"the path {text!r} must start with /.")
    if text.encode(errors="ignore").decode() != text:
        raise UserError(f"the path {text!a} is not UTF-8 text.", "Write it again.")
    template = PathTemplate(_segments(text))
    *inner, last = template.segments
    if () in inner or any(segment in ((".",), ("..",)) for segment in (*inner, last)):
        raise UserError(f"no request reaches {text!r}, as paths are cleaned first.", "Remove the //, /./ or /../.")
    variables = template.variables
    if len(variables) > MAX_VARIABLES:
        raise UserError(f"the path has {len(variables)} variables.", f"The most is {MAX_VARIABLES}.")
    if len({variable.name.lower().replace("_", "-") for variable in variables}) < len(variables):
        raise UserError(f"two variables in {text!r} would share one header.", "Rename one.")
    for variable in variables:
        named = compile_regex(variable.regex, f"the regex of {{{variable.name}}}").groupindex if variable.regex else ()
        if any(name.startswith(b"fissile") for name in named):
            raise UserError(f"the regex of {{{variable.name}}} names a group as the router does.", "Remove that name.")
    if template.needs_regex:
        template.compile(is_prefix=True)  # the larger of the two
    return template


def compile_regex(pattern: str, what: str, *, posix: bool = False) -> Any:
    import re2  # most templates have no regex, and the CLI starts faster without it

    options = re2.Options()
    options.log_errors, options.posix_syntax, options.max_mem = False, posix, 1 << 19
    try:
        compiled = re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise UserError(f"{what} is not valid {'POSIX' if posix else 'RE2'} syntax: {reason}.") from None
    if compiled.programsize > MAX_INSTRUCTIONS:
        raise UserError(f"{what} needs more than {MAX_INSTRUCTIONS} RE2 instructions.", "Use smaller repeat counts.")
    return compiled


def _segments(text: str) -> tuple[Segment, ...]:
    segments: list[list[str | Variable]] = []
    depth = start = 0
    for index, character in enumerate(text + "/"):
        if depth == 0 and character in "/{":
            if start < index:
                segments[-1].append(text[start:index])
            if character == "/":
                segments.append([])
            start = index + 1
        depth += (character == "{") - (character == "}")
        if depth < 0:
            break
        if depth == 0 and character == "}":
            segments[-1].append(_variable(text[start:index]))
            start = index + 1
    if depth:
        raise UserError(f"the braces in {text!r} do not pair up.", "Write a variable as {name} or {name:regex}.")
    return tuple(map(tuple, segments[:-1]))


def _variable(text: str) -> Variable:
    name, colon, regex = text.partition(":")
    if not _NAME.fullmatch(name):
        raise UserError(f"{{{text}}} needs a name of letters, digits, '-', '_' or '.', as it becomes a header.")
    if colon and not regex:
        raise UserError(f"{{{text}}} has no regex after its colon.", f"Add one, or write {{{name}}}.")
    return Variable(name, regex)
