"""Redaction: masks secret values in a text that code wrote, such as an error or a build's output.

Escapes are undone in the text, and not applied to the values, as each language escapes other characters.
"""

import base64
import html
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, takewhile
from urllib.parse import quote, unquote

MASK = "***"
MAX_PIECES = 5000  # beyond that a search would hold up everybody else
WITHHELD = "(withheld, as the Secrets are too large to search for)"
_ESCAPE_LAYERS = 2  # as in the repr of a JSON text
_SHORTEST_ANYWHERE = 4  # a shorter value is masked only as a word of its own
_SHORTEST_PART = 6  # a shorter line or host name turns up by chance
_END = 24  # either end of a long value gives it away, where a message was cut short
_BOOLEANS = frozenset(("0", "1", "true", "false", "yes", "no", "on", "off"))

_URL = re.compile(r"[a-z][a-z0-9+.-]{0,30}://(?:([^\s/]*)@)?([^\s/,|?#]+)([^\s,|]*)", re.IGNORECASE)
_CREDENTIAL_NAME = re.compile("TOKEN|PASS|SECRET|AUTH|CREDENTIAL|KEY$", re.IGNORECASE)
_CREDENTIAL_IN_JSON = re.compile(r'"(?!username")[^"]*"\s*:\s*"([^"]+)"')
_CREDENTIAL_SETTING = re.compile(
    r"""(?:(?:TOKEN|PASS|SECRET|AUTH|CREDENTIAL)[\w.-]{0,32}|KEY)["']? *[=:] *(?:"([^"\n]+)|'?([^\s"'&;,{\[]+))""",
    re.IGNORECASE,
)
_BUNDLER_CREDENTIAL = re.compile(r"BUNDLE_(?!MIRROR|BUILD|LOCAL)\w+__\w+")

_Span = tuple[int, int]


class Redactor:
    def __init__(self, values: Iterable[tuple[str, bytes]]) -> None:
        """Each value comes with the name of its key or variable."""
        self._pieces = set(islice(_distinct(values), MAX_PIECES + 1))

    def __call__(self, text: str) -> str:
        if not (text and self._pieces):
            return text
        if len(self._pieces) > MAX_PIECES:
            return WITHHELD + "\n" * text.endswith("\n")
        data, at = text.encode(errors="replace"), 0
        kept: list[bytes] = []
        for start, end in sorted(self._spans(data, _ESCAPE_LAYERS)):
            if start > at or not kept:
                kept.append(data[at:start])
            at = max(at, end)
        return MASK.encode().join([*kept, data[at:]]).decode(errors="replace")

    def _spans(self, data: bytes, layers: int) -> list[_Span]:
        spans = [span for piece in self._pieces for span in _find(piece, data)]
        for pattern, decode in _ESCAPES if layers else ():
            decoded, count = pattern.subn(decode, data)
            if count and (inner := self._spans(decoded, layers - 1)):
                origins = _origins(pattern, decode, data)
                spans += [(origins[start], origins[end]) for start, end in inner]
        return spans


def credentials(name: str, value: str) -> Iterator[str]:
    """The passwords and tokens in a value, as the tools that use them would write them."""
    logins = [login for login, _, _ in _URL.findall(value) if login]
    if _BUNDLER_CREDENTIAL.fullmatch(name):
        logins.append(value)
    for login in logins:
        user, _, password = login.partition(":")
        secret = password or user
        yield from (login, secret, unquote(secret), quote(unquote(secret), safe=""))
        yield base64.b64encode(unquote(f"{user}:{password}").encode()).decode()
    if _CREDENTIAL_NAME.search(name):
        yield value.strip()
        yield from _CREDENTIAL_IN_JSON.findall(value)


def _distinct(values: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
    seen = {b""}
    for piece in (piece for name, value in values for piece in _pieces(name, value)):
        if piece not in seen:
            seen.add(piece)
            yield piece


def _pieces(name: str, value: bytes) -> Iterator[bytes]:
    text = value.decode(errors="replace")
    if text.strip().lower() in _BOOLEANS:
        return
    secrets = {text.strip(), *credentials(name, text)}
    secrets |= {quoted or bare for quoted, bare in _CREDENTIAL_SETTING.findall(text)}
    secrets = {one for one in secrets if one.lower() not in _BOOLEANS}
    parts = {line.strip() for line in text.splitlines()}
    for _, host, path in _URL.findall(text):
        parts |= {host, host.rpartition(":")[0], host + path.rstrip("/")}
    for one in secrets | {part for part in parts if len(part) >= _SHORTEST_PART}:
        yield one.encode()
        if not one.isascii():  # `\xe9` stands for a character in a string, and for a byte in bytes
            yield b"".join(char.encode("latin-1" if char <= "\xff" else "utf-8") for char in one)
    for whole in {value, *(one.encode() for one in secrets)}:
        yield whole.strip()
        yield from _encoded(whole)


def _encoded(value: bytes) -> Iterator[bytes]:
    """In hex and in base64, also as a part of something longer, where it may start at any of three bytes."""
    forms = base64.encodebytes(value).split() if len(value) < 4096 else []
    forms = [line for line in forms if len(line) >= _END] + [base64.b64encode(value).rstrip(b"=")]
    if len(value) >= _SHORTEST_ANYWHERE:
        yield from (value.hex().encode(), value.hex().upper().encode())
        for shift in range(3):
            shifted, start = base64.b64encode(bytes(shift) + value), (shift * 4 + 2) // 3
            # The last character also depends on what follows, if anything does.
            forms += [shifted[start:].rstrip(b"="), shifted[start : (shift + len(value)) * 4 // 3]]
    for form in forms:
        yield from (form, form.translate(bytes.maketrans(b"+/", b"-_")))


def _find(piece: bytes, data: bytes) -> Iterator[_Span]:
    head, tail, at = piece[:_END], piece[-_END:], 0
    while (start := data.find(head, at)) >= 0:
        at = start + _common_length(piece, memoryview(data)[start:])
        is_in_a_word = data[start - 1 : start].isalnum() or data[at : at + 1].isalnum()
        if len(piece) >= _SHORTEST_ANYWHERE or not is_in_a_word:
            yield start, at
    at = len(data) if len(piece) > _END else 0
    while (start := data.rfind(tail, 0, at)) >= 0:
        end = start + _END
        at = end - _common_length(reversed(piece), reversed(memoryview(data)[:end]))
        yield at, end


def _common_length(one: Iterable[int], other: Iterable[int]) -> int:
    return sum(takewhile(bool, map(operator.eq, one, other)))


def _origins(pattern: re.Pattern[bytes], decode: Callable[[re.Match[bytes]], bytes], data: bytes) -> list[int]:
    """Where in `data` each byte of the decoded text began, and where that text ends."""
    origins: list[int] = []
    at = 0
    for match in pattern.finditer(data):
        origins += [*range(at, match.start()), *[match.start()] * len(decode(match))]
        at = match.end()
    return [*origins, *range(at, len(data) + 1)]


_CONTROLS = dict(zip(b"abefnrtv0", b"\a\b\x1b\f\n\r\t\v\0", strict=True))


def _unbackslash(match: re.Match[bytes]) -> bytes:
    if units := match["utf16"]:
        return bytes.fromhex(units.replace(b"\\u", b"").decode()).decode("utf-16-be", "replace").encode()
    if point := match["long"] or match["braced"]:
        return chr(min(int(point, 16), 0x10FFFF)).encode(errors="replace")
    if match["hex"] or match["octal"]:
        return bytes([int(match["hex"], 16) if match["hex"] else int(match["octal"], 8)])
    return bytes([_CONTROLS.get(match["char"][0], match["char"][0])])


_BACKSLASHED = (
    rb"(?P<utf16>(?:\\u[dD][89abAB]X{2})?\\uX{4})"
    rb"|\\(?:U(?P<long>X{8})|u\{(?P<braced>X{1,6})\}|x(?P<hex>X{2})|(?P<octal>[0-3][0-7]{2})|(?P<char>.))"
)
_ESCAPES: tuple[tuple[re.Pattern[bytes], Callable[[re.Match[bytes]], bytes]], ...] = (
    (re.compile(_BACKSLASHED.replace(b"X", b"[0-9a-fA-F]")), _unbackslash),
    (re.compile(rb"%([0-9a-fA-F]{2})|\+"), lambda match: bytes([int(match[1], 16)]) if match[1] else b" "),
    (re.compile(rb"%([0-9a-fA-F]{2})"), lambda match: bytes([int(match[1], 16)])),
    (re.compile(rb"&#?\w{2,8};"), lambda match: html.unescape(match[0].decode()).encode()),
    (re.compile(rb"""'\\''|'"'"'"""), lambda _: b"'"),  # a shell's trace
)
