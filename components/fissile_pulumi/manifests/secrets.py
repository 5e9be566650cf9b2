"""Secrets, and the keys that are derived from the master."""

import base64
from collections.abc import Callable, Mapping
from typing import Any

from pulumi import Input, Output

from fissile.model import archives, invoking
from fissile.model.resources.fields import Json
from fissile.model.settings import fn
from fissile.wire import grants, tokens
from fissile.wire.keys import Keyring
from fissile_pulumi.manifests.meta import manifest


def secret(namespace: str, name: str, values: Mapping[str, Input[Any]], type_: str = "Opaque") -> Json:
    """As `data`: server-side apply cannot remove a key that it wrote as `stringData`."""
    late: dict[str, Output[Any]] = {key: Output.from_input(value) for key, value in values.items()}
    data = {key: value.apply(encoded) for key, value in late.items()}
    return manifest("v1", "Secret", namespace, name, type=type_, data=data)


def variable(name: str, secret_name: str, key: str) -> Json:
    """An EnvVar."""
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret_name, "key": key}}}


def encoded(value: str | bytes) -> str:
    return base64.b64encode(value.encode() if isinstance(value, str) else value).decode()


def install_call_key(namespace: str, master: Input[str]) -> Json:
    key = _derived(master, lambda keys: keys.for_fission_service(invoking.FISSION_SERVICE))
    return secret(namespace, invoking.INSTALL_KEY_SECRET, {"key": key})


def namespace_call_key(namespace: str, master: Input[str]) -> Json:
    key = _derived(master, lambda keys: keys.derive(invoking.KEY_PURPOSE, namespace))
    return secret(namespace, invoking.NAMESPACE_KEY_SECRET, {"key": key})


def install_archive_key(namespace: str, master: Input[str]) -> Json:
    return secret(namespace, archives.INSTALL_KEY_SECRET, {"key": _derived(master, grants.install_keys)})


def namespace_archive_key(namespace: str, master: Input[str]) -> Json:
    key = _derived(master, lambda keys: grants.namespace_keys(grants.install_keys(keys), namespace))
    return secret(namespace, archives.NAMESPACE_KEY_SECRET, {"key": key})


def namespace_fn_token(namespace: str, master: Input[str]) -> Json:
    token = Output.from_input(master).apply(lambda text: tokens.token_for(Keyring(text.encode()), namespace))
    return secret(namespace, fn.TOKEN_SECRET, {"token": token})


def _derived(master: Input[str], derive: Callable[[Keyring], Keyring]) -> Output[bytes]:
    return Output.from_input(master).apply(lambda text: derive(Keyring(text.encode())).current)
