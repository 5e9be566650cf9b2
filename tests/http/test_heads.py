import pytest

from fissile.http.heads import BadMessage, FieldFilter, RequestHead, Response, field


def head(*lines, start=b"GET / HTTP/1.1"):
    return b"\r\n".join([start, b"Host: a", *lines, b"", b""])


def test_only_end_to_end_headers_remain():
    request = RequestHead(
        head(
            b"CONNECTION: keep-alive, X-Hop, content-length",
            b"x-hop: 1",
            b"Keep-Alive: timeout=5",
            b"Accept:  */* ",
            b"TE: trailers",
            b"Proxy-Connection: close",
            b"fissile-agent: busy",
            b"Content-Length: 3 ",
            b"Tea: green",
        )
    )
    assert request.fields == b"Accept:  */* \r\nTea: green\r\n"
    assert (request.length, request.agent_header, request.host) == (3, b"busy", b"a")
    assert (request.get(b"accept"), request.get(b"ea")) == (b"*/*", None)


@pytest.mark.parametrize(
    ("lines", "upgrade"),
    [
        ([b"Connection: Upgrade", b"Upgrade: websocket"], b"websocket"),
        ([b"Connection: keep-alive, Upgrade", b"Upgrade: websocket"], b"websocket"),
        ([b"Upgrade: websocket"], None),
        ([b"Connection: Upgrade, HTTP2-Settings", b"Upgrade: h2c", b"HTTP2-Settings: AA"], None),
        ([b"Connection: Upgrade", b"Upgrade: websocket", b"Content-Length: 1"], None),
    ],
)
def test_upgrade(lines, upgrade):
    request = RequestHead(head(*lines))
    assert (request.upgrade, request.fields) == (upgrade, b"")


@pytest.mark.parametrize(
    ("version", "lines", "kept"),
    [
        (b"1.1", [], True),
        (b"1.1", [b"Connection: Close"], False),
        (b"1.1", [b"Connection: TE, close", b"Connection: keep-alive"], False),
        (b"1.1", [b"Connection: closet"], True),
        (b"1.0", [], False),
        (b"1.0", [b"Connection: keep-alive", b"Connection: close"], False),
    ],
)
def test_keep_alive(version, lines, kept):
    assert RequestHead(head(*lines, start=b"GET / HTTP/" + version)).keep_alive is kept
    assert Response(head(*lines, start=b"HTTP/%b 204 No Content" % version)).keep_alive is kept


@pytest.mark.parametrize(
    ("target", "host", "path"),
    [(b"http://b:80/x?y", b"b:80", b"/x?y"), (b"HTTP://b", b"b", b"/"), (b"http://u@b?y", b"b", b"/?y")],
)
def test_an_absolute_target_becomes_a_host_and_a_path(target, host, path):
    request = RequestHead(head(start=b"GET %b HTTP/1.1" % target))
    assert (request.host, request.target) == (host, path)


@pytest.mark.parametrize(
    "bad",
    [
        head(b"Content-Length: 1", b"Content-Length: 2"),
        head(b"Content-Length: 1", b"Transfer-Encoding: chunked"),
        head(b"Transfer-Encoding: chunked", b"Content-Length: 1"),
        head(b"Transfer-Encoding: chunked", b"Transfer-Encoding: chunked"),
        head(b"Transfer-Encoding:", b"Content-Length: 1"),
        *(head(b"Content-Length: " + length) for length in (b"", b"-1", b"+1", b"1_0", b"0x1", b"1, 1", b"9" * 30)),
        head(b"Content-Length: " + b"0" * 5000),
        *(head(b"Transfer-Encoding: " + coding) for coding in (b"gzip, chunked", b"identity", b"chunked, gzip")),
        head(b"Content-Length : 1"),
        head(b"A: b", b" folded"),
        head(b"A:", b"\tfolded"),
        head(b"A: b\nContent-Length: 1"),
        head(b"A: b\rContent-Length: 1"),
        head(b"A: \0"),
        head(b"Host: b"),
        head(b"Transfer-Encoding: chunked", start=b"POST / HTTP/1.0"),
        b"GET / HTTP/1.1\r\n\r\n",
        *(head(start=line) for line in (b"GET /", b"GET / HTTP/2.0", b"GET  / HTTP/1.1", b"GET * HTTP/1.1")),
        head(start=b"CONNECT a:443 HTTP/1.1"),
        head(start=b"GET ftp://a/ HTTP/1.1"),
    ],
)
def test_a_head_that_could_be_read_two_ways_is_refused(bad):
    with pytest.raises(BadMessage):
        RequestHead(bad)


@pytest.mark.parametrize(
    "bad",
    [
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked",
        b"HTTP/1.1 200 OK\r\nContent-Length: " + b"0" * 5000,
        b"HTTP/1.1 200 OK\r\nA: b\nFissile-Agent: busy",
        b"HTTP/1.1 200 OK\nFissile-Agent: busy",
        b"HTTP/1.1 200 OK\rFissile-Agent: busy",
        b"HTTP/1.1 099 Low",
        b"HTTP/2.0 200 OK",
        b"hello",
    ],
)
def test_a_malformed_response_is_refused(bad):
    with pytest.raises(BadMessage):
        Response(bad + b"\r\n\r\n")


def test_a_filter_ignores_case_and_underscores():
    remove = FieldFilter(names=[b"x-real-ip"], prefixes=[b"x-fission-"])
    fields = b"X_Fission_Params_A: 1\r\nKeep: x-fission-\r\nX-REAL-IP: 2\r\nX-Real-Ipx: 3\r\nx-fission-b: 4\r\n"
    assert remove(fields) == b"Keep: x-fission-\r\nX-Real-Ipx: 3\r\n"
    assert remove(b"X-Real-Ip: 1\r\n") == remove(b"") == b""
    assert FieldFilter()(fields) == fields


def test_text_in_a_field_stays_text():
    assert field(b"A", b"b\r\nC: d") == b"A: b%0D%0AC: d\r\n"
    with pytest.raises(ValueError, match="header name"):
        field(b"A: b", b"c")
