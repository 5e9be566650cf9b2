"""Python handlers whose parameters are a call's arguments, in the real language server."""

import json

import pytest

from tests.support.environments import start, write

HEAD = """
from __future__ import annotations
import dataclasses, datetime, enum, functools, math, socket
from collections.abc import AsyncIterator, Generator, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, TypedDict
import fastapi, flask
from pydantic import BaseModel, Field
from fissile_sdk import Progress
if TYPE_CHECKING:
    from nowhere import Unseen

class Colour(enum.Enum):
    RED = "red"

class Row(TypedDict):
    id: int

class Tree(BaseModel):
    name: str = Field(description="What it is called")
    children: list[Tree] = []

class Point(NamedTuple):
    x: int
    y: int

class Sub(fastapi.Request): ...

def logged(function):
    return functools.wraps(function)(lambda *given, **named: function(*given, **named))
"""
AS_TOOL = {"X-Fissile-Tool": "probe"}


class Loader:
    """One server holds every case's code, as a shared worker does."""

    def __init__(self, server):
        self.server, self.count = server, 0

    def __call__(self, code, tool=True):
        self.count += 1
        self.uid = f"uid-{self.count}"
        file = write(self.server.folder / self.uid, HEAD + code)
        return self.server.specialize(file, uid=self.uid, tool=tool)

    def call(self, arguments=None, headers=AS_TOOL, target="/"):
        body = None if arguments is None else json.dumps(arguments).encode()
        return self.server.call("POST", target, body, {"X-Fission-Function-Uid": self.uid, **headers})

    def lines(self, arguments):
        answer = self.call(arguments)
        assert answer.status == 200, answer.text + self.server.log
        return [json.loads(line) for line in answer.text.splitlines()]


@pytest.fixture(scope="module")
def load():
    with start("python") as server:
        yield Loader(server)


@pytest.mark.parametrize(
    ("code", "arguments", "structured"),
    [
        ("def main(a: int, b: int) -> int: return a + b", {"a": 1, "b": 2}, {"result": 3}),
        ("async def main(a: int, /, *, b: int) -> list[int]: return [a, b]", {"a": 1, "b": 2}, {"result": [1, 2]}),
        ("def main(a, b): return {'sum': a + b}", {"a": "x", "b": "y"}, {"sum": "xy"}),
        ("@logged\nasync def main(a: int) -> Row: return {'id': a}", {"a": 1}, {"id": 1}),
        ("def main(rows: list[Row]) -> Row: return rows[1]", {"rows": [{"id": 1}, {"id": 2}]}, {"id": 2}),
        ("def main(request: Tree) -> Tree: return request", {"request": {"name": "a"}}, {"name": "a", "children": []}),
        ("def main(a: int) -> Tree: return {'name': 'b'}", {"a": 1}, {"name": "b", "children": []}),
        ("def main(day: datetime.date) -> int: return day.month", {"day": "2026-03-01"}, {"result": 3}),
        ("def main(c: Colour) -> bool: return c is Colour.RED", {"c": "red"}, {"result": True}),
        ("def main(text: str, context: str) -> str | None: return None", {"text": "", "context": ""}, {"result": None}),
        ("def main(env: str, scope: str) -> Point: return Point(1, 2)", {"env": "", "scope": ""}, {"result": [1, 2]}),
        ("def main(a: int) -> tuple[str, int]: return 'a', 404", {"a": 1}, {"result": ["a", 404]}),
        ("def main(json: int, model_config: int) -> int: return json", {"json": 1, "model_config": 2}, {"result": 1}),
        ("def main(a: int = Field(5, ge=1), b: float = math.inf) -> int: return a", {}, {"result": 5}),
        ("def main(a: int, s: socket.socket = None, u: Unseen = 4) -> int: return u", {"a": 1, "u": 9}, {"result": 4}),
        ("def main(a: int) -> Unseen: return {'a': a}", {"a": 1}, {"a": 1}),
        ("def main() -> Row: return {'id': flask.request.get_json(True)['n']}", {"n": 1}, {"id": 1}),
        ("def main(n: int) -> Iterator[int]: yield from range(n)", {"n": 1}, {"result": [0]}),
    ],
)
def test_a_call_and_its_schemas_agree(load, code, arguments, structured):
    from fissile.model.toolschemas import Checker, problem_of

    answer = load(code)
    assert answer.status == 200, answer.text
    assert load.lines(arguments)[-1]["structuredContent"] == structured
    signature = json.loads(answer.text, parse_constant=pytest.fail)
    for field, value in (("inputSchema", arguments), ("outputSchema", structured)):
        if (schema := signature.get(field)) and "u" not in value:
            assert (problem_of(schema, is_inferred=True), Checker(schema).errors(value, 10)) == ("", "")


def test_descriptions_and_bounds_reach_the_schema(load):
    code = 'def main(n: Annotated[int, Field(le=9, description="How many")], tree: Tree) -> str:\n  """A.\n\n  B."""'
    signature = load(code).json()
    assert (signature["description"], signature["outputSchema"]) == ("A.\n\nB.", {})
    assert signature["inputSchema"]["properties"]["n"] == {"type": "integer", "maximum": 9, "description": "How many"}
    assert signature["inputSchema"]["$defs"]["Tree"]["properties"]["name"]["description"] == "What it is called"


@pytest.mark.parametrize(
    "code",
    [
        "def main(n: int) -> Generator[Progress, None, Row]:\n yield Progress(n, 2, 'a')\n return {'id': 1}",
        "async def main(n: int) -> AsyncIterator[Progress | Row]:\n yield Progress(n, 2, 'a')\n yield {'id': 1}",
        "def main(n: int):\n yield Progress(n, 2, flask.request.method[0].replace('P', 'a'))\n yield {'id': 1}",
    ],
)
def test_progress(load, code):
    load(code)
    progress, result = load.lines({"n": 1})
    assert (progress, result["structuredContent"]) == ({"progress": 1, "total": 2, "message": "a"}, {"id": 1})
    assert load.call({"n": 1}, headers={}).json() == {"id": 1}


def test_a_generator_may_refuse_or_give_an_image(load):
    load("def main(n: int):\n yield Progress(1)\n return b'GIF8' if n else flask.abort(404, 'none')")
    assert load.lines({"n": 1})[1] == {"bytes": "R0lGOA=="}
    assert load.lines({"n": 0})[1] == {
        "content": [{"type": "text", "text": "function returned 404: none"}],
        "isError": True,
    }


def test_by_a_route_arguments_come_from_the_body_or_the_query(load):
    assert (
        load("def main(word: str, n: int = 1, more: list[int] = []): return word * n + str(more)", False).json() == {}
    )
    assert load.call({"word": "a", "n": 2}, {}).text == "aa[]"
    answer = load.call(None, {}, "/?word=<b>&n=2&more=1&more=2")
    assert (answer.text, answer.headers["Content-Type"]) == ("<b><b>[1, 2]", "text/plain; charset=utf-8")
    answer = load.call({"n": "many"}, {})
    assert (answer.status, answer.text[:54]) == (422, "the arguments are not valid: word: Field required; n: ")


@pytest.mark.parametrize("tool", [False, True])
@pytest.mark.parametrize(
    "code",
    [
        "def main(): return flask.request.method",
        "def main() -> tuple[str, int]: return flask.request.method, 200",
        "def main() -> Iterator[str]: yield from 'POST'",
        "def main(admin: bool = False): return 'POST' * (not admin)",
        "def main(r): return fastapi.Response(r.method)",
        "def main(r: fastapi.Request): return fastapi.Response(r.method)",
        "def main(request: dict): return fastapi.Response(request.method)",
        "def main(request: Unseen): return fastapi.Response(request.method)",
        "def main(r: Sub): return fastapi.Response(r.method)",
        "def main(environ: dict[str, Any], respond: Unseen): respond('200 OK', []); return [b'POST']",
    ],
)
def test_fissions_handlers_are_called_as_before(load, code, tool):
    assert (answer := load(code, tool)).status == 200, answer.text
    assert load.call({"admin": True}, {}).text == "POST"


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("def main(s: socket.socket): ...", "JSON cannot supply its type"),
        ("def main(a: int, b: Unseen): ...", "name 'Unseen' is not defined"),
        ("def main(a: Big): ...\nBig = Literal[tuple(range(50_000))]", "exceed 128 KiB"),
    ],
)
def test_a_tool_that_cannot_be_called_does_not_load(load, code, says):
    answer = load(code)
    assert (answer.status, answer.json()["type"]) == (500, "LoadError")
    assert says in answer.json()["message"]


def test_a_result_of_another_type_fails_the_call(load):
    load("def main(a: int) -> Row: return {'name': a}")
    assert load.call({"a": 1}).status == 500
    load.server.wait_for_log("Field required")
