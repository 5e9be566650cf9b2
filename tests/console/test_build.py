"""The page's source passes its checks, and what is shipped is what it builds. `make console` brings both up to date."""

import pytest

from fissile.console.server import STATIC
from tests.support.console import SOURCE, npm
from tools import console_types


def test_the_pages_types_are_the_servers(capsys):
    console_types.main()
    assert capsys.readouterr().out == (SOURCE / "src" / "types.ts").read_text()


@pytest.mark.full
def test_it_passes_the_type_check_and_the_linter():
    done = npm("run", "check")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.full
def test_the_shipped_files_are_built_from_the_source(tmp_path):
    done = npm("run", "build", "--", tmp_path)
    assert done.returncode == 0, done.stderr
    shipped, built = ({file.name: file.read_bytes() for file in folder.iterdir()} for folder in (STATIC, tmp_path))
    assert [name for name in shipped | built if shipped.get(name) != built.get(name)] == []
