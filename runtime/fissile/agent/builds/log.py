"""A build's log, with secrets masked and terminal codes removed, and which of its variables are secrets."""

import base64
import codecs
import re
from collections.abc import Callable, Iterable, Mapping

from fissile.base import redaction

MAX_CHARACTERS = 32 * 1024
_ESCAPES = re.compile(r"\x1b\[[0-?]{0,32}[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Shorter texts turn up by chance in a large archive.
SHORTEST_CREDENTIAL = 8


class BuildLog:
    """Only whole lines show, so a secret that arrives in two pieces is masked all the same."""

    def __init__(self, redact: Callable[[str], str] = str) -> None:
        self.text = ""
        self.start = 0  # characters dropped before `text`
        self._redact = redact
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished = ""
        self._overlong = False

    def write(self, data: bytes) -> None:
        text = self._unfinished + self._decoder.decode(data)
        if self._overlong:
            _, ended, text = text.partition("\n")
            self._overlong = not ended
        held = "\r" if text.endswith("\r") else ""  # it may be half of a CRLF
        lines, ended, rest = re.sub("\r\n?", "\n", text.removesuffix(held)).rpartition("\n")
        self._unfinished = rest + held
        self._add(lines + ended)
        if len(self._unfinished) > MAX_CHARACTERS:
            self._unfinished, self._overlong = "", True
            self._add("(a very long line is left out)\n")

    def say(self, message: str) -> None:
        """The platform's own words, after whatever the build has written so far."""
        if unfinished := self._unfinished.rstrip("\r"):
            self._add(f"{unfinished}\n")
        self._unfinished = ""
        self._add(f"fissile: {message}\n")

    def _add(self, lines: str) -> None:
        self.text += self._redact(_ESCAPES.sub("", lines))
        if (excess := len(self.text) - MAX_CHARACTERS) > 0:
            cut = self.text.find("\n", excess - 1, -1) + 1 or excess
            self.text, self.start = self.text[cut:], self.start + cut


def credentials_in(variables: Mapping[str, str]) -> dict[str, str]:
    """Passwords and tokens, each with the name of its variable. An archive may hold none."""
    found = ((text, name) for name, value in variables.items() for text in redaction.credentials(name, value))
    return {text: name for text, name in found if len(text) >= SHORTEST_CREDENTIAL}


def redactor(
    variables: Mapping[str, str], ca_certificates: str = "", private: Iterable[tuple[str, str]] = ()
) -> redaction.Redactor:
    """What a log may not show. The values in `private` are in base64."""
    values = [(name, value.encode()) for name, value in (*variables.items(), ("ca.crt", ca_certificates))]
    return redaction.Redactor([*values, *((key, base64.b64decode(value)) for key, value in private)])
