"""Local workers inside bubblewrap."""

import base64
import signal
import tempfile
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from tests.harness import install
from tests.support.waiting import eventually
from tests.support.workers import PYTHON, local_site
from tests.workers.contract import WorkersContract
from tests.workers.node import is_alive, start_bare_node

pytestmark = pytest.mark.full


@pytest.fixture(scope="module", autouse=True)
def bubblewrap():
    install.require("bwrap")


@pytest.fixture
async def site(tmp_path):
    async with local_site(tmp_path) as site:
        assert site.workers.notices() == []
        yield site


class TestContract(WorkersContract):
    pass


# The machine's /tmp lies under a folder of the sandbox's own, and /var/tmp under none.
@pytest.mark.parametrize("parent", ["/tmp", "/var/tmp"])
async def test_a_worker_sees_fissions_paths_and_nothing_of_the_node_or_its_neighbour(parent):
    with tempfile.TemporaryDirectory(dir=parent) as home:
        Path(home, "token").write_text("private")
        async with local_site(Path(home)) as site:
            group, value = site.group(), {"key": base64.b64encode(b"value").decode()}
            neighbour = await site.serving(group, secrets={"theirs": value})
            await site.evaluate(neighbour, "Path('/tmp/theirs').write_text('x')")
            worker = await site.serving(group, secrets={"s": value}, configmaps={"c": value})
            for expression, expected in {
                "Path('/secrets/default/s/key').read_text()": "value",
                "Path('/configs/default/c/key').read_text()": "value",
                "__file__": "/userfunc/deployarchive",
                "os.listdir('/secrets/default')": ["s"],
                "os.path.exists('/tmp/theirs')": False,
                f"os.listdir('{home}/workers')": "FileNotFoundError",
                f"Path('{home}/token').read_text()": "FileNotFoundError",
                "sorted(name for name in os.listdir('/proc') if name.isdigit())": ["1", "2"],
                "os.access(sys.prefix, os.W_OK)": False,
                "os.access('/secrets', os.W_OK)": False,
            }.items():
                assert await site.evaluate(worker, expression) == expected, expression


async def test_an_environments_variables_act_only_inside(site, tmp_path):
    values = {"LD_DEBUG": "statistics", "LD_DEBUG_OUTPUT": str(tmp_path / "loader"), "TEXT": "two\nlines"}
    template = replace(PYTHON, variables=tuple({"name": name, "value": value} for name, value in values.items()))
    worker = await site.serving(site.group(template=template))
    assert (await site.evaluate(worker, "dict(os.environ)")).items() >= values.items()
    assert not list(tmp_path.glob("loader*"))
    assert await site.evaluate(worker, "'sandbox' in os.path.realpath('/proc/self/fd/9')") is False


async def test_a_killed_node_leaves_not_even_a_daemon(tmp_path):
    with start_bare_node(tmp_path, "sandbox") as (node, _):
        family = psutil.Process(node.pid).children(recursive=True)
        assert [process.name() for process in family].count("sleep") == 2
        node.send_signal(signal.SIGKILL)
        await eventually(lambda: not any(is_alive(process.pid) for process in family))


async def test_a_bubblewrap_that_fails_is_reported_and_functions_still_run(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    async with local_site(tmp_path / "home") as site:
        assert "no namespaces" in site.workers.notices()[0]
        assert await site.evaluate(await site.serving(site.group()), "1 + 1") == 2


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("bash", "#!/bin/sh\nprintf hello"),
        ("node", "module.exports = async () => ({status: 200, body: 'hello'})"),
    ],
)
async def test_other_languages_find_their_interpreters_and_libraries(site, language, code):
    install.require("node", "npm")
    worker = await site.serving(site.group(template=replace(PYTHON, image=f"builtin:{language}")), code=code)
    assert await site.call(worker) == (200, b"hello")
