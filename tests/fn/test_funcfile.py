"""`func.yaml` as people write it."""

from types import SimpleNamespace

import pytest

from fissile.base.errors import UserError
from fissile.client.deploy import funcfile, guesses
from fissile.client.deploy.guesses import DeployedFunction
from fissile.client.deploy.projects import Choices

HEAD = "schema_version: 20180708\nruntime: python\n"


def examine(folder, text, name="func.yaml", encoding="utf-8", warn=print):
    (folder / "func.py").write_text("")
    (folder / name).write_bytes(text.encode(encoding))
    described = funcfile.describe(funcfile.find(folder), None, warn)
    api = SimpleNamespace(read=lambda *_: None)  # a target with no Environment yet
    return described.with_code(
        guesses.resolve_fn(api, "default", folder, Choices(), DeployedFunction(), described.entrypoint).project
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_are_read_by_their_fields(tmp_path, encoding):
    text = (
        "Schema_Version: '20180708'\r\nNAME: 007\r\nversion: 1.10\r\nruntime: Python3.11\r\nMemory: '256'\r\n"
        "config:\r\n  Port: 080\r\n  DEBUG: yes\r\n  CITY: Köln\r\nannotations: {n: 1}\r\n"
        "triggers:\r\n- {Name: web, Type: HTTP, Source: cart}\r\n"
    )
    project = examine(tmp_path, text, "Func.yml", encoding)
    fn, (trigger,) = project.fn, project.triggers
    assert (project.app.name, fn.name, fn.image, fn.memory, fn.timeout) == ("default", "007", "007:1.10", 256, 0)
    assert (fn.config, fn.annotations) == ({"Port": "080", "DEBUG": "yes", "CITY": "Köln"}, {"n": 1})
    assert (trigger.name, trigger.type, trigger.source) == ("web", "http", "/cart")
    assert (project.code.environment, project.code.entrypoint) == ("python", "func.handler")


@pytest.mark.parametrize(
    ("lines", "entry"),
    [
        ("entrypoint: /python/bin/fdk /function/func.py greet", "func.greet"),
        ("entrypoint: fdk\ncmd: ./func.py", "func.handler"),
        ("entrypoint: /python/bin/fdk /function/src/main.py", "src.main.handler"),
    ],
)
def test_the_entry_point_is_that_of_the_fdks_command(tmp_path, lines, entry):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "main.py").write_text("")
    assert examine(tmp_path, f"{HEAD}name: a\n{lines}\n").code.entrypoint == entry


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has 0 documents"),
        ("runtime: python\n", "fn migrate"),
        ("schema_version: 20180708\nruntime: go\n", "func.yaml:2: the runtime is go"),
        (f"{HEAD}memory: 256Mi\n", r"func.yaml:3: .*memory"),
        (f"{HEAD}name: a\ntimeout: 301\n", "func.yaml:4: timeout is 301"),
        (f"{HEAD}name: [a]\n", "func.yaml:3: .*name"),
        (f"{HEAD}name: a b\n", "not a valid function name"),
        (f"{HEAD}config: [a]\n", "func.yaml:3: .*config"),
        (f"{HEAD}entrypoint: python3 func.py\n", "func.yaml:3: this does not start Python's FDK"),
        (f"{HEAD}entrypoint: fdk /function/../x.py\n", "has no ../x.py"),
        (f"{HEAD}triggers: /a\n", "func.yaml:3: triggers must be a list"),
        (f"{HEAD}triggers:\n- {{name: a, source: /a}}\n", "func.yaml:4: The trigger has no type"),
        (f"{HEAD}triggers:\n- &a {{name: a, type: http, source: /a}}\n- *a\n", "An earlier trigger"),
    ],
)
def test_what_cannot_run_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        examine(tmp_path, text)


def test_a_misspelt_field_is_named(tmp_path):
    warnings = []
    assert examine(tmp_path, f"{HEAD}memroy: 512\n", warn=warnings.append).fn.memory == 0
    assert "func.yaml:3: 'memroy' is not a field" in warnings[0]
