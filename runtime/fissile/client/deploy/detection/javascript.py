"""What a project's JavaScript and TypeScript files export, and whether they listen. It matches text, with no parser."""

import enum
import posixpath
import re
from collections.abc import Iterator

from fissile.client.deploy.detection.sources import MAX_FOLLOWED_FILES, Sources, joined

TYPED = (".ts", ".mts", ".cts")
PLAIN = (".js", ".mjs", ".cjs")
SUFFIXES = PLAIN + TYPED
FRAMEWORKS = ("express", "fastify", "hono", "koa", "@hono/zod-openapi", "connect", "polka", "restify", "@nestjs/core")

_OUTPUT_FOLDERS = ("dist", "build", "lib", "out")
_LAMBDA_WRAPPERS = re.compile(r"serverless-http|.*serverless-express|.*aws-lambda|@middy/core")
_REACH = 2000  # characters of an expression that are looked at
_MOST_EXPORTS = 200

# Each ends at the end of its line or of the file, if not before, so that no text is read twice.
_LITERAL = re.compile(
    r"""\\.|//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|`(?:[^`\\]|\\.)*+`?""", re.DOTALL
)
_NAME = r"[A-Za-z_$][\w$]{0,99}+"
_TYPE = r"(?: ?:[^=;]{1,200}+)?"
_IMPORTED = re.compile(r'\b(?:from|import|(?:require|import) ?\() ?"([^"]+)"')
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


class Scripts:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._texts: dict[str, str] = {}
        self._exports: dict[str, dict[str, Kind]] = {}
        self._depth = 0

    def text(self, file: str) -> str:
        """On one line, with no comments, and with only those strings that may be a module's name or a key."""
        if file not in self._texts:
            self._texts[file] = " ".join(_LITERAL.sub(_simplified, self.sources.code(file) or "").split())
        return self._texts[file]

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
            for count, (name, expression) in enumerate(self._exported(file)):
                if count == _MOST_EXPORTS:
                    break
                found[name] = self._kind(file, expression, is_default=name == "default")
        return self._exports[file]

    def reachable(self, file: str) -> list[str]:
        """The file, and the nearest of the project's own that it imports."""
        files = [file]
        for one in files:  # It grows.
            found = dict.fromkeys(self._local(one, name) for name in _IMPORTED.findall(self.text(one)))
            files += [other for other in found if other and other not in files][: MAX_FOLLOWED_FILES - len(files)]
        return files

    def mentions(self, file: str, pattern: str | re.Pattern[str]) -> bool:
        return any(re.search(pattern, self.text(one)) for one in self.reachable(file))

    def listens(self, file: str) -> bool:
        return self.mentions(file, _LISTENS)

    def listens_on_import(self, file: str) -> bool:
        return self.listens(file) and not _RUN_ALONE.search(self.text(file))

    def _exported(self, file: str) -> Iterator[tuple[str, str]]:
        text = self.text(file)

        def after(match: re.Match[str]) -> str:
            return text[match.end() : match.end() + _REACH]

        for match in re.finditer(r"\bmodule\.exports ?=(?!=) ?(?:exports ?= ?)?|\bexport (?:default\b|=) ?", text):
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
            return _of_function(match["a"] or match["b"] or match["c"] or "", self.text(file), is_default)
        if expression.startswith("{"):
            return Kind.APP if "fetch" in dict(_members(expression)) else Kind.OTHER
        if not (match := re.match(rf'(?:require ?\( ?"([^"]+)" ?\)|({_NAME}))((?:\.{_NAME})*+) ?([(<]?)', expression)):
            return Kind.UNKNOWN if expression.startswith("(") else Kind.OTHER
        name, member, is_call = match[2] or "", match[3].lstrip("."), bool(match[4])
        module, imported = (match[1], "default") if match[1] else self._import_of(file, name)
        if name in ("class", "void", "true", "false", "null"):
            return Kind.OTHER
        if is_call:
            return self._made_by(file, module, name, member)
        if other := self._local(file, module):
            return self.exports(other).get(member or imported, Kind.UNKNOWN)
        if not module and (defined := self._definition(file, name)):
            kind = self._kind(file, defined, is_default=is_default)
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
        uses_framework = "|".join(f'"{re.escape(one)}"' for one in FRAMEWORKS)
        return Kind.APP if is_factory and self.mentions(file, uses_framework) else Kind.UNKNOWN

    def _definition(self, file: str, name: str) -> str:
        text, word = self.text(file), re.escape(name)
        pattern = rf"\b(?:const|let|var) {word}(?![\w$]){_TYPE} ?= ?|(?=(?:async )?function {word} ?[(<])"
        match = re.search(pattern, text) or re.search(rf"(?<![\w$.]){word} ?=(?![=>]) ?", text)
        return text[match.end() : match.end() + _REACH] if match else ""

    def _import_of(self, file: str, name: str) -> tuple[str, str]:
        """The module that a name comes from, and its name there."""
        text, word = self.text(file), rf"(?<![\w$]){re.escape(name)}(?![\w$])"
        for pattern in (
            r'\bimport ?([^";]{1,500}?) ?from ?"([^"]+)"',
            rf'({_NAME}|\{{[^{{}}]{{1,500}}+\}}) ?= ?require ?\( ?"([^"]+)" ?\)(?! ?\()',
        ):
            for names, module in re.findall(pattern, text) if name else ():
                if match := re.search(rf"(?:({_NAME}) ?(?:\bas |: ?))?{word}", names):
                    return module, match[1] or name if "{" in names[: match.start()] else "default"
        return "", ""

    def _local(self, file: str, module: str) -> str | None:
        return self.resolve(joined(posixpath.dirname(file), module)) if module.startswith(".") else None


def _of_function(parameters: str, text: str, is_default: bool) -> Kind:
    """Fission's handlers take a context and return a `status`. Lambda's take an event and return a `statusCode`."""
    flat = re.sub(r"\{[^{}]*\}", lambda m: "context" if re.search("request|response", m[0]) else "fields", parameters)
    names = [re.split(r"\W", one.strip().lstrip("_"))[0] for one in re.sub(r"<[^<>]*>", "", flat).split(",")]
    first, second = [*names, ""][:2]
    as_fission, as_lambda = bool(_FISSION_RESULT.search(text)), bool(_LAMBDA_RESULT.search(text))
    if second == "next" or first in ("app", "fastify", "server"):  # middleware, or a plugin
        return Kind.OTHER
    if first in ("context", "ctx", "ws") or (len(names) == 2 and second in ("callback", "cb", "clients")):
        return Kind.HANDLER
    if second in ("res", "response"):
        return Kind.HANDLER if re.search(rf"(?<![\w$.]){second} ?\( ?\d", text) else Kind.APP
    if second in ("context", "ctx") or (as_lambda and not as_fission):
        return Kind.LAMBDA
    if first in ("event", "evt") and (as_lambda or not as_fission) and (as_lambda or not is_default):
        return Kind.LAMBDA
    return Kind.HANDLER if as_fission else Kind.UNKNOWN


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
