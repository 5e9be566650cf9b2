import base64
import html
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest

from fissile.base.redaction import MAX_PIECES, WITHHELD, Redactor

VALUES = ["Zq7\\n'\"<é€😀 +%41/\tXw9", "Zq7\nXw9", "Zq7 Xw9", "Zq7\\\\Xw9"]
FORMS = {
    "plain": str,
    "repr": repr,
    "ascii": ascii,
    "bytes": lambda text: repr(text.encode()),
    "json": json.dumps,
    "php": lambda text: json.dumps(text).replace("/", "\\/"),
    "go": lambda text: json.dumps(text, ensure_ascii=False).replace("<", "\\u003c"),
    "url": quote,
    "url with plus": lambda text: quote(text, safe="+"),
    "form": quote_plus,
    "html": html.escape,
    "shell": shlex.quote,
    "repr of json": lambda text: repr(json.dumps(text)),
    "json in a url": lambda text: quote(json.dumps(text)),
}


def masked(text, value, name="value"):
    return Redactor([(name, value if isinstance(value, bytes) else value.encode())])(text)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_an_escaped_value_is_masked_whole(form):
    for value in VALUES:
        assert masked(f"é\\n%20 {form(f'a b{value}c')}.", value) == f"é\\n%20 {form('a bMASKc')}.".replace(
            "MASK", "***"
        )


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes, base64.b16encode])
@pytest.mark.parametrize("before", [b"", b"u", b"u:"])
def test_so_is_an_encoded_one(encode, before):
    value = b"\xfb\xff\xfe binary key"
    shown = masked(encode(before + value + b"!").decode(), value)
    assert "***" in shown and len(shown.strip().rstrip("=")) <= 10
    assert masked(repr(value), value) == "b'***'"


@pytest.mark.parametrize(
    ("value", "text", "shown"),
    [
        ("k47", "k47, pack47, 'k47', \\nk47", "***, pack47, '***', \\n***"),
        ("4711", "pin4711", "pin***"),
        ("ab\n", "YWI= YWIK ab", "***= *** ***"),
        ("true", "true or false", "true or false"),
        ("", "nothing", "nothing"),
        ("pg://app:pw@db.internal/shop", "pw for app at db.internal", "*** for app at ***"),
        ('{\n"user": "app",\n"db": {"password": "a b"}\n}', "{a b} for app", "{***} for app"),
        ("host=h password=pw1 secure=true", "pw1 at h", "*** at h"),
        ("abcdefghijklmnopqrstuvwxyz0123456789", "'abcdefghijklmnopqrstuvwxyz01...", "'***..."),
        ("abcdefghijklmnopqrstuvwxyz0123456789", "hijklmnopqrstuvwxyz0123456789 ends", "*** ends"),
    ],
)
def test_short_values_and_parts_of_long_ones(value, text, shown):
    assert masked(text, value) == shown


def test_a_text_is_withheld_when_there_is_too_much_to_search_for():
    assert masked("harmless", "\n".join(f"line-{number}" for number in range(MAX_PIECES))) == WITHHELD
