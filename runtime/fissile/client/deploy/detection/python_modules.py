"""What the global names of a project's Python modules are: apps, factories, handlers and so on."""

import ast
import enum
import posixpath
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from fissile.client.deploy.detection.sources import MAX_FOLLOWED_FILES, Sources, joined

APP_NAMES = ("app", "application")
FACTORY_NAMES = ("create_app", "make_app")

# These match the imported name of what is called.
_APP = re.compile(
    r"(.*\.)?(Flask|APIFlask|FlaskAPI|FlaskApp|Eve|FastAPI|Starlette|Quart|Litestar|Bottle|Sanic|FastHTML|fast_app"
    r"|get_[wa]sgi_application|make_wsgi_app|[WA]SGIApp(lication)?|ProtocolTypeRouter|DispatcherMiddleware|WsgiToAsgi)"
    r"|(falcon|blacksheep|connexion|responder|bottle)\.(.*\.)?(App|AsyncApp|API|Application|app|default_app)"
)
_LAMBDA = re.compile(r"(.*\.)?(Mangum|make_lambda_handler)")
_NO_APP = re.compile(
    r"(celery|typer|click|aiohttp|tornado|robyn|aws_lambda_powertools|aws_cdk|chalice|slack_bolt|modal|tkinter)\..*"
    r"|(.*\.)?(Blueprint|APIRouter|Celery|QApplication|Resolver)"
)
_SERVES = re.compile(
    r"(uvicorn|bottle|waitress|hypercorn|cherrypy)\.(.*\.)?(run|serve|quickstart)"
    r"|(.*\.)?(serve_forever|run_app|run_simple)|(app|application|server|socketio)\.(run|listen|start)"
)

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Kind(enum.IntEnum):
    """Where a name is bound twice, the later member counts."""

    UNKNOWN = enum.auto()
    OTHER = enum.auto()  # what no style can call
    SCRIPT = enum.auto()  # a function that the module runs as a program, or that starts a server
    HANDLER = enum.auto()
    FACTORY = enum.auto()
    APP = enum.auto()
    LAMBDA = enum.auto()


class Symbol(NamedTuple):
    kind: Kind
    origin: tuple[str, str] = ("", "")  # the file and the name where it is made


class Import(NamedTuple):
    level: int
    name: str  # with its module's, such as `flask.Flask`


class Module:
    def __init__(self, file: str, text: str | None) -> None:
        self.file, self.text = file, text or ""
        self.body, is_whole = _statements(text) if text is not None else ([], False)
        self.bindings: dict[str, list[ast.AST | Import]] = {}
        self.stars: list[Import] = []
        self.calls: list[ast.Call] = []  # those that are statements, and run on import
        self.guarded: list[ast.stmt] = []  # under `if __name__ == "__main__"`
        self._bind(self.body)
        declared = (name for node in _walk(self.body) if isinstance(node, ast.Global) for name in node.names)
        self.bindings = {name: [] for name in declared} | self.bindings
        # Whether it may have names that reading does not show.
        self.is_unclear = not is_whole or bool(self.stars) or "__getattr__" in self.bindings or "globals()" in self.text

    @property
    def is_server(self) -> bool:
        """Whether running it starts one."""
        return bool(self.guarded or self.calls) and self.starts_server(self.body)

    @cached_property
    def run_names(self) -> set[str]:
        """Those that it uses when it is run as a program."""
        return {name for node in self.guarded for name in names_in(node)}

    @cached_property
    def imports(self) -> list[Import]:
        return [one for bound in self.bindings.values() for one in bound if isinstance(one, Import)] + self.stars

    @cached_property
    def functions(self) -> list[str]:
        """The public ones that it defines."""
        return [name for name in self.bindings if self.function(name) and not name.startswith("_")]

    def function(self, name: str) -> Function | None:
        return next((one for one in reversed(self.bindings.get(name, [])) if isinstance(one, Function)), None)

    def imported_name(self, node: ast.AST) -> str:
        """`flask.Flask` for `Flask`, or for `fl.Flask` after `import flask as fl`."""
        first, dot, rest = dotted(node).partition(".")
        bound = next((one for one in self.bindings.get(first, []) if isinstance(one, Import)), None)
        return (bound.name if bound else first) + dot + rest

    def starts_server(self, nodes: Iterable[ast.AST]) -> bool:
        calls = [node.func for node in _walk(nodes) if isinstance(node, ast.Call)]
        return any(_SERVES.fullmatch(name) for call in calls for name in (self.imported_name(call), dotted(call)))

    def _bind(self, body: list[ast.stmt]) -> None:
        pending = body[::-1]
        while pending:
            match node := pending.pop():
                case ast.If(test=ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq() | ast.In()])):
                    self.guarded += node.body
                    pending += node.orelse[::-1]
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    self._add(node.name, node)
                case ast.Import():
                    for alias in node.names:
                        top = alias.name.partition(".")[0]
                        self._add(alias.asname or top, Import(0, alias.name if alias.asname else top))
                case ast.ImportFrom(names=[ast.alias(name="*")]):
                    self.stars.append(Import(node.level, node.module or ""))
                case ast.ImportFrom():
                    for alias in node.names:
                        self._add(alias.asname or alias.name, Import(node.level, _join(node.module or "", alias.name)))
                case ast.Assign():
                    for target in node.targets:
                        self._assign(target, node.value)
                case ast.AnnAssign(value=ast.expr() as value):
                    self._assign(node.target, value)
                case ast.Expr(value=ast.Call() as call):
                    self.calls.append(call)
                case _:
                    blocks = (one for one in ast.iter_child_nodes(node) if not isinstance(one, ast.expr))
                    inner = [
                        part
                        for one in blocks
                        for part in ([one] if isinstance(one, ast.stmt) else getattr(one, "body", []))
                    ]
                    pending += inner[::-1]

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self._add(target.id, value)
        elif isinstance(target, ast.Tuple):  # as in `app, route = fast_app()`
            for one in target.elts:
                if isinstance(one, ast.Name):
                    self._add(one.id, value if one.id in APP_NAMES else target)

    def _add(self, name: str, bound: ast.AST | Import) -> None:
        self.bindings.setdefault(name, []).append(bound)


class Modules:
    """Follows names from one module to another."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._modules: dict[str, Module] = {}
        self._symbols: dict[tuple[str, str], Symbol | None] = {}
        self._depth = 0

    def __getitem__(self, file: str) -> Module:
        if file not in self._modules:
            self._modules[file] = Module(file, self.sources.code(file))
        return self._modules[file]

    def file_of(self, module: str, roots: Iterable[str] = ("", "src")) -> str | None:
        stems = (joined(root, *module.split(".")) for root in roots)
        files = (file for stem in stems for file in (joined(stem, "__init__.py"), f"{stem}.py"))
        return next((file for file in files if file in self.sources), None)

    def imported_file(self, importer: str, imported: Import) -> str | None:
        above = folders_above(importer)
        roots = above[::-1][imported.level - 1 : imported.level] if imported.level else ["", "src", *above]
        return None if self.sources.is_lone else self.file_of(imported.name, roots)

    def symbol(self, file: str, name: str) -> Symbol | None:
        """None if the module is not seen to have that name."""
        if (key := (file, name)) in self._symbols:
            return self._symbols[key]
        self._symbols[key] = Symbol(Kind.UNKNOWN)  # for a cycle of imports
        if self._depth < MAX_FOLLOWED_FILES:
            self._depth += 1
            self._symbols[key] = self._resolve(self[file], name)
            self._depth -= 1
        return self._symbols[key]

    def kind(self, file: str, name: str) -> Kind | None:
        return symbol.kind if (symbol := self.symbol(file, name)) else None

    def _resolve(self, module: Module, name: str) -> Symbol | None:
        if name not in module.bindings:
            files = filter(None, (self.imported_file(module.file, star) for star in module.stars))
            return next(filter(None, (self.symbol(file, name) for file in files)), None)
        found = [self._of(module, name, bound) for bound in module.bindings[name]]
        best = max(found, key=lambda one: one.kind, default=Symbol(Kind.UNKNOWN))
        return best if best.origin[0] else best._replace(origin=(module.file, name))

    def _of(self, module: Module, name: str, bound: ast.AST | Import) -> Symbol:
        match bound:
            case Import():
                return self._imported(module, bound)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                return Symbol(self._of_function(module, bound))
            case ast.ClassDef():
                call = next((one for one in bound.body if isinstance(one, Function) and one.name == "__call__"), None)
                is_app = any(_APP.fullmatch(module.imported_name(base)) for base in bound.bases)
                return Symbol(Kind.FACTORY if is_app or (call and _is_app_call(parameters(call)[1:])) else Kind.OTHER)
            case ast.Call():
                return self._of_call(module, name, bound)
            case ast.Name() | ast.Attribute():
                return self._of_reference(module, bound)
            case ast.Constant(value=None) | ast.Lambda() | ast.IfExp() | ast.BoolOp() | ast.Subscript():
                return Symbol(Kind.UNKNOWN)
        return Symbol(Kind.OTHER)

    def _imported(self, module: Module, imported: Import) -> Symbol:
        parent, _, name = imported.name.rpartition(".")
        file = self.imported_file(module.file, imported._replace(name=parent)) if parent or imported.level else None
        if file and (found := self.symbol(file, name)) and file != module.file:
            return found
        is_module = self.imported_file(module.file, imported) or not (parent or imported.level)
        return Symbol(Kind.OTHER if is_module else Kind.UNKNOWN)

    def _of_reference(self, module: Module, node: ast.expr) -> Symbol:
        first, _, rest = dotted(node).partition(".")
        if not rest:
            return self.symbol(module.file, first) or Symbol(Kind.UNKNOWN)
        for bound in module.bindings.get(first, []):
            if isinstance(bound, Import):
                return self._imported(module, bound._replace(name=f"{bound.name}.{rest}"))
        return Symbol(Kind.APP if first in APP_NAMES and rest in ("server", "wsgi_app") else Kind.UNKNOWN)

    def _of_call(self, module: Module, name: str, call: ast.Call) -> Symbol:
        called = module.imported_name(call.func)
        for pattern, kind in ((_LAMBDA, Kind.LAMBDA), (_NO_APP, Kind.OTHER), (_APP, Kind.APP)):
            if pattern.fullmatch(called):
                return Symbol(kind)
        if (maker := self._of_reference(module, call.func)).kind is Kind.FACTORY:
            return maker._replace(kind=Kind.APP)
        wrapped = (self._of(module, name, one) for one in call.args[:1] if name in APP_NAMES)  # by middleware
        return next((one for one in wrapped if one.kind is Kind.APP), Symbol(Kind.UNKNOWN))

    def _of_function(self, module: Module, function: Function) -> Kind:
        names = parameters(function)
        decorators = [dotted(one.func if isinstance(one, ast.Call) else one) for one in function.decorator_list]
        is_plain = _takes_scalars(function)
        if _is_app_call(names) and not is_plain:
            return Kind.APP
        if _is_lambda_call(function.name, names) and not is_plain:
            return Kind.LAMBDA
        if any(self.kind(module.file, one.partition(".")[0]) is Kind.APP for one in decorators):
            return Kind.OTHER  # a view
        if self._makes_app(module, function):
            return Kind.FACTORY
        if not answers(function) and (function.name in module.run_names or module.starts_server(function.body)):
            return Kind.SCRIPT
        return Kind.HANDLER

    def _makes_app(self, module: Module, function: Function) -> bool:
        inner = Module(module.file, "")
        inner._bind(function.body)
        results = [node.value for node in _own_nodes(function) if isinstance(node, ast.Return) and node.value]
        values = [one for result in results for one in inner.bindings.get(dotted(result), [result])]
        calls = [one for one in values if isinstance(one, ast.Call)]
        kinds = {self._of_call(module, "app", call).kind for call in calls}
        is_named = function.name in FACTORY_NAMES and bool(results) and Kind.OTHER not in kinds
        return isinstance(function, ast.FunctionDef) and (Kind.APP in kinds or is_named)


def answers(function: Function) -> bool:
    """Whether it returns or yields something other than an exit status."""
    for node in _own_nodes(function):
        match node:
            case ast.Return(value=None | ast.Constant(value=None | int())):
                continue
            case ast.Return(value=ast.Call(func=called)) if _SERVES.fullmatch(dotted(called)):
                continue
            case ast.Return() | ast.Yield() | ast.YieldFrom():
                return True
    return parameters(function)[:1] in (["ws"], ["websocket"])


def may_take_a_call(function: Function | None) -> bool:
    """A handler takes nothing, a request, or a WebSocket and the other clients."""
    if function is None or function.name in FACTORY_NAMES:
        return False
    return required_count(function) < 2 or not {"ws", "websocket", "clients"}.isdisjoint(parameters(function))


def is_typed(function: Function) -> bool:
    """Whether it has parameters, each with a type hint or a default, so that a call's arguments can be given to it."""
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    required = positional[: len(positional) - len(arguments.defaults)]
    required += [one for one, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if not default]
    return bool(positional or arguments.kwonlyargs) and all(one.annotation for one in required)


def _takes_scalars(function: Function) -> bool:
    """Then names such as `env` and `context` are no sign of an app or a Lambda handler."""
    is_lambda = function.name == "lambda_handler" or parameters(function) == ["event", "context"]
    hints = {dotted(one.annotation) for one in function.args.args if one.annotation}
    return is_typed(function) and not is_lambda and not hints.isdisjoint(("str", "int", "float", "bool"))


def required_count(function: Function) -> int:
    arguments = function.args
    return len(parameters(function)) - len(arguments.defaults) + arguments.kw_defaults.count(None)


def folders_above(file: str) -> list[str]:
    """From the project's top, which is "", down to the file's own."""
    parts = posixpath.dirname(file).split("/") if "/" in file else []
    return ["/".join(parts[:count]) for count in range(len(parts) + 1)]


def names_in(node: ast.AST) -> set[str]:
    return {one.id for one in ast.walk(node) if isinstance(one, ast.Name)}


def parameters(function: Function) -> list[str]:
    return [one.arg.lstrip("_") for one in (*function.args.posonlyargs, *function.args.args)]


def _is_app_call(names: list[str]) -> bool:
    is_wsgi = len(names) == 2 and (names[0] in ("env", "environ") or names[1] == "start_response")
    return is_wsgi or (len(names) == 3 and (names[0] == "scope" or names[2] == "send"))


def _is_lambda_call(name: str, names: list[str]) -> bool:
    if len(names) != 2 or names[0] in ("ws", "websocket"):
        return False
    return name == "lambda_handler" or names[0] in ("event", "evt") or names[1] in ("context", "ctx", "lambda_context")


def dotted(node: ast.AST) -> str:
    """`a.b.c`. What is not a name is left empty, so `Server().run` is `.run`."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(parts)])


def _join(*parts: str) -> str:
    return ".".join(filter(None, parts))


def _walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (inner for node in nodes for inner in ast.walk(node))


def _own_nodes(function: Function) -> Iterator[ast.AST]:
    """Without those of the functions inside it."""
    pending: list[ast.AST] = list(function.body)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, Function | ast.Lambda | ast.ClassDef):
            pending += ast.iter_child_nodes(node)


def _statements(text: str) -> tuple[list[ast.stmt], bool]:
    """Also whether all were read. The code may be for a newer Python, so one that fails hides no other."""
    if (whole := _parse(text)) is not None:
        return whole, True
    found: list[ast.stmt] = []
    for piece in re.split(r"\n(?=[A-Za-z_@])", text):
        head = piece.partition(":\n")[0]
        found += _parse(piece) or _parse(f"{head}: return unread") or []
    return found, False


def _parse(text: str) -> list[ast.stmt] | None:
    with warnings.catch_warnings(action="ignore"):  # such as of an invalid escape
        try:
            return ast.parse(text).body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
