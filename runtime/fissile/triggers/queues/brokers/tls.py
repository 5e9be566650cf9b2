"""TLS from a trigger's parameters `ca`, `cert`, `key` and `keyPassword`, which hold PEM text."""

import ssl
import tempfile

from fissile.triggers.queues.subscription import Subscription, Unusable


def tls_context(subscription: Subscription) -> ssl.SSLContext:
    get = subscription.get
    try:
        context = ssl.create_default_context(cadata=get("ca") or None)
        if get("cert") or get("key"):
            # OpenSSL takes a client's pair only from a file.
            with tempfile.NamedTemporaryFile("w") as pair:
                pair.write(f"{get('cert')}\n{get('key')}\n")
                pair.flush()
                context.load_cert_chain(pair.name, password=lambda: get("keyPassword"))
    except (ssl.SSLError, TypeError, ValueError) as error:
        raise Unusable("InvalidSpec", f"ca, cert and key must hold PEM text, and key must fit cert: {error}") from None
    return context
