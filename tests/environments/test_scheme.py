"""Each language's own request has the scheme that the router or a proxy gave."""

import pytest

from tests.support.environments import serving

ASGI = """
    async def main(scope, receive, send):
        assert scope["type"] == "http"
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": scope["scheme"].encode()})
"""
PHP = "<?php function handler($c) { $c['response']->getBody()->write($c['request']->getUri()->getScheme()); }"
full = pytest.mark.full


@pytest.mark.parametrize(
    ("language", "code", "entry_point"),
    [
        ("python", "from flask import request\ndef main(): return request.scheme", ""),
        ("python", ASGI, ""),
        pytest.param("node", "module.exports = (c) => ({ status: 200, body: c.request.protocol })", "", marks=full),
        pytest.param("ruby", "def handler(context) = context.request.scheme", "", marks=full),
        pytest.param("php", {"a.php": PHP}, "a.php::handler", marks=full),
    ],
    ids=["wsgi", "asgi", "node", "ruby", "php"],
)
def test_the_scheme(language, code, entry_point):
    with serving(language, code, entry_point) as server:
        assert server.call(headers={"X-Forwarded-Proto": "https"}).text == "https"
        assert server.call().text == "http"
