"""The header of a call, on a worker's own port and on a port that several workers share."""

import time

import pytest

from fissile.auth.authenticator import RequestAuthenticator
from fissile.auth.keys import Keyring
from fissile.auth.tokens import call_subject, sign

KEYS = Keyring(b"new", b"old")


@pytest.mark.parametrize(
    ("is_shared", "header", "signed_for", "expected"),
    [
        (False, b"call rev %b", ("worker-1", "rev"), ("", "rev")),
        (False, b"call rev %b", ("worker-2", "rev"), None),
        (False, b"call other %b", ("worker-1", "rev"), None),
        (False, b"call worker-1 rev %b", ("worker-1", "rev"), None),
        (True, b"call worker-2 rev %b", ("worker-2", "rev"), ("local:worker-2", "rev")),
        (True, b"call worker-3 rev %b", ("worker-2", "rev"), None),
        (True, b"call rev %b", ("worker-1", "rev"), None),
        (True, b"call worker-2 %b", ("worker-2", ""), None),
        (True, b"call worker-2 two words %b", ("worker-2", "two words"), None),
    ],
)
def test_a_call_is_accepted_only_as_it_was_signed(is_shared, header, signed_for, expected):
    authenticator = RequestAuthenticator("worker-1", lambda: KEYS, "local:{}".format if is_shared else None)
    recipient, revision = signed_for
    header %= sign(KEYS, recipient, call_subject(revision), time.time())
    for _ in ("new", "cached"):
        call = authenticator.verify_call(header)
        assert (call and (call.address, call.revision)) == expected
