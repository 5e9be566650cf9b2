"""Secrets, and the keys that are derived from the master."""

import base64
import hmac
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pulumi import Input, Output

from fissile.auth import bearer, keyfiles
from fissile.auth.keys import Keyring, Purpose, PurposeKeys
from fissile.model import archives, invoking, names
from fissile.model.schema.fields import Json
from fissile.settings import fn
from fissile_pulumi.manifests.meta import manifest

_KEPT_FOR = {"namespace": ("agent", "fn-api", "invoke"), "function": ("invoke",)}


@dataclass(frozen=True)
class Master:
    secret: Input[str]
    kept: Input[Sequence[str]] = ()  # the scopes whose keys come straight from it; see `steps.kept_keys`

    def of(self, purpose: Purpose) -> Output[PurposeKeys]:
        known = Output.all(self.secret, self.kept)
        return known.apply(lambda both: _purpose_keys(Keyring(both[0].encode()), purpose, both[1]))

    def scoped(self, purpose: Purpose, scope: str) -> Output[bytes]:
        return self.of(purpose).apply(lambda keys: keys.scoped(scope).current)


def secret(namespace: str, name: str, values: Mapping[str, Input[Any]], type_: str = "Opaque") -> Json:
    """As `data`: server-side apply cannot remove a key that it wrote as `stringData`."""
    outputs: dict[str, Output[Any]] = {key: Output.from_input(value) for key, value in values.items()}
    data = {key: value.apply(encoded) for key, value in outputs.items()}
    return manifest("v1", "Secret", namespace, name, type=type_, data=data)


def variable(name: str, secret_name: str, key: str) -> Json:
    """An EnvVar."""
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret_name, "key": key}}}


def encoded(value: str | bytes) -> str:
    return base64.b64encode(value.encode() if isinstance(value, str) else value).decode()


def fingerprint(salt: Input[str], values: Mapping[str, Input[str]]) -> Output[str]:
    """Changes when the values do. The salt is secret, so guesses at the values cannot be tested against it."""

    def digest(known: Json) -> str:
        message = json.dumps(known["values"], sort_keys=True).encode()
        return hmac.new(known["salt"].encode(), message, "sha256").hexdigest()[:16]

    return Output.unsecret(Output.all(salt=salt, values=dict(values)).apply(digest))


def workload_keys_name(workload: str) -> str:
    return names.AGENT_KEY_PREFIX + workload


def workload_keys(namespace: str, workload: str, purposes: Iterable[Purpose], masters: Sequence[Master]) -> Json:
    """The first of `masters` signs. There is a second during a rotation."""

    def file(purpose: Purpose) -> Output[bytes]:
        def encode(known: Sequence[PurposeKeys]) -> bytes:
            install = Keyring(*(each.install.current for each in known))
            return keyfiles.encode(PurposeKeys(purpose, install, *(each.kept for each in known)))

        return Output.all(*(master.of(purpose) for master in masters)).apply(encode)

    return secret(namespace, workload_keys_name(workload), {purpose: file(purpose) for purpose in sorted(purposes)})


def install_key(namespace: str, name: str, master: Input[str], purpose: Purpose) -> Json:
    return secret(namespace, name, {"key": Master(master).of(purpose).apply(lambda keys: keys.install.current)})


def namespace_keys(namespace: str, master: Master, *, fn_api: bool) -> Iterator[Json]:
    """What a served namespace's users sign calls, reads and uploads with, and their token for Fn's API."""
    yield secret(namespace, invoking.NAMESPACE_KEY_SECRET, {"key": master.scoped("invoke", namespace)})
    read_only = master.of("invoke").apply(lambda keys: keys.for_viewers(namespace).current)
    yield secret(namespace, invoking.VIEWER_KEY_SECRET, {"key": read_only})
    yield secret(namespace, archives.NAMESPACE_KEY_SECRET, {"key": Master(master.secret).scoped("archives", namespace)})
    if fn_api:
        token = master.scoped("fn-api", namespace).apply(lambda key: bearer.token_of(namespace, key))
        yield secret(namespace, fn.TOKEN_SECRET, {"token": token})


def _purpose_keys(master: Keyring, purpose: Purpose, scopes: Iterable[str]) -> PurposeKeys:
    has_such_keys = (scope for scope in scopes if purpose in _KEPT_FOR["function" if "/" in scope else "namespace"])
    return replace(master.of(purpose), kept={scope: master.derive(purpose, scope).current for scope in has_such_keys})
