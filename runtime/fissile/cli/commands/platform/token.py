"""`fissile token`."""

import json
import os
import sys
from urllib.parse import quote

from fissile.base.errors import UserError
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.client.manifests import rooted
from fissile.client.router import router_client

commands = Commands()


@commands.add(
    "create",
    "Log in to the router, and print a token for its routes.",
    Flag("username", "The user", required=True),
    Flag("password", "The password. `-` reads it from stdin", required=True),
    Flag("authuri", "The router's login path. Otherwise $FISSION_AUTH_URI, or /auth/login"),
    example='curl -H "Authorization: Bearer $(fissile token create --username admin --password -)" ...',
)
def create(call: Invocation) -> None:
    password = sys.stdin.readline().rstrip("\r\n") if call["password"] == "-" else call["password"]
    path = quote(os.fsencode(rooted(call["authuri"] or os.environ.get("FISSION_AUTH_URI") or "/auth/login")))
    body = json.dumps({"username": call["username"], "password": password}).encode()
    with router_client(call.api).open("POST", path, body, {"Content-Type": "application/json"}, timeout=30) as reply:
        content = reply.read(64 * 1024)
    try:
        response = dict(json.loads(content))
    except (ValueError, TypeError):
        response = {}
    if reply.status == 404:
        raise UserError(
            f"The router has no login at {path}.", "Turn it on in the router's settings, or give --authuri."
        )
    if reply.status != 201 or "accesstoken" not in response:
        raise UserError(
            f"The login failed with status {reply.status}: {response.get('error') or response.get('message')}."
        )
    print(response["accesstoken"])
