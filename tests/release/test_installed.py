"""The last commit, installed from a wheel by pip and from a git URL by uv.

tests/cluster/test_guide.py installs the platform from a wheel.
"""

import os
import re
import subprocess

import pytest

from fissile.console.server import STATIC
from fissile.images import tags
from fissile.settings.router import RouterSettings, Tracing
from fissile.testing.node import Node
from tests.harness import images, install
from tests.harness.shell import ROOT, run
from tests.release import installing
from tests.support import pages
from tests.support.settings import as_variable
from tests.support.terminal import in_a_terminal

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]

HEAVY = {"pulumi", "pulumi_kubernetes", "kubernetes", "grpc", "botocore", "aiokafka", "aio_pika", "nats", "pytest"}
MOST_MEGABYTES = 140  # 20 of them are the two libraries that encrypt, and 15 are debugpy


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    install.require("git")
    folder = tmp_path_factory.mktemp("installs")
    run("git", "clone", "--quiet", ROOT, folder / "clone")
    wheel = installing.wheel_of(folder / "clone", folder / "dist")
    return {
        "wheel": installing.install(wheel, folder / "wheel", with_pip=True),
        "git": installing.install(f"git+{(folder / 'clone').as_uri()}", folder / "git"),
    }


@pytest.fixture(params=["wheel", "git"])
def bin_(request, installs):
    return installs[request.param]


@pytest.fixture
def shell(bin_, tmp_path):
    """A user's, with the install first on PATH and not this project's environment at all."""
    variables = Node(tmp_path / "home").variables | installing.APART | {"PATH": f"{bin_}:{os.defpath}", "no_proxy": "*"}

    def ask(line):
        options = {"env": variables, "cwd": tmp_path, "text": True, "timeout": 900}
        return subprocess.run(line, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options).stdout

    ask.variables = variables
    return ask


def packages(bin_):
    return next(bin_.parent.glob("lib/*/site-packages"))


def test_both_hold_the_same_files_and_nothing_heavy(installs):
    def ours(site):
        found = (path for name in ("fissile", "fissile_pulumi") for path in (site / name).rglob("*"))
        return {path.relative_to(site): path.read_bytes() for path in found if path.is_file() and path.suffix != ".pyc"}

    by_wheel, by_git = map(packages, installs.values())
    assert ours(by_wheel) == ours(by_git) != {}
    assert not HEAVY & {path.name for path in by_git.iterdir()}
    assert sum(path.lstat().st_size for path in installs["git"].parent.rglob("*")) < MOST_MEGABYTES << 20


def test_start_serves_a_function(bin_, shell, tmp_path):
    (tmp_path / "hi.py").write_text("import flask, os\n\ndef main():\n    return os.path.realpath(flask.__file__)\n")
    command = [bin_ / "fissile", "start", "--port", "0", "--api-port", "0"]
    with in_a_terminal(command, tmp_path / "log", env=shell.variables, cwd=tmp_path) as (_, printed):
        printed("Fissile is running")
        assert shell('curl -s "$(fissile deploy -v 0 hi.py)"').startswith(f"{bin_.parent}/")
        with in_a_terminal([bin_ / "fissile", "console", "--port", "0"], tmp_path / "link", env=shell.variables) as (
            _,
            said,
        ):
            url, token = said(r"(http://\S+)(/\?token=\S+)").groups()
            assert "/static/console.js" in shell(f"curl -sfL -b '' '{url}{token}'")
            assert shell(f"curl -sf {url}/static/console.js") == (STATIC / "console.js").read_text()


@pytest.mark.parametrize("bin_", ["wheel"], indirect=True)
def test_the_tutorial_needs_only_what_make_start_installs(bin_, shell, tmp_path):
    """That is Fissile with no extra, in a `.venv` that the second terminal has yet to put on its PATH."""
    (tmp_path / ".venv").symlink_to(bin_.parent)
    variables = shell.variables | {"PATH": os.defpath, "HOME": str(tmp_path)}
    command = [bin_ / "fissile", "start", "--example", ROOT / "examples/hello", "--port", "0", "--api-port", "0"]
    with in_a_terminal(command, tmp_path / "log", env=variables, cwd=tmp_path) as (_, printed):
        pages.follow(ROOT / "docs/start/tutorial.md", tmp_path, variables, printed(r"^curl (\S+)/hello$")[1])


@pytest.mark.long
def test_images_push(installs, registry, tmp_path):
    """The second finds the first one's image, as its tag is a hash of what it is built from."""
    words = "images", "push", registry, "--only=platform", f"--base={images.base_of('platform')}", "--engine=buildah"
    options = {"env": os.environ | installing.APART, "cwd": tmp_path, "capture_output": True, "text": True}
    first, second = (subprocess.run([one / "fissile", *words], **options).stderr for one in installs.values())
    assert f"Pushed {tags.parse_repository(registry)}:platform-" in first
    assert "is there already" in second


@pytest.mark.parametrize(
    ("extra", "code"),
    [
        ("pulumi", "import fissile_pulumi"),
        ("queues", "from fissile.services.queues.brokers import adapter_for; adapter_for('kafka')"),
        ("oidc", "from fissile.kube import kubeconfig; kubeconfig._by_provider(['config'], 'context')"),
    ],
)
def test_a_missing_extra_is_named(shell, extra, code):
    assert re.search(rf"Run `\S+ -m .*pip install .*'fissile\[{extra}\]'`", shell(f'python -c "{code}"'))


@pytest.mark.long
def test_the_command_that_it_names_adds_the_extra_and_keeps_the_install(bin_, shell):
    name, value = as_variable(RouterSettings(tracing=Tracing(endpoint="http://127.0.0.1:1")))
    said = shell(f"{name}='{value}' timeout 120 fissile start --port 0 --api-port 0")
    origin = next(packages(bin_).glob("fissile-*/direct_url.json"))
    before, pins = origin.read_text(), ROOT / "constraints.txt"
    assert "Traceback" not in said
    run("sh", "-c", re.search("Run `(.+)`", said)[1] + f" --constraint {pins}", env=installing.APART, cwd=bin_)
    assert shell("python -c 'import fissile.services.router.tracing'") == ""
    assert origin.read_text() == before
