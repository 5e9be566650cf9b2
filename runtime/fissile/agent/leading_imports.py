"""The imports that a Python function makes before any code of its own has run.

Only these can be made ahead of time with the same result: a later one may depend on what the code has set up.
"""

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

MAX_SOURCE_BYTES = 256 * 1024
MAX_OWN_MODULES = 100

# Takes a dotted name. Gives the source of the function's own module and whether it is a package, or None.
OwnSource = Callable[[str], tuple[bytes, bool] | None]

_DEFINITION = re.compile(rb"^(?:def|class|async|type) |^@", re.MULTILINE)
_NEVER_TRUE = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")
_HARMLESS_CALLS = ("logging.getLogger", "getLogger")


class _OwnCodeRuns(Exception):
    pass


def leading_imports(module: str, own_source: OwnSource) -> list[str]:
    """In order. `from a import b` gives `a` and `a.b`, which need not be a module."""
    found: dict[str, None] = {}
    entered: set[str] = set()

    def enter(name: str) -> None:
        parts = name.split(".")
        for step in (".".join(parts[:count]) for count in range(1, len(parts) + 1)):
            if step in entered or step in found:
                continue
            if (own := own_source(step)) is None:
                found[step] = None
                continue
            entered.add(step)
            if len(entered) > MAX_OWN_MODULES:
                raise _OwnCodeRuns
            for imported in _imports(own[0], package=step if own[1] else step.rpartition(".")[0]):
                enter(imported)

    with suppress(_OwnCodeRuns, RecursionError):
        enter(module)
    return list(found)


def _imports(source: bytes, package: str) -> Iterator[str]:
    statements = _parsed(source)
    whole = statements is not None
    if statements is None:
        # It may be written for a later Python than ours, whose imports still read the same.
        statements = _parsed(_DEFINITION.split(source, maxsplit=1)[0]) or []
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            above = package.rsplit(".", statement.level - 1)[0] if statement.level else ""
            base = ".".join(filter(None, (above, statement.module)))
            yield from (base if alias.name == "*" else f"{base}.{alias.name}" for alias in statement.names)
        elif _has_effect(statement):
            raise _OwnCodeRuns
    if not whole:
        raise _OwnCodeRuns


def _parsed(source: bytes) -> list[ast.stmt] | None:
    try:
        return ast.parse(source).body if len(source) <= MAX_SOURCE_BYTES else None
    except (SyntaxError, ValueError, MemoryError):
        return None


def _has_effect(node: ast.AST) -> bool:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return any(map(_has_effect, (*node.decorator_list, node.args)))
        case ast.If() if not node.orelse and ast.unparse(node.test) in _NEVER_TRUE:
            return False
        case ast.Call() if ast.unparse(node.func) not in _HARMLESS_CALLS:
            return True
        case ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
            return True
        case ast.Import() | ast.ImportFrom() | ast.AugAssign() | ast.Raise():
            return True
    return any(map(_has_effect, ast.iter_child_nodes(node)))
