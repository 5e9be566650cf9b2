import pytest

from fissile.base.errors import UserError
from fissile.node.state import load_or_create_secret


def test_a_secret_that_is_not_text_is_named_and_kept(tmp_path):
    (path := tmp_path / "secret").write_bytes(b"\xff\xfe\x80")
    with pytest.raises(UserError, match="secret is not UTF-8 text"):
        load_or_create_secret(path)
    assert path.read_bytes() == b"\xff\xfe\x80"
