"""A build's credentials for package indexes: variables and a CA certificate from a Secret."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from fissile.model.builds import DEFAULT_SECRET, SECRET_ANNOTATION
from fissile.model.kinds import SECRET
from fissile.model.pods.inputs import holds_cluster_credentials, pod_inputs
from fissile.model.resources.core import Secret
from fissile.model.schema.objectmeta import is_dns_label
from fissile.protocol.builds import BuildFailed
from fissile.store.base import Store, find
from fissile.workers.base import Group

CA_KEY = "ca.crt"
MAX_VALUE_BYTES = 64 * 1024

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RESERVED = ("SRC_PKG", "DEPLOY_PKG", "FISSILE_BUILD_CACHE", "FISSILE_BUILD_LAYER", "FISSILE_BUILD_LAYERS")
# What tells this machine's own tools how to reach their indexes.
_NETWORK = re.compile(
    r"(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)|(CURL|REQUESTS)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|PIP_CERT"
)
_INDEXES = re.compile(
    r"(PIP|UV)_((EXTRA_)?INDEX_URL|FIND_LINKS)|PIP_(NO_INDEX|TRUSTED_HOST)|UV_(DEFAULT_)?INDEX|NPM_CONFIG_REGISTRY"
    r"|GO(PROXY|PRIVATE|SUMDB|NOSUMDB)"
)


@dataclass(frozen=True)
class IndexAccess:
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    ca_certificate: str = field(default="", repr=False)
    private: list[tuple[str, str]] = field(default_factory=list, repr=False)  # see `read_secret_values`


async def read_access(store: Store, namespace: str, name: str) -> IndexAccess:
    """With no `name`, from the default Secret if there is one. Raises BuildFailed."""
    wanted = name or DEFAULT_SECRET
    if all(map(is_dns_label, wanted.split("."))) and (secret := await find(store, SECRET, namespace, wanted)):
        return access_in(secret)
    if not name:
        return IndexAccess()
    message = f"Secret {name!r}, which the Environment names in {SECRET_ANNOTATION}, does not exist. Create it."
    raise BuildFailed("SecretNotFound", message)


async def read_secret_values(store: Store, builder: Group) -> list[tuple[str, str]]:
    """The keys and base64 values of the Secrets that the builder's own container and podspec name."""
    found: list[tuple[str, str]] = []
    inputs = pod_inputs([builder.template.container, builder.template.podspecs])
    for name in {one.name for one in inputs if one.kind == "Secret"}:
        if secret := await find(store, SECRET, builder.namespace, name):
            found += () if holds_cluster_credentials(name, secret.type) else secret.encoded.items()
    return found


def access_in(secret: Secret) -> IndexAccess:
    name = secret.metadata.name
    if holds_cluster_credentials(name, secret.type):
        raise BuildFailed("Refused", f"Secret {name} holds credentials of the cluster. Use a Secret of your own.")
    values = {key: _text(name, key, base64.b64decode(value)) for key, value in secret.encoded.items()}
    ca_certificate = values.pop(CA_KEY, "")
    if ca_certificate and "-----BEGIN CERTIFICATE-----" not in ca_certificate:
        raise BuildFailed("BadSecret", f"key {CA_KEY} of Secret {name} holds no certificate. Give it in PEM.")
    for key, value in values.items():
        if not _NAME.fullmatch(key) or key in _RESERVED:
            message = f"key {key} of Secret {name} cannot be a build's variable. Name it like PIP_INDEX_URL, or ca.crt."
            raise BuildFailed("BadSecret", message)
        if len(value.encode()) > MAX_VALUE_BYTES:
            raise BuildFailed("BadSecret", f"key {key} of Secret {name} is over the limit of {MAX_VALUE_BYTES} bytes")
    return IndexAccess(values, ca_certificate)


def with_machine_variables(own: Mapping[str, str], machine: Mapping[str, str]) -> dict[str, str]:
    """Tools have several names for one setting, so the machine's indexes are left out where a Secret is used."""
    wanted, given = [_NETWORK] if own else [_NETWORK, _INDEXES], {name.upper() for name in own}
    return {
        name: value
        for name, value in machine.items()
        if name.upper() not in given and value.isprintable() and any(one.fullmatch(name.upper()) for one in wanted)
    } | dict(own)


def _text(name: str, key: str, value: bytes) -> str:
    """A value that came from a file has that file's byte-order mark and last line break."""
    try:
        text = value.decode("utf-16" if value.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise BuildFailed("BadSecret", f"key {key} of Secret {name} is binary. Give it as text.")
    return text.replace("\r\n", "\n").strip()
