"""`fissile token`."""

import json
import math
import os
import sys
from urllib.parse import quote

from fissile.base.errors import UserError
from fissile.cli.framework import values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.client.manifests import rooted
from fissile.client.router import open_own_path

commands = Commands()


def _namespaces(text: str) -> list[str]:
    return [name if name == "*" else values.label(name) for name in map(str.strip, text.split(","))]


@commands.add(
    "create",
    "Log in to the router, and print a token for its routes, or for MCP tools.",
    Flag("username", "The user", required=True),
    Flag("password", "The password. `-` reads it from stdin", required=True),
    Flag("authuri", "The router's login path. Otherwise $FISSION_AUTH_URI, or /auth/login"),
    Flag("allowed-namespaces", "Make it for the MCP tools of these namespaces, such as a,b or *", _namespaces),
    Flag("subject", "With those, the caller that tools are told of. Otherwise the user"),
    Flag("expires-in", "With those, how long it lasts, such as 720h. Otherwise 24h", values.duration),
    example='curl -H "Authorization: Bearer $(fissile token create --username admin --password -)" ...',
)
def create(call: Invocation) -> None:
    password = sys.stdin.readline().rstrip("\r\n") if call["password"] == "-" else call["password"]
    path = quote(os.fsencode(rooted(call["authuri"] or os.environ.get("FISSION_AUTH_URI") or "/auth/login")))
    tools = {key: call[key.replace("_", "-")] for key in ("allowed_namespaces", "subject", "expires_in")}
    tools = {key: math.ceil(one) if key == "expires_in" else one for key, one in tools.items() if one is not None}
    if tools and "allowed_namespaces" not in tools:
        raise UserError("--subject and --expires-in are for a token for tools.", "Add --allowed-namespaces.")
    body = json.dumps({"username": call["username"], "password": password, **tools}).encode()
    with open_own_path(call.api, "POST", path, body) as reply:
        content = reply.read(64 * 1024)
    try:
        response = dict(json.loads(content))
    except (ValueError, TypeError):
        response = {}
    if reply.status == 404:
        hint = "Turn it on in the router's settings, or give --authuri."
        hint += " `fissile apikey create --tools` needs no login." * bool(tools)
        raise UserError(f"The router has no login at {path}.", hint)
    if reply.status != 201 or "accesstoken" not in response:
        raise UserError(
            f"The login failed with status {reply.status}: {response.get('error') or response.get('message')}."
        )
    print(response["accesstoken"])
