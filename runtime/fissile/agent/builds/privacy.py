"""What a build is told in confidence, and the forms in which tools repeat it."""

import base64
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

MASK = "***"
# Shorter texts, such as `true` or `admin`, turn up by chance.
SHORTEST_HIDDEN, SHORTEST_CREDENTIAL = 6, 8

_URL = re.compile(r"[a-z][a-z0-9+.-]*://(?:([^\s/]*)@)?([^\s/,|?#]+)([^\s,|]*)", re.IGNORECASE)
_CREDENTIAL_NAME = re.compile("TOKEN|PASS|SECRET|AUTH|CREDENTIAL|KEY$", re.IGNORECASE)
_CREDENTIAL_IN_JSON = re.compile(r'"(?!username")[^"]*"\s*:\s*"([^"]+)"')
_BUNDLER_LOGIN = re.compile(r"BUNDLE_(?!MIRROR|BUILD|LOCAL)\w+__\w+")


def credentials(variables: Mapping[str, str]) -> dict[str, str]:
    """Passwords and tokens, each with the name of its variable. An archive may hold none."""
    found = ((text, name) for name, value in variables.items() for text in _credentials(name, value))
    return {text: name for text, name in found if len(text) >= SHORTEST_CREDENTIAL}


def hidden(variables: Mapping[str, str], authority: str = "") -> list[str]:
    """What a log may not show, the longest first. No text has a line break, as a log is masked by the line."""
    texts = set(authority.splitlines())
    for name, value in variables.items():
        texts |= {*value.splitlines(), *_credentials(name, value)}
        for _, host, path in _URL.findall(value):
            texts |= {host, host.rpartition(":")[0], host + path.rstrip("/")}
    lines = {line.strip() for text in texts for line in text.splitlines()}
    return sorted((line for line in lines if len(line) >= SHORTEST_HIDDEN), key=lambda line: (-len(line), line))


def _credentials(name: str, value: str) -> Iterator[str]:
    logins = [login for login, _, _ in _URL.findall(value) if login]
    if _BUNDLER_LOGIN.fullmatch(name):
        logins.append(value)
    for login in logins:
        user, _, password = login.partition(":")
        secret = password or user
        yield from (login, secret, unquote(secret), quote(unquote(secret), safe=""))
        yield base64.b64encode(unquote(f"{user}:{password}").encode()).decode()
    if _CREDENTIAL_NAME.search(name):
        yield value.strip()
        yield from _CREDENTIAL_IN_JSON.findall(value)
