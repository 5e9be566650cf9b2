"""Which files and imports count as a package's libraries, and an agent that takes them ahead of their function."""

import hashlib
import io
import json
import stat
import zipfile

import pytest

from fissile.agent import archive, libraries
from fissile.wire.orders import LoadFailed, OrderRefused
from tests.builds import index
from tests.support import heavy
from tests.support.agents import running_agent
from tests.support.proxy import Proxy, make_order

INSTALLED = heavy.installed("frames", {"frames/__init__.py": "", "frames/io.py": "", "six.py": "#"})


def split(files, entry_point="", variables=None):
    with archive.reading(io.BytesIO(heavy.zipped(files)), entry_point) as (opened, entries):
        return libraries.split(opened, entries, entry_point, variables or {})


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ('"Docs."\nimport json, frames as f\nfrom six import moves', ["frames", "six"]),
        ("from frames import io, Frame", ["frames", "frames.io"]),
        ("\ufeffimport six\r\nimport frames.io\r\n", ["six", "frames", "frames.io"]),
        ("import six, os\nos.environ['A'] = '1'\nimport frames", ["six"]),
        ("import six\nsix.patch()\nimport frames", ["six"]),
        ("import six\nclass C:\n    x = setup()\nimport frames", ["six"]),
        ("import six\ntry:\n    import frames\nexcept ImportError:\n    pass", ["six"]),
        ("N = 1\nlog = logging.getLogger(__name__)\ndef f(): print()\nimport frames", ["frames"]),
        ("if TYPE_CHECKING:\n    import six\nimport frames", ["frames"]),
        ("def main():\n    import frames", None),
        ("import frames\ndef main[T](x: T) -> $: pass\nimport six", ["frames"]),
        ("x = " + "(" * 5000, None),
        ({"main.py": "import util\nimport frames", "util.py": "import six, main\ndef f(): pass"}, ["six", "frames"]),
        ({"main.py": "import util\nimport frames", "util.py": "import six\nsetup()"}, ["six"]),
        ({"main.py": "from app import a", "app/a.py": "from .b import c", "app/b.py": "import six"}, ["six"]),
        ({"main.py": "import fast, frames", "fast.abi3.so": "\0"}, None),
    ],
    ids=lambda value: str(value)[:50],
)
def test_only_imports_that_come_before_the_functions_own_code_are_made_ahead(own, expected):
    found = split(INSTALLED | (own if isinstance(own, dict) else {"main.py": own}))
    assert (found and found.imports) == expected


def test_a_library_is_what_its_record_lists_and_its_bytecode():
    own = {"main.py": "import frames", "six.py": "patched", "__pycache__/main.cpython-311.pyc": "", "empty/": ""}
    found = split(INSTALLED | own | {"frames/": "", "frames/__pycache__/io.cpython-311.pyc": ""})
    assert {"/".join(parts) for parts in found.own} == {name.rstrip("/") for name in own}
    assert libraries.top_level_names(found.own) == ["main", "six"]


def test_a_handler_that_was_installed_is_no_library():
    found = split(INSTALLED | heavy.installed("shop", {"shop/api.py": "import frames"}), "shop.api.main")
    assert (found.imports, ("shop", "api.py") in found.own) == (["frames"], True)


def test_a_package_with_a_link_is_left_alone():
    link = zipfile.ZipInfo("alias")
    link.external_attr = stat.S_IFLNK << 16
    assert split(INSTALLED | {"main.py": "import frames", link: "frames"}) is None


def test_the_key_follows_the_libraries_and_not_the_handler():
    files = INSTALLED | {"main.py": "import frames"}
    assert split(files).key == split(files | {"main.py": "import os, frames\nprint()", "notes": ""}).key
    others = split(files | {"six.py": "!"}), split(files | {"main.py": "import six"}), split(files, "", {"TZ": "UTC"})
    assert len({each.key for each in (split(files), *others)}) == 4


@pytest.fixture
async def agent(tmp_path, python):
    with running_agent(tmp_path, socket_dir=python.folder) as agent:
        await agent.ready()
        yield agent


@pytest.fixture
def preload(tmp_path, agent):
    (served := tmp_path / "served").mkdir()
    with index.serving(served, "127.0.0.1") as server:

        def send(content, known=()):
            (served / "code.zip").write_bytes(content)
            code = {"url": f"{server.url}/code.zip", "sha256": hashlib.sha256(content).hexdigest()}
            return agent.preload({"code": code, "entry_point": "", "variables": {}, "known": known, "load_timeout": 60})

        yield send


def order_for(survey, **changes):
    preloaded = {"key": survey["key"], "own_code": survey["own_code"]} | changes
    return make_order(preloaded=preloaded)


async def test_a_preloaded_worker_takes_only_an_order_for_its_libraries_and_downloads_nothing_more(agent, preload):
    survey = await preload(heavy.package())
    assert "TABLES_MODE" in survey["imported"]["variables"]
    assert survey["imported"]["names"] == ["local_settings", "tables"]
    for other in (make_order("def main(): pass"), order_for(survey, key="other")):
        with pytest.raises(OrderRefused):
            await agent.specialize(other)
    with pytest.raises(OrderRefused):
        await preload(heavy.package())
    await agent.specialize(order_for(survey))
    async with Proxy(agent) as proxy:
        assert json.loads((await proxy.call()).body)["ahead"]


async def test_a_worker_without_the_libraries_refuses_an_order_for_them(agent):
    with pytest.raises(OrderRefused):
        await agent.specialize(order_for({"key": "lost", "own_code": ""}))


async def test_a_link_that_a_library_made_is_not_followed(agent, preload, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    library = heavy.tables(code=f"import os\nos.symlink({str(outside)!r}, os.path.dirname(__file__) + '/../data')")
    survey = await preload(heavy.package(library=library, own={"data/file": "x"}))
    with pytest.raises(LoadFailed, match="'data' both as a folder and as a file or link"):
        await agent.specialize(order_for(survey))
    assert list(outside.iterdir()) == []


async def test_a_library_that_cannot_be_imported_alone_fails_the_preload(preload):
    with pytest.raises(LoadFailed, match="No module named 'main'"):
        await preload(heavy.package(library=heavy.tables(code="import main")))
