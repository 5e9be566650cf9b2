import shlex
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fissile.base.errors import UserError
from fissile.cli.framework import dispatch, values
from fissile.cli.framework.command import Argument, Command, Flag
from fissile.cli.framework.grammar import parse
from tests.cli.tour import command_of, every_command

FLAGS = (
    Flag("name", "a"),
    Flag("args", "a"),
    Flag("force/-f", "a", values.switch),
    Flag("detail/-d", "a", values.switch),
    Flag("size/sz/-s", "a", values.whole(0, 9)),
    Flag("method", "a", values.choice("GET", "PUT"), repeat=True),
    Argument("path", "a", default="."),
)
COMMAND = Command("try", "", FLAGS, print, "")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--name a --name=b=c", {"name": "b=c"}),
        ("--args --verbose", {"args": "--verbose"}),
        ("--args ''", {"args": ""}),
        ("--force here", {"force": True, "path": "here"}),
        ("--force=false", {"force": False}),
        ("-f=F", {"force": False}),
        ("-fd", {"force": True, "detail": True}),
        ("-fs3", {"force": True, "size": 3}),
        ("-s 3", {"size": 3}),
        ("-s=3", {"size": 3}),
        ("--sz 3", {"size": 3}),
        ("--method get --method PUT", {"method": ["GET", "PUT"]}),
        ("-n team -- --odd", {"namespace": "team", "path": "--odd"}),
    ],
)
def test_reads_go_flags(line, expected):
    assert parse(COMMAND, shlex.split(line), "try") == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--nam a", "no flag '--nam'. Did you mean --name?"),
        ("--name", "--name needs a value"),
        ("--size 10", "--size takes a whole number from 0 to 9, not '10'"),
        ("--size \u0663", "takes a whole number"),
        ("--force=maybe", "takes true or false"),
        ("--method GET,PUT", "takes one of GET, PUT"),
        ("a b", "does not expect 'b'"),
    ],
)
def test_says_what_is_wrong(line, message):
    with pytest.raises(UserError) as error:
        parse(COMMAND, shlex.split(line), "try")
    assert message in str(error.value)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from(list(COMMAND.by_spelling)) | st.text("-=fds3a", max_size=5), max_size=6))
def test_any_words_are_read_or_refused(words):
    try:
        assert parse(COMMAND, words, "try").keys() <= COMMAND.flags.keys()
    except UserError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize(
    "line", ["-n a fn list", "fn -n a list", "fn list -na", "fn list --fns a", "-v 0 fn list -n=a"]
)
def test_the_namespace_may_stand_anywhere(fissile, space, line):
    assert "/namespaces/a/functions" in fissile(f"{line} -v 2").err


def test_an_unknown_command_names_the_nearest(fissile):
    assert "Did you mean function?" in fissile.refuses("fucntion list")
    assert "Did you mean list?" in fissile.refuses("fn lst")
    assert "Did you mean --name hi?" in fissile.refuses("fn delete hi")
    assert "needs --name and --image" in fissile.refuses("env create")


@pytest.mark.parametrize("command", every_command())
def test_every_command_has_help_whose_examples_parse(fissile, command):
    assert f"Usage: fissile {command}" in fissile(f"{command} --help").out
    group, _, verb = command.partition(" ")
    found = dispatch.load(group).by_name[verb]
    assert len(found.by_spelling) == sum(len(flag.spellings) for flag in found.flags.values()), "two flags clash"
    for line in found.example.replace("\\\n", " ").splitlines():
        if line.startswith("fissile ") and "|" not in line:
            group, *words = shlex.split(line.partition(" > ")[0], comments=True)[1:]
            named = command_of(" ".join([group, *words])).partition(" ")[2]
            parse(dispatch.load(group).by_name[named], words[len(named.split()) :], line)


@pytest.mark.parametrize(
    ("terminal", "variables", "coloured"),
    [(True, {}, True), (False, {}, False), (True, {"NO_COLOR": "1"}, False), (True, {"TERM": "dumb"}, False)],
)
def test_colour_is_only_for_a_terminal_that_wants_it(fissile, monkeypatch, terminal, variables, coloured):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    for name, value in ({"NO_COLOR": "", "TERM": "xterm"} | variables).items():
        monkeypatch.setenv(name, value)
    assert ("\x1b[" in fissile.run("nonsense").err) == coloured


def imported_by(*words):
    code = "import sys; known = set(sys.modules); from fissile.cli.main import main; main(sys.argv[1:]);"
    command = [sys.executable, "-c", f"{code} print(*set(sys.modules) - known, file=sys.stderr)", *words]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())


def test_the_commonest_commands_import_little(space):
    assert imported_by("--help") - {"gc"} == {
        "fissile",
        "fissile.cli",
        "fissile.cli.main",
        "fissile.cli.groups",
    }
    listing = imported_by("fn", "list")
    assert "fissile.client.api" in listing
    assert not listing & {"asyncio", "click", "rich", "yaml", "fissile.model.validation"}


@pytest.mark.parametrize("line", ["fn list --help", "completion bash", "completion words fn cr", "target"])
def test_a_command_that_reaches_no_server_does_not_import_httpx(space, line):
    assert not imported_by(*line.split()) & {"httpx", "httpcore"}
