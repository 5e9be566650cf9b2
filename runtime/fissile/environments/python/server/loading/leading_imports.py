"""Where a module's leading imports end: at its first statement that may do something of its own."""

import ast
from collections.abc import Sequence

_NEVER_TRUE = "__name__ == '__main__'"
_HARMLESS = frozenset(
    {"getLogger", "dataclass", "staticmethod", "classmethod", "property", "abstractmethod", "cache", "lru_cache"}
)


def count_leading(statements: Sequence[ast.stmt]) -> int:
    return next((index for index, statement in enumerate(statements) if _acts(statement)), len(statements))


def _acts(node: ast.AST) -> bool:
    if any(not _is_harmless(decorator) for decorator in getattr(node, "decorator_list", ())):
        return True
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return any(map(_acts, filter(None, (*node.decorator_list, node.args, node.returns))))
        case ast.If() if not node.orelse and ast.unparse(node.test) == _NEVER_TRUE:
            return False
        case ast.Call() if not _is_harmless(node):
            return True
        case ast.For() | ast.While() | ast.With():
            return True
    return any(map(_acts, ast.iter_child_nodes(node)))


def _is_harmless(called: ast.expr) -> bool:
    name = ast.unparse(called.func if isinstance(called, ast.Call) else called)
    return name.rpartition(".")[2] in _HARMLESS
