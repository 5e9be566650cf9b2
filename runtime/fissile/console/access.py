"""Who may use the console. No I/O.

The link's token buys a cookie and a key, and the API needs both. A browser sends a cookie to every port of its host, so
a function on 127.0.0.1 gets it too. The key is kept in the page's storage, which belongs to one port.
"""

import hmac
import secrets
from dataclasses import dataclass, field

KEY_HEADER = "X-Fissile-Console"
HOSTS = ("127.0.0.1", "localhost", "[::1]")

_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    "require-trusted-types-for 'script'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def _secret() -> str:
    return secrets.token_urlsafe(24)


def is_loopback(host: str) -> bool:
    """Of a Host header. Any port will do, as with `ssh -L`. Another name may have been rebound to this address."""
    name, colon, port = host.rpartition(":")
    return host in HOSTS or bool(colon and port.isdecimal() and name in HOSTS)


def is_own_origin(origin: str | None, host: str, method: str) -> bool:
    """Browsers leave Origin out of a page's GET from its own origin."""
    return origin == f"http://{host}" or (origin is None and method in ("GET", "HEAD"))


@dataclass
class Access:
    token: str = field(default_factory=_secret)
    cookie: str = field(default_factory=_secret)
    key: str = field(default_factory=_secret)
    _single_use: list[str] = field(default_factory=list)

    def single_use_token(self) -> str:
        """For the browser's command line, which other users of the machine can read."""
        self._single_use.append(token := _secret())
        return token

    def redeem(self, token: str) -> bool:
        if used := next((one for one in self._single_use if _equal(token, one)), None):
            self._single_use.remove(used)
        return bool(used) or _equal(token, self.token)

    def has_cookie(self, cookie: str) -> bool:
        return _equal(cookie, self.cookie)

    def has_key(self, key: str) -> bool:
        return _equal(key, self.key)


def _equal(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
