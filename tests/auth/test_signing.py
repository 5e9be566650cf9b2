import pytest

from fissile.auth import signatures
from fissile.auth.keys import Keyring
from fissile.auth.tokens import LIFETIME_SECONDS, call_subject, sign, valid_until

KEYS = Keyring(b"example-master-secret").for_fission_service("router-internal")
SIGNATURE = "40c0ecaec7fe7b2376dae4a01c219eb8b6fc518f7c8c12874ada3b1fa07bee1e"
NOW = 1700000075
REQUEST = {"method": "POST", "target": "/fission-function/hello?x=1", "body_sha256": signatures.body_hash(b'{"a":1}')}


def test_signature_matches_fissions():
    assert KEYS.current.hex() == "e226fea07dd2bc58cdc2517d3ccc4fa82083fb3227c6c71e1054c88ab21d27ac"
    assert signatures.sign(KEYS, **REQUEST, now=NOW + 0.9) == {
        "X-Fission-Auth-Timestamp": "1700000075",
        "X-Fission-Auth-Signature": SIGNATURE,
    }


@pytest.mark.parametrize(
    ("change", "accepted"),
    [
        ({}, True),
        ({"now": NOW + 60}, True),
        ({"now": NOW - 60}, True),
        ({"keys": Keyring(b"new", KEYS.current)}, True),
        ({"keys": Keyring(b"new")}, False),
        ({"now": NOW + 61}, False),
        ({"now": NOW - 61}, False),
        ({"method": "PUT"}, False),
        ({"target": "/fission-function/hello?x=2"}, False),
        ({"body_sha256": signatures.body_hash(b"")}, False),
        *(({"timestamp": bad}, False) for bad in (None, "", "soon", "²", "9" * 5000, str(NOW + 30))),
        *(({"claimed": bad}, False) for bad in (None, "", "é", SIGNATURE[:-1])),
    ],
)
def test_verify(change, accepted):
    good = {"keys": KEYS, **REQUEST, "timestamp": str(NOW), "claimed": SIGNATURE, "now": NOW}
    assert signatures.verify(**good | change) is accepted


OLD, ROTATING, NEW = Keyring(b"old"), Keyring(b"new", b"old"), Keyring(b"new")


@pytest.mark.parametrize(
    ("sender", "agent", "holds"),
    [(OLD, ROTATING, True), (ROTATING, OLD, True), (ROTATING, NEW, True), (NEW, ROTATING, True), (OLD, NEW, False)],
)
def test_a_signed_token_holds_whichever_side_rotates_first(sender, agent, holds):
    token = sign(sender, "worker", b"subject", NOW)
    assert valid_until(agent, "worker", b"subject", token) == (NOW + LIFETIME_SECONDS if holds else 0)


def test_a_signed_token_is_bound_to_its_worker_subject_and_expiry():
    subject = call_subject("rev-1")
    token = sign(NEW, "worker", subject, NOW)
    assert not valid_until(NEW, "other", subject, token)
    assert not valid_until(NEW, "worker", call_subject("rev-2"), token)
    for false in (b"9" + token, token.partition(b".")[0], b"", b"..", b"9" * 5000 + b".a"):
        assert not valid_until(NEW, "worker", subject, false)
