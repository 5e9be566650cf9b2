"""How redirects and cookies are moved under a mount path, and how a proxy's words are read."""

import random
import time
from urllib.parse import urljoin, urlsplit

import pytest
from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from fissile.model.resources.httptrigger import EVERY_METHOD
from fissile.services.router.messages.mounts import Mount
from fissile.services.router.messages.origins import Origin, forwarded_elements

ORIGIN = Origin(b"https", b"a.test", ())


def mount(is_bare=False, prefix=b"/shop"):
    return Mount(ORIGIN, prefix, is_bare, lambda url: False)


@pytest.mark.parametrize(
    ("given", "moved", "from_bare"),
    [
        ("/", "/shop/", None),
        ("/login?next=/a#b", "/shop/login?next=/a#b", None),
        ("/shopping", "/shop/shopping", None),
        ("/shop?a", "/shop?a", None),
        ("/%73hop/a", "/%73hop/a", None),
        ("login", "login", "/shop/login"),
        ("?page=2", "?page=2", "/shop/?page=2"),
        ("https://A.test:443/a", "https://A.test:443/shop/a", None),
        ("http://a.test", "https://a.test/shop/", None),
        ("//a.test/a", "//a.test/shop/a", None),
        ("https://a.test:8443/a", "https://a.test:8443/a", None),
        ("https://a.test@b.test/a", "https://a.test@b.test/a", None),
        ("//b.test/a", "//b.test/a", None),
        ("myapp://a.test/a", "myapp://a.test/a", None),
        ("mailto:a@b.test", "mailto:a@b.test", None),
    ],
)
def test_a_redirect(given, moved, from_bare):
    assert mount().location(given.encode()).decode() == moved
    assert mount(is_bare=True).location(given.encode()).decode() == (from_bare or moved)


@pytest.mark.parametrize(
    ("given", "moved", "from_bare"),
    [
        ("a=1; path=/; HttpOnly", "a=1; HttpOnly; Path=/shop", None),
        ("a=1;Path = /admin ", "a=1; Path=/shop/admin", None),
        ("a=1; Path=/shop/", "a=1; Path=/shop", None),
        ("a=1; Path=/shop/x; Path=/", "a=1; Path=/shop", None),
        ("path=/x", "path=/x", "path=/x; Path=/shop"),
        ("a=1; Path=x", "a=1; Path=x", "a=1; Path=/shop"),
        ("a=1; Pathless", "a=1; Pathless", "a=1; Pathless; Path=/shop"),
        ("a=1; Domain=.A.test; Path=/", "a=1; Domain=.A.test; Path=/shop", None),
        ("a=1; Domain=test; Path=/", "a=1; Domain=test; Path=/", None),
        ("__Host-a=1; Secure; Path=/", "__Host-a=1; Secure; Path=/", None),
    ],
)
def test_a_cookie(given, moved, from_bare):
    assert mount().cookie(given.encode()).decode() == moved
    assert mount(is_bare=True).cookie(given.encode()).decode() == (from_bare or moved)


def test_at_the_root_only_the_scheme_is_mended():
    kept = b"Set-Cookie: a=1; Path=/\r\nReferrer-Policy: no-referrer\r\nX-Location: /a\r\nlocation: /a\r\n"
    assert mount(prefix=b"").moved(kept + b"Location: http://a.test/b\r\n") == kept + b"Location: https://a.test/b\r\n"


def test_no_redirect_changes_its_host_and_any_text_is_read():
    rng, pieces = random.Random(1), [*'/?#.:@;=,"%a ', "//", "..", "a.test", "https:", "path", "for"]
    for _ in range(5000):
        text, one = "".join(rng.choices(pieces, k=rng.randint(1, 7))).strip(), mount(rng.random() < 0.5)
        before, after = (urljoin("https://a.test/shop", url) for url in (text, one.location(text.encode()).decode()))
        assert urlsplit(before).netloc == urlsplit(after).netloc, text
        assert one.cookie(cookie := one.cookie(b"a=1;" + text.encode())) == cookie
        assert all(forwarded_elements(text.encode()))


def test_a_long_header_does_not_stall_the_router():
    gap, began = b" " * 60_000, time.process_time()
    for line in (b"Location: /a%bb", b"Set-Cookie: a=1; Path=/a%bb", b"Set-Cookie: a=1; Path%bb"):
        assert gap in mount().moved(line % gap + b"\r\n")
    assert not list(forwarded_elements(b"a" * 60_000))
    assert time.process_time() - began < 1


def test_every_method_is_one_that_the_parser_takes():
    for method in [*EVERY_METHOD - {"CONNECT"}]:
        HttpRequestParser(None).feed_data(f"{method} / HTTP/1.1\r\n\r\n".encode())
    with pytest.raises((HttpParserError, HttpParserUpgrade)):
        HttpRequestParser(None).feed_data(b"BREW / HTTP/1.1\r\n\r\n")
