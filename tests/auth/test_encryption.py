"""Encrypted control requests and replies."""

import random

import pytest

from fissile.auth.encryption import DecryptionError, decrypt, encrypt
from fissile.auth.keys import Keyring

OLD, ANNOUNCED, SWITCHED, NEW = Keyring(b"1"), Keyring(b"1", b"2"), Keyring(b"2", b"1"), Keyring(b"2")
TO = "pod-1", b"/sealed/v1/specialize"


@pytest.mark.parametrize("sender", [OLD, ANNOUNCED, SWITCHED, NEW])
@pytest.mark.parametrize("receiver", [OLD, ANNOUNCED, SWITCHED, NEW])
def test_one_key_in_common_decrypts_a_request_and_its_reply(sender, receiver):
    encrypted, senders = encrypt(sender, *TO, b"the order")
    if not set(sender.accepted) & set(receiver.accepted):
        with pytest.raises(DecryptionError):
            decrypt(receiver, *TO, encrypted)
        return
    request, receivers = decrypt(receiver, *TO, encrypted)
    assert (request, senders.decrypt(receivers.encrypt(b""))) == (b"the order", b"")


@pytest.mark.parametrize("other", [("pod-2", TO[1]), (TO[0], b"/sealed/v1/preload")])
def test_a_request_decrypts_only_where_it_was_sent(other):
    with pytest.raises(DecryptionError):
        decrypt(OLD, *other, encrypt(OLD, *TO, b"the order")[0])


def test_a_reply_fits_one_request_and_a_request_is_no_reply():
    (encrypted, first), (again, second) = encrypt(OLD, *TO, b"{}"), encrypt(OLD, *TO, b"{}")
    assert encrypted != again
    for false in (second.encrypt(b"{}"), encrypted[73:], b"{}"):
        with pytest.raises(DecryptionError):
            first.decrypt(false)


def test_nothing_that_was_changed_cut_or_made_up_opens():
    encrypted, chance = encrypt(OLD, *TO, b"the order")[0], random.Random(1)
    changed = [encrypted[:at] + bytes([encrypted[at] ^ 1]) + encrypted[at + 1 :] for at in range(len(encrypted))]
    cut = [encrypted[:at] for at in range(len(encrypted))]
    for false in [*changed, *cut, encrypted + b"\0", *(chance.randbytes(size) for size in range(300))]:
        with pytest.raises(DecryptionError):
            decrypt(OLD, *TO, false)
