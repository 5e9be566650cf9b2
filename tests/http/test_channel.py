from types import SimpleNamespace

from fissile.http.channel import BATCH_WRITES, Channel, WriteBatch


def batch_of(open_requests):
    """Gives the batch, what its loop would run at the end of the turn, a maker of channels, and all that they sent."""
    later, sent = [], []
    batch = WriteBatch(SimpleNamespace(call_soon=later.append))
    batch.open_requests = open_requests

    def channel():
        made = Channel()
        made.connection_made(SimpleNamespace(write=sent.append, is_closing=lambda: False))
        return made

    return batch, later, channel, sent


def test_a_lone_request_is_written_at_once_but_after_what_its_channel_holds():
    batch, later, channel, sent = batch_of(2)
    batch.add(one := channel(), b"first ")
    assert not sent
    batch.open_requests = 1
    batch.add(one, b"second")
    assert sent == [b"first second"]
    later.pop()()
    assert sent == [b"first second"]


def test_a_full_batch_goes_at_once_and_the_rest_at_the_end_of_the_turn():
    batch, later, channel, sent = batch_of(100)
    messages = [b"%d" % number for number in range(BATCH_WRITES + 3)]
    for message in messages:
        batch.add(channel(), message)
    assert sent == messages[:BATCH_WRITES]
    for flush in later:
        flush()
    assert sent == messages
