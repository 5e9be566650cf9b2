"""Secrets that are made once and then kept, encrypted, in the stack's state."""

import hashlib
import hmac
import json
import secrets
from collections.abc import Mapping
from typing import Any

import pulumi
from pulumi import Input, Output

from fissile_pulumi.objects import Component


def keep(owner: Component, label: str, fresh: Any) -> Output[Any]:
    """The value that `fresh` had on the first run with this label. So a new label is a rotation."""
    options = pulumi.ResourceOptions(parent=owner, ignore_changes=["input"], additional_secret_outputs=["output"])
    return pulumi.Stash(f"{owner.name}/{label}", input=Output.secret(fresh), opts=options).output


def random_text(owner: Component, label: str) -> Output[str]:
    return keep(owner, label, secrets.token_urlsafe(32))


def fingerprint(salt: Input[str], values: Mapping[str, Input[str]]) -> Output[str]:
    """Changes when the values do. The salt is secret, so guesses at the values cannot be tested against it."""

    def digest(known: Mapping[str, Any]) -> str:
        message = json.dumps(known["values"], sort_keys=True).encode()
        return hmac.new(known["salt"].encode(), message, hashlib.sha256).hexdigest()[:16]

    return Output.unsecret(Output.all(salt=salt, values=dict(values)).apply(digest))
