"""The settings that make a function a tool, and the entry point that `deploy` finds for one."""

import json

import pytest

from fissile.base.errors import UserError
from fissile.client.deploy import config, fields, projectfile, projects
from tests.support.environments import write

SCHEMA = {"type": "object", "properties": {"a": {"type": "string", "description": "caf\xe9"}}}
ADD = 'def add(a: int, b: int) -> int:\n    """Adds."""\n    return twice(a) + b\n'
TWICE = 'def twice(a: int) -> int:\n    """Doubles."""\n    return 2 * a\n'


def written(spec, **settings):
    fields.write_function(spec, "default", fields.of_config(config.Config(**settings)))
    return spec.get("tool")


@pytest.mark.parametrize(
    ("before", "settings", "after"),
    [
        (None, {"expose_as_mcp": True}, {}),
        (None, {"tool_name": "x"}, {"toolName": "x"}),
        (None, {"tool_name": ""}, None),
        ({"toolName": "x"}, {"tool_name": ""}, {}),
        ({"toolName": "x"}, {"timeout": 5}, {"toolName": "x"}),
        ({"toolName": "x"}, {"expose_as_mcp": True, "tool_alias": "prod"}, {"toolName": "x", "alias": "prod"}),
        ({"toolName": "x"}, {"expose_as_mcp": False, "tool_name": "y"}, None),
        (
            None,
            {"tool_input_schema": {"type": "object", "default": None, "not": {"const": None}}},
            {"inputSchema": {"type": "object", "not": {"enum": [None]}}},
        ),
    ],
)
def test_each_setting_changes_only_its_field(before, settings, after):
    assert written({} if before is None else {"tool": before}, **settings) == after


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_project_file_names_a_schema_beside_it(tmp_path, encoding):
    text = json.dumps(SCHEMA, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    toml = 'tool_input_schema = "in.json"\ntool_output_schema = { type = "object" }\n'
    write(tmp_path, {"in.json": text.encode(encoding), "fissile.toml": toml})
    tool = written({}, **projectfile.read(tmp_path).config._asdict())
    assert tool == {"inputSchema": SCHEMA, "outputSchema": {"type": "object"}}


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (None, "Cannot read"),
        ("", "is not JSON"),
        ('{"type": "object",}', "line 1 column"),
        ('{"type": "object", "default": NaN}', "it has NaN"),
        ('{"type": "object", "default": 1e999}', "it has 1e999"),
        ("[" * 100_000, "is not JSON"),
        ("[]", 'needs "type": "object"'),
        ('{"type": "object", "required": "a"}', r"is not valid at \$.required"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_schema_is_refused_with_its_cause(tmp_path, content, says):
    file = tmp_path / "in.json" if content is None else write(tmp_path / "in.json", content)
    with pytest.raises(UserError, match=says):
        written({}, tool_input_schema=file)


@pytest.mark.parametrize("settings", [{"tool_name": "a.b"}, {"tool_name": "a" * 65}, {"tool_description": "x" * 8193}])
def test_a_bad_value_is_refused(settings):
    with pytest.raises(config.Invalid, match="takes"):
        config.parse(settings)


@pytest.mark.parametrize(
    ("code", "entry"),
    [
        (ADD, "main.add"),
        (TWICE + ADD, "main.add"),
        (ADD + 'if __name__ == "__main__":\n    print(add(1, 2))\n', "main.add"),
        ("def add(a: int, b: int):\n    return a + b\n", "main.add"),
        (TWICE + "def main(a: int, b: int):\n    return a\n", ""),
        ("def summarize(text: str, context: str) -> str:\n    return text\n", "main.summarize"),
        ("def main(env: str, service: str) -> str:\n    return env\n", ""),
        ("def main(scope: str, text: str, send: bool) -> str:\n    return text\n", ""),
    ],
)
def test_deploy_finds_a_handler_with_type_hints(tmp_path, code, entry):
    project = projects.examine(write(tmp_path / "tool.py", code))
    assert (project.entrypoint, project.style) == (entry, "")


def test_in_a_folder_it_is_in_the_module_that_imports_the_others(tmp_path):
    write(tmp_path, {"sums.py": f"from helpers import twice\n{ADD}", "helpers.py": TWICE})
    assert projects.examine(tmp_path).entrypoint == "sums.add"


def test_deploy_does_not_choose_between_two(tmp_path):
    with pytest.raises(UserError, match=r"tool\.add, tool\.twice"):
        projects.examine(write(tmp_path / "tool.py", ADD.replace("twice", "") + TWICE))
