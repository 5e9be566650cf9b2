"""The project file and the env file, as people write them."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fissile.base.errors import UserError
from fissile.client.deploy import applied, config, envfile, projectfile, urls
from fissile.client.deploy.config import Config, Scale, SecretKey
from fissile.model.kinds import HTTP_TRIGGER
from fissile.model.resources.revision import digest

QUICK = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def read(folder, text, name="fissile.toml", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return projectfile.read(folder).config


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((f"timeout = {text}", {"timeout": 300}) for text in ("300", '"300"', '"5m"', '"5 m"', '"4m60s"', "299.5")),
        *((f"memory = {text}", {"memory": 512}) for text in ("512", '"512Mi"', '"512MB"', '"512 mb"', '"0.5G"')),
        ('memory = "1G"', {"memory": 1024}),
        ('scale = "1-10"', {"scale": Scale(1, 10)}),
        ("[scale]\nMax = 3\ncalls = 20", {"scale": Scale(None, 3, 20)}),
        ('Host = "Shop.Example.com."\nprefix = "shop"', {"host": "shop.example.com", "prefix": "/shop"}),
        ("no-route = true", {"route": False}),
        ('entrypoint = "a:b"', {"entry": "a:b"}),
        (
            "[variables]\nA = 1.10\nB = true\nC = 8\nD = ''",
            {"variables": {"A": "1.10", "B": "true", "C": "8", "D": ""}},
        ),
        ('[variables]\n"name" = "x"', {"variables": {"name": "x"}}),
        ('[secrets]\nURL = "db:url"', {"variables": {"URL": SecretKey("db", "url")}}),
        ('secrets = ["ca", "URL=db:url"]', {"secrets": ("ca",), "variables": {"URL": SecretKey("db", "url")}}),
        ('[tool.fissile]\nname = "pasted"', {"name": "pasted"}),
    ],
)
def test_values_are_read_as_people_write_them(tmp_path, text, expected):
    assert read(tmp_path, text) == Config(**expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_pyproject_has_the_same_keys_however_it_is_saved(tmp_path, encoding):
    text = '[project]\r\nname = "other"\r\n[tool.fissile]\r\nname = "shop"\r\nenv-file = "a.env"\r\n'
    assert read(tmp_path, text, "pyproject.toml", encoding) == Config(name="shop", env_file=tmp_path / "a.env")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '# timout = 1\ncommand = """\ntimout = 2\n"""\ntimout = 3',
            ":5: 'timout' is not a key. Did you mean timeout?",
        ),
        ("\n[env]\nA = 1", ":2: 'env' is not a key. Did you mean variables or environment?"),
        ("zzz = 1", ":1: 'zzz' is not a key. The keys are name, "),
        ("[scale]\nmin = 1\nmaxx = 2", ":3: 'maxx' is not a key. Did you mean max?"),
        ("\nscale = { min = -1 }", ":2: min takes a whole number of 0 or more, not -1."),
        ("\nscale.min = 3\nscale.max = 2", ":2: scale takes a min that is not above its max"),
        ("scale = 3", ":1: scale takes MIN-MAX"),
        ('\n\ntimeout = "soon"', ":3: timeout takes seconds such as 300"),
        ("timeout = true", ":1: timeout takes seconds"),
        ("timeout = 0", ":1: timeout takes seconds"),
        ("memory = 536870912", ":1: memory takes MiB"),
        ('memory = "5 12"', ":1: memory takes MiB"),
        ('host = "https://a.test"', ":1: host takes a host name"),
        ('schedule = "daily"', ":1: schedule takes a cron expression"),
        ('style = "wsgi"', ":1: style takes one of handler, app, lambda, lambda-v1, not 'wsgi'."),
        ('command = ["node", "a.js"]', ":1: command takes a string"),
        ('entry = "a:b"\ncommand = "c"', ":2: entry and command do not go together."),
        ('route = false\nhost = "a.test"', ":2: route and host do not go together."),
        ("timeout = 1\nTimeout = 2", ":2: Timeout repeats timeout."),
        ("[variables]\nA = 1\nB = [1]", ":3: B takes a string"),
        ('[variables]\n"1A" = 1', ":2: '1A' cannot be a variable's name."),
        ("[variables]\nA = 1\n\nroute = false", ":4: route is a setting, but it is among the variables."),
        ('[secrets]\nTOKEN = "hunter2"', ":2: TOKEN takes SECRET:KEY"),
        ('secrets = ["TOKEN=hunter2"]', ":1: secrets takes SECRET:KEY"),
        ('variables.A = 1\n[secrets]\nA = "a:b"', ":3: A is in both variables and secrets."),
        ("name = 'a'\ntimeout = 5m", ":2: this is not valid TOML"),
        ("a = " + "[" * 5000, ": this is not valid TOML"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_names_its_file_and_line(tmp_path, text, message):
    with pytest.raises(UserError) as error:
        read(tmp_path, text)
    assert f"{tmp_path}/fissile.toml{message}" in str(error.value)
    assert "hunter2" not in str(error.value)


def test_a_key_of_pyproject_is_not_taken_for_another_tables(tmp_path):
    with pytest.raises(UserError, match=r"pyproject\.toml:6: 'version' is not a key"):
        read(
            tmp_path,
            "[project]\nversion = '1'\n[tool.other]\nversion = 1\n[tool.fissile]\nversion = 1",
            "pyproject.toml",
        )


def test_only_one_file_may_have_settings(tmp_path):
    assert read(tmp_path, "[project]\nname = 'fissile-demo'", "pyproject.toml") == Config()
    assert read(tmp_path, "timeout = 1").timeout == 1
    with pytest.raises(UserError, match=r"Both .*fissile\.toml and .*pyproject\.toml"):
        read(tmp_path, "[tool.fissile]\nmemory = 64", "pyproject.toml")


def test_a_lone_file_does_not_take_its_folders_settings(tmp_path):
    read(tmp_path, "name = 'shop'")
    (tmp_path / "job.py").touch()
    found = projectfile.read(tmp_path / "job.py")
    assert (found.config, "not used for job.py alone" in found.note) == (Config(), True)


SCALARS = st.booleans() | st.integers() | st.text("a1-=:,/*m. \0", max_size=8)
KEYS = st.sampled_from([*config.PARSERS, "min", "no_route"])


@QUICK
@given(st.dictionaries(KEYS, SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(KEYS, SCALARS), max_size=2))
def test_any_table_is_read_or_refused_at_one_of_its_keys(table):
    try:
        assert isinstance(config.parse(table), Config)
    except config.Invalid as invalid:
        assert invalid.path[0] in table


@pytest.mark.parametrize(
    ("file", "earlier", "live", "changes", "outranked"),
    [
        ({"a": 1}, {}, {"a": 5}, {"a": 1}, []),  # added
        ({"a": 2}, {"a": 1}, {"a": 5}, {"a": 2}, []),  # edited after a flag
        ({"a": 1}, {"a": 1}, {"a": 5}, {}, ["a"]),  # a flag since
        ({"a": 1}, {"a": 1}, {}, {}, ["a"]),  # unset since
        ({}, {"a": 1}, {"a": 1, "b": 2}, {"a": None}, []),  # removed
        ({}, {"a": 1}, {"a": 5}, {}, []),  # removed after a flag
    ],
)
def test_an_edit_of_the_file_is_told_from_any_other(file, earlier, live, changes, outranked):
    last = applied.Applied({key: (digest(value),) * 2 for key, value in earlier.items()})
    assert applied.merge(file, last, live) == (changes, outranked)


@pytest.mark.parametrize(
    ("router", "spec", "is_cluster", "url"),
    [
        ("http://127.0.0.1:8888", {"prefix": "/a"}, False, "http://127.0.0.1:8888/a"),
        ("http://[::1]:8888", {"prefix": "/", "host": "a.test"}, False, "http://a.test:8888"),
        ("https://fn.test", {"prefix": "/b", "host": "a.test"}, True, "https://a.test/b"),
        ("https://fn.test:8443", {"prefix": "/", "host": "a.test", "createingress": True}, True, "http://a.test"),
        ("http://h:1", {"prefix": "/", "host": "a.test", "createingress": True}, False, "http://a.test:1"),
    ],
)
def test_a_url_has_the_routes_host_with_the_routers_scheme_and_port(router, spec, is_cluster, url):
    route = HTTP_TRIGGER.parse({"metadata": {}, "spec": {"functionref": {"type": "name", "name": "a"}, **spec}})
    assert urls.route_url(router, route.spec, has_ingresses=is_cluster) == url


ENV = """\
# a comment

export USER_NAME = shop   # and another
PASSWORD=pa$$word#1
QUOTED="two\\nlines # kept"
LITERAL='${USER_NAME} $HOME'
KEY="-----BEGIN-----
abc==
-----END-----"
URL=postgres://${USER_NAME}@${DB_HOST:-localhost}/köln
EMPTY=
OWN=a${HOME}b
"""


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_an_env_file_is_read_as_people_write_it(tmp_path, encoding, end):
    (file := tmp_path / ".env").write_bytes(ENV.replace("\n", end).encode(encoding))
    warnings = []
    assert envfile.read(file, warnings.append) == {
        "USER_NAME": "shop",
        "PASSWORD": "pa$$word#1",
        "QUOTED": "two\nlines # kept",
        "LITERAL": "${USER_NAME} $HOME",
        "KEY": "-----BEGIN-----\nabc==\n-----END-----",
        "URL": "postgres://shop@localhost/köln",
        "EMPTY": "",
        "OWN": "a${HOME}b",
    }
    assert [one.partition(": ")[0] for one in warnings] == [f"{file}:12"]


@pytest.mark.parametrize("line", ['B="hunter2', "hunter2", "B: hunter2", "B='a' hunter2", "hunter2/+=", "B=hunter2\0"])
def test_a_bad_line_is_named_and_not_shown(tmp_path, line):
    (file := tmp_path / ".env").write_text(f"A=1\n\n\n{line}\nC=3\n")
    with pytest.raises(UserError, match=r"\.env:4: ") as error:
        envfile.read(file, print)
    assert "hunter2" not in str(error.value)


@QUICK
@given(st.text("A1=\"'$\\{}# \n", max_size=24))
def test_any_env_file_is_read_or_refused(tmp_path_factory, text):
    (file := Path(tmp_path_factory.getbasetemp(), "any.env")).write_text(text)
    try:
        assert all(map(config.VARIABLE_NAME.fullmatch, envfile.read(file, print)))
    except UserError as error:
        assert str(error).startswith(f"{file}:")
