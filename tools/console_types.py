"""Prints the TypeScript types of the console's API, so that the page is checked against what the server sends."""

import json
from collections.abc import Mapping

from msgspec import inspect

from fissile.console.operations import READS, WRITES, Operation, types_of
from fissile.console.server import Failure

_SCALARS: dict[type[inspect.Type], str] = {
    inspect.StrType: "string",
    inspect.IntType: "number",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
    inspect.NoneType: "null",
}


class Types:
    def __init__(self) -> None:
        self.declared: dict[str, tuple[type, str]] = {}

    def table(self, name: str, operations: Mapping[str, Operation]) -> str:
        rows = []
        for key, operation in operations.items():
            parameters, result = map(inspect.type_info, types_of(operation))
            rows.append(f'  "{key}": {{ takes: {self.of(parameters, True)}; gives: {self.of(result)} }};\n')
        return f"export interface {name} {{\n{''.join(rows)}}}\n"

    def of(self, info: inspect.Type, is_given: bool = False) -> str:
        """A field that has a default is always sent, but need not be given."""
        match info:
            case inspect.StructType(cls=cls, fields=fields):
                lines = (
                    f"  {one.encode_name}{'?' * (is_given and not one.required)}: {self.of(one.type)};\n"
                    for one in fields
                )
                text = f"export interface {cls.__name__} {{\n{''.join(lines)}}}\n"
                if self.declared.setdefault(cls.__name__, (cls, text))[0] is not cls:
                    raise TypeError(f"two documents are named {cls.__name__}")
                return cls.__name__
            case inspect.UnionType(types=types):
                return " | ".join(map(self.of, types))
            case inspect.LiteralType(values=values):
                return " | ".join(map(json.dumps, values))
            case inspect.ListType(item_type=item):
                return f"Array<{self.of(item)}>"
            case inspect.TupleType(item_types=items):
                return f"[{', '.join(map(self.of, items))}]"
            case inspect.DictType(value_type=value):
                return f"Record<string, {self.of(value)}>"
        return _SCALARS[type(info)]


def main() -> None:
    types = Types()
    tables = types.table("Reads", READS), types.table("Writes", WRITES)
    types.of(inspect.type_info(Failure))
    print(
        "// Generated. To update: make console\n",
        *(text for _, text in types.declared.values()),
        *tables,
        sep="\n",
        end="",
    )


if __name__ == "__main__":
    main()
