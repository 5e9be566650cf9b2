import sys
from types import SimpleNamespace

import pytest

from fissile.cli.framework import output


@pytest.mark.parametrize(
    ("stream", "show", "written"),
    [
        ("stdout", output.line, "hello\n"),
        ("stderr", output.say, "hello\n"),
        ("stderr", output.warn, "Warning: hello\n"),
        ("stderr", output.error, "Error: hello\n"),
    ],
)
def test_a_line_is_one_write_so_that_no_thread_can_split_it(monkeypatch, stream, show, written):
    writes = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, stream, SimpleNamespace(write=writes.append, flush=lambda: None, isatty=lambda: False))
        patch.setattr(output, "verbosity", 1)
        show("hello")
    assert [text for text in writes if text] == [written]
