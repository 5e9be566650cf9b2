"""Multiplexed calls: frames survive any split, and the checks of their heads agree with the HTTP parser."""

from fissile.http.heads import BadMessage, RequestHead, Response
from fissile.http.multiplex.frames import MAX_FRAME_BYTES, FrameReader, FrameWriter, match_call, match_response_fields
from tests.fuzz.mutations import mutated

FIELDS = b"Accept: */*\r\nCookie: a=b; c=\xc3\xbc\r\nTE-x:\r\nhosts:\t1 \r\n"
HOP = [b"Host: a\r\n", b"content-LENGTH: 1\r\n", b"Connection: accept\r\n", b"te: x\r\n", b"Fissile-Agent: busy\r\n"]
PIECES = [*(bytes([byte]) for byte in b"\r\n\t :\0\x0c\x7f\xff(/*?#"), b"\r\n", b"\r\n ", *HOP]


def parsed(kind, head):
    """None if the parser refuses it, or would not take it for one whole head."""
    try:
        return kind(head) if head.find(b"\r\n\r\n") == len(head) - 4 else None
    except BadMessage:
        return None


def split(chance, data):
    cuts = sorted(chance.choices(range(len(data) + 1), k=chance.choice([0, 1, 5, 60])))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def written(frames):
    writes = []
    writer = FrameWriter(writes.append)
    for frame in frames:
        writer.add(*frame, False)
    writer.flush()
    return b"".join(writes)


def some_frames(chance):
    def blob():
        return chance.randbytes(chance.choice([0, 0, 1, 30, 300]))

    numbers = chance.getrandbits
    return [(numbers(8), numbers(64), numbers(16), numbers(40) - 2, blob(), blob()) for _ in range(chance.randrange(9))]


async def test_frames_arrive_whole_however_they_are_split(holds):
    def draw(chance):
        return (frames := some_frames(chance)), split(chance, written(frames))

    def check(case):
        reader = FrameReader()
        assert [frame for piece in case[1] for frame in reader.feed(piece)] == case[0]

    holds(check, draw, 300)


async def test_damaged_frames_are_refused_or_bounded(holds):
    def check(pieces):
        reader = FrameReader()
        try:
            frames = [frame for piece in pieces for frame in reader.feed(piece)]
        except BadMessage:
            return False
        assert all(len(head) + len(body) <= MAX_FRAME_BYTES for *_, head, body in frames)
        assert b"".join(pieces).startswith(written(frames))
        return True

    holds(check, lambda chance: split(chance, mutated(chance, written(some_frames(chance)), PIECES)), 300)


def test_an_agent_takes_what_a_router_has_parsed_and_nothing_that_would_parse_otherwise(holds):
    def check(case):
        target, fields = case
        request = parsed(RequestHead, b"GET %b HTTP/1.1\r\nHost: h\r\n%b\r\n" % case)
        if request:
            assert match_call(b"call x\r\nGET %b\r\n%b" % (request.target, request.fields))
        found = match_call(b"call x\r\nGET %b\r\n%b" % case)
        if found and found[3] == target != b"*":
            assert request and (request.target, request.fields, request.length) == (target, fields, 0)
        return bool(found)

    def draw(chance):
        if chance.random() < 0.3:
            return mutated(chance, b"/a/b%20c?d=e", PIECES, 1), FIELDS
        return b"/", mutated(chance, FIELDS, PIECES, 2)

    holds(check, draw, 2000)


def test_a_router_takes_exactly_the_fields_that_a_parsed_response_can_have(holds):
    def check(fields):
        response = parsed(Response, b"HTTP/1.1 200 OK\r\n%b\r\n" % fields)
        assert response is None or match_response_fields(response.fields)
        is_taken = match_response_fields(fields) is not None
        assert is_taken == (response is not None and response.fields == fields)
        return is_taken

    holds(check, lambda chance: mutated(chance, FIELDS, PIECES, 2), 2000)
