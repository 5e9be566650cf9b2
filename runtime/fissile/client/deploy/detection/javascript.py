"""What a project's JavaScript and TypeScript files export, and whether they listen. It matches text, with no parser."""

import enum
import posixpath
import re
from collections.abc import Iterator
from functools import cache, cached_property

from fissile.client.deploy.detection.sources import MAX_FOLLOWED_FILES, Sources, joined

TYPED = (".ts", ".mts", ".cts")
PLAIN = (".js", ".mjs", ".cjs")
SUFFIXES = PLAIN + TYPED
FRAMEWORKS = ("express", "fastify", "hono", "koa", "@hono/zod-openapi", "connect", "polka", "restify", "@nestjs/core")

_OUTPUT_FOLDERS = ("dist", "build", "lib", "out")
_LAMBDA_WRAPPERS = re.compile(r"serverless-http|.*serverless-express|.*aws-lambda|@middy/core")
_REACH = 2000  # characters of an expression that are looked at

# Each ends at the end of its line or of the file, if not before, so that no text is read twice.
_LITERAL = re.compile(
    r"""\\.|//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|`(?:[^`\\]|\\.)*+`?""", re.DOTALL
)
_NAME = r"[A-Za-z_$][\w$]{0,99}+"
_TYPE = r"(?: ?:[^=;]{1,200}+)?"
_IMPORTED = re.compile(r'\b(?:from|import|(?:require|import) ?\() ?"([^"]+)"')
_IMPORT = re.compile(r'\bimport\b ?([^";]{1,500}?) ?from ?"([^"]+)"')
_REQUIRE = re.compile(rf'(?<![\w$])({_NAME}|\{{[^{{}}]{{1,500}}+\}}) ?= ?require ?\( ?"([^"]+)" ?\)(?! ?\()')
_DEFINITIONS = (
    re.compile(rf"\b(?:const|let|var) ({_NAME}){_TYPE} ?= ?"),
    re.compile(rf"\b(?=function ({_NAME}) ?[(<])"),
    re.compile(rf"(?<![\w$.])({_NAME}) ?=(?![=>]) ?"),
)
_FUNCTION = re.compile(
    rf"(?:async\b ?)?(?:function\b[^(]{{0,99}}\((?P<a>[^)]*)|\((?P<b>[^)]*)\){_TYPE} ?=>|(?P<c>{_NAME}) ?=>)"
)
_LISTENS = re.compile(r"\.listen ?\(|(?<![\w$.])serve ?\(|\bserver\.start ?\(")
_RUN_ALONE = re.compile(r"require\.main|module\.parent|import\.meta\.main|process\.argv\[1]")
_FISSION_RESULT = re.compile(r'(?<![\w$.])"?status"? ?(?:: ?[\w$(]|[,}])')
_LAMBDA_RESULT = re.compile(r'(?<![\w$.])"?statusCode"? ?[:,}]')


class Kind(enum.Enum):
    APP = enum.auto()
    LAMBDA = enum.auto()
    HANDLER = enum.auto()  # clearly in Fission's style
    UNKNOWN = enum.auto()  # what may be a handler
    OTHER = enum.auto()


class Script:
    """One file. Each part is worked out once, as a bundle may have thousands of exports."""

    def __init__(self, source: str) -> None:
        # On one line, with no comments, and with only those strings that may be a module's name or a key.
        self.text = " ".join(_LITERAL.sub(_simplified, source).split())

    def at(self, place: int) -> str:
        return self.text[place : place + _REACH]

    @cached_property
    def modules(self) -> list[str]:
        return list(dict.fromkeys(_IMPORTED.findall(self.text)))

    @cached_property
    def imports(self) -> dict[str, tuple[str, str]]:
        """The module that each name comes from, and its name there."""
        return dict(_imports(self.text))

    @cached_property
    def definitions(self) -> dict[str, int]:
        """Where each name's first value starts. A declaration outranks an assignment."""
        places: dict[str, int] = {}
        for pattern in _DEFINITIONS:
            for match in pattern.finditer(self.text):
                places.setdefault(match[1], match.end())
        return places

    @cached_property
    def calls_back(self) -> bool:
        """Whether a `res` is Fission's callback, which takes a status."""
        return bool(re.search(r"(?<![\w$.])res(ponse)? ?\( ?\d", self.text))

    @cached_property
    def results(self) -> tuple[bool, bool]:
        """Whether it has results like those of Fission's handlers, and like those of Lambda's."""
        return bool(_FISSION_RESULT.search(self.text)), bool(_LAMBDA_RESULT.search(self.text))


class Scripts:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._script = cache(lambda file: Script(sources.code(file) or ""))
        self._exports: dict[str, dict[str, Kind]] = {}
        self._reachable: dict[str, list[str]] = {}
        self._depth = 0

    def text(self, file: str) -> str:
        return self._script(file).text

    def resolve(self, path: str) -> str | None:
        """The file that Node, or TypeScript, takes this path for."""
        stem = posixpath.splitext(path)[0] if path.endswith(PLAIN) else path
        names = [path, *(stem + one for one in SUFFIXES), *(joined(path, f"index{one}") for one in SUFFIXES)]
        return next((name for name in names if name in self.sources), None)

    def source_of(self, path: str) -> str | None:
        """As `resolve`, but for a build's output it is the file that the output is made from."""
        first, _, rest = path.partition("/")
        made_from = (joined("src", rest), rest) if first in _OUTPUT_FOLDERS else ()
        found = [*filter(None, map(self.resolve, made_from))]
        typed = next((file for file in found if file.endswith(TYPED) and first != "lib"), None)
        return typed or self.resolve(path) or next(iter(found), None)

    def exports(self, file: str) -> dict[str, Kind]:
        """By name. That of `module.exports` itself is `default`."""
        if file not in self._exports:
            found = self._exports[file] = {}
            if self.sources.code(file) is None:
                found["default"] = Kind.UNKNOWN
            for name, expression in self._exported(file):
                found[name] = self._kind(file, expression, is_default=name == "default")
        return self._exports[file]

    def reachable(self, file: str) -> list[str]:
        """The file, and the nearest of the project's own that it imports."""
        if file not in self._reachable:
            files = self._reachable[file] = [file]
            for one in files:  # It grows.
                found = dict.fromkeys(self._local(one, name) for name in self._script(one).modules)
                files += [other for other in found if other and other not in files][: MAX_FOLLOWED_FILES - len(files)]
        return self._reachable[file]

    def mentions(self, file: str, pattern: str | re.Pattern[str]) -> bool:
        return any(re.search(pattern, self.text(one)) for one in self.reachable(file))

    def listens(self, file: str) -> bool:
        return self.mentions(file, _LISTENS)

    def listens_on_import(self, file: str) -> bool:
        return self.listens(file) and not _RUN_ALONE.search(self.text(file))

    def _exported(self, file: str) -> Iterator[tuple[str, str]]:
        text = self.text(file)

        def after(match: re.Match[str]) -> str:
            return self._script(file).at(match.end())

        assigned = re.finditer(r"\bmodule\.exports ?=(?!=) ?(?:exports ?= ?)?|\bexport (?:default\b|=) ?", text)
        for match in list(assigned)[-1:]:  # The last one holds.
            expression = after(match)
            members = dict(_members(expression)) if expression.startswith("{") else None
            if members is None or "fetch" in members:
                yield "default", expression
            else:
                yield from members.items()
        for match in re.finditer(rf'\bexports(?:\.|\[")({_NAME})(?:"])? ?=(?!=) ?', text):
            yield match[1], after(match)
        for match in re.finditer(rf"\bexport (?:const|let|var) ({_NAME}){_TYPE} ?= ?", text):
            yield match[1], after(match)
        for match in re.finditer(rf"\bexport (?=(?:async )?function\b[ *]*({_NAME}))", text):
            yield match[1], after(match)
        for match in re.finditer(r'\bexport ?\{([^{}]*+)\}(?: ?from ?("[^"]+"))?', text):
            for words in filter(None, map(str.split, match[1].split(","))):
                yield words[-1], f"require({match[2]}).{words[0]}" if match[2] else words[0]

    def _kind(self, file: str, expression: str, *, is_default: bool) -> Kind:
        if self._depth >= MAX_FOLLOWED_FILES:
            return Kind.UNKNOWN
        self._depth += 1
        try:
            return self._kind_of(file, re.sub(r"^(await |new |module\.exports ?= ?)+", "", expression), is_default)
        finally:
            self._depth -= 1

    def _kind_of(self, file: str, expression: str, is_default: bool) -> Kind:
        if match := _FUNCTION.match(expression):
            return _of_function(match["a"] or match["b"] or match["c"] or "", self._script(file), is_default)
        if expression.startswith("{"):
            return Kind.APP if "fetch" in dict(_members(expression)) else Kind.OTHER
        if not (match := re.match(rf'(?:require ?\( ?"([^"]+)" ?\)|({_NAME}))((?:\.{_NAME})*+) ?([(<]?)', expression)):
            return Kind.UNKNOWN if expression.startswith("(") else Kind.OTHER
        name, member, is_call = match[2] or "", match[3].lstrip("."), bool(match[4])
        module, imported = (match[1], "default") if match[1] else self._script(file).imports.get(name, ("", ""))
        if name in ("class", "void", "true", "false", "null"):
            return Kind.OTHER
        if is_call:
            return self._made_by(file, module, name, member)
        if other := self._local(file, module):
            return self.exports(other).get(member or imported, Kind.UNKNOWN)
        if not module and (place := self._script(file).definitions.get(name)) is not None:
            kind = self._kind(file, self._script(file).at(place), is_default=is_default)
            return kind if not member or kind is Kind.APP else Kind.UNKNOWN
        return Kind.UNKNOWN

    def _made_by(self, file: str, module: str, name: str, member: str) -> Kind:
        if "Router" in (name, member):
            return Kind.OTHER
        if _LAMBDA_WRAPPERS.fullmatch(module) or name == "awslambda":
            return Kind.LAMBDA
        is_server = "createServer" in (name, member) or module == "hono/vercel"
        if is_server or (module in FRAMEWORKS and member in ("", "default", "create", "fastify")):
            return Kind.APP
        if not module and member and self._kind(file, name, is_default=False) is Kind.APP:  # as in `app.callback()`
            return Kind.APP
        is_factory = re.fullmatch(r"(?i)(create|build|make|get)?(app|application|server)|build", name)
        modules = (one for other in self.reachable(file) for one in self._script(other).modules)
        return Kind.APP if is_factory and any(one in FRAMEWORKS for one in modules) else Kind.UNKNOWN

    def _local(self, file: str, module: str) -> str | None:
        return self.resolve(joined(posixpath.dirname(file), module)) if module.startswith(".") else None


def _of_function(parameters: str, script: Script, is_default: bool) -> Kind:
    """Fission's handlers take a context and return a `status`. Lambda's take an event and return a `statusCode`."""
    flat = re.sub(r"\{[^{}]*\}", lambda m: "context" if re.search("request|response", m[0]) else "fields", parameters)
    names = [re.split(r"\W", one.strip().lstrip("_"))[0] for one in re.sub(r"<[^<>]*>", "", flat).split(",")]
    first, second = [*names, ""][:2]
    as_fission, as_lambda = script.results
    if second == "next" or first in ("app", "fastify", "server"):  # middleware, or a plugin
        return Kind.OTHER
    if first in ("context", "ctx", "ws") or (len(names) == 2 and second in ("callback", "cb", "clients")):
        return Kind.HANDLER
    if second in ("res", "response"):
        return Kind.HANDLER if script.calls_back else Kind.APP
    if second in ("context", "ctx") or (as_lambda and not as_fission):
        return Kind.LAMBDA
    if first in ("event", "evt") and (as_lambda or not as_fission) and (as_lambda or not is_default):
        return Kind.LAMBDA
    return Kind.HANDLER if as_fission else Kind.UNKNOWN


def _imports(text: str) -> Iterator[tuple[str, tuple[str, str]]]:
    for names, module in (*_IMPORT.findall(text), *_REQUIRE.findall(text)):
        whole, _, members = names.partition("{")
        yield from ((name, (module, "default")) for name in re.findall(_NAME, whole))
        for words in filter(None, (re.findall(_NAME, member) for member in members.split(","))):
            yield words[-1], (module, words[0])


def _members(literal: str) -> Iterator[tuple[str, str]]:
    """The keys of the object that the text starts with, each with the text of its value."""
    depth = 0
    for mark in re.finditer(r"[{}()\[\],]", literal):
        depth += (mark[0] in "{([") - (mark[0] in "})]")
        if depth == 0:
            return
        if depth == 1 and mark[0] in "{,":
            rest = literal[mark.end() :].lstrip()
            if match := re.match(rf'(?:async )?"?({_NAME})"? ?([:(,}}]) ?', rest):
                value = rest[match.end() :]
                yield match[1], {":": value, "(": f"function ({value}"}.get(match[2], match[1])


def _simplified(match: re.Match[str]) -> str:
    literal = match[0]
    if literal[0] in "/\\":
        return " "
    if literal[0] == "`" and "PORT" in literal:
        return '"PORT"'
    return f'"{literal[1:-1]}"' if re.fullmatch(r"[\w@./:+-]{1,200}", literal[1:-1]) else '""'
