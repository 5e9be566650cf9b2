import shutil
from pathlib import Path

import pytest

from fissile.environments.catalog import BUILTINS
from tests.support.environments import LANGUAGES, build, serving
from tests.support.marks import long_but

pytestmark = pytest.mark.timeout(900)

EXAMPLES = Path(__file__).parents[2] / "examples"
FOLDER_ANSWERS = {
    "python": "1.5 MB\n",
    "node": "1.43MB\n",
    "bash": "1,500,000 bytes\n",
    "ruby": "1,500,000 bytes\n",
    "php": "1,500,000 bytes\n",
    "go": "1.5 MB\n",
}


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_single_file_answers(language, tmp_path):
    (source,) = (EXAMPLES / language).glob("hello.*")
    build(language, source, tmp_path / "deploy")
    with serving(language, tmp_path / "deploy") as server:
        assert server.call().text == "Hello, world!\n"


@pytest.mark.full
@pytest.mark.parametrize("language", long_but(BUILTINS, "python", "node", "bash"))
def test_the_folder_builds_and_a_second_build_installs_nothing(language, tmp_path):
    logs = []
    for attempt in ("first", "second"):
        source = shutil.copytree(EXAMPLES / language / "sizes", tmp_path / attempt)
        logs.append(build(language, source, tmp_path / "deploy", tmp_path / "cache"))
        shutil.rmtree(source)
        moved = (tmp_path / "deploy").rename(tmp_path / f"{attempt}.moved")
        with serving(language, moved) as server:
            assert server.call(target="/?bytes=1500000").text == FOLDER_ANSWERS[language], server.log
    if language != "bash":
        assert ["nothing to install" in log for log in logs] == [False, True]
