"""TLS from a trigger's parameters `ca`, `cert`, `key` and `keyPassword`, which hold PEM text."""

import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from fissile.services.queues.subscription import InvalidSpec, Subscription


@contextmanager
def client_pair(subscription: Subscription) -> Iterator[str | None]:
    """A private file with `cert` and `key`, if there are any. OpenSSL takes them only from a file."""
    if not subscription.get("cert", "key"):
        yield None
        return
    with tempfile.NamedTemporaryFile("w") as pair:
        pair.write(f"{subscription.get('cert')}\n{subscription.get('key')}\n")
        pair.flush()
        yield pair.name


def tls_context(subscription: Subscription) -> ssl.SSLContext | None:
    if not subscription.uses_tls:
        return None
    try:
        context = ssl.create_default_context(cadata=subscription.get("ca") or None)
        with client_pair(subscription) as pair:
            if pair:
                context.load_cert_chain(pair, password=lambda: subscription.get("keyPassword"))
    except (ssl.SSLError, TypeError, ValueError) as error:
        raise InvalidSpec(f"ca, cert and key must hold PEM text, and key must fit cert: {error}") from None
    return context
