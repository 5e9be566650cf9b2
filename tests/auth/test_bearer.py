import pytest

from fissile.auth import bearer


@pytest.mark.parametrize(
    ("header", "tokens", "admitted"),
    [
        ("Bearer one", ["one"], True),
        ("bEaReR  two ", ["one", "two"], True),
        ("Bearer ONE", ["one"], False),
        ("Basic one", ["one"], False),
        ("one", ["one"], False),
        ("Bearer \udcff", ["one"], False),
        ("Bearer ", [""], False),
        (None, [""], False),
    ],
)
def test_only_a_known_token_is_admitted(header, tokens, admitted):
    assert bearer.is_one_of({} if header is None else {"Authorization": header}, *tokens) == admitted
