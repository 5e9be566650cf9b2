"""Functions for the tests of async calls and the SDK, on any target."""

import json
import secrets
import textwrap

from fissile.client import manifests
from fissile.client.invocations import RouterApi, invocation_path
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER, PACKAGE
from fissile.protocol.invocations import Description
from fissile.settings.invocations import InvocationSettings
from tests.support.site import encoded

ASYNC = {"X-Fission-Invoke-Mode": "async"}
QUICK = {"backoffBase": "20ms", "backoffCap": "50ms"}

# Runs the body of a Python function that it is sent, so that one worker serves many tests.
RUNNER = """
import asyncio, hashlib, os, socket, time
import fissile_sdk as sdk
from flask import request

def main(**_):
    sent = request.get_json(force=True, silent=True)
    if not (isinstance(sent, dict) and "code" in sent):
        return {
            "method": request.method, "path": request.path, "query": request.query_string.decode(),
            "headers": {name.lower(): value for name, value in request.headers},
            "sha256": hashlib.sha256(request.get_data()).hexdigest(), "value": sent,
        }
    names = {**globals(), **sent, "me": request.headers["X-Fission-Function-Name"]}
    names["attempt"] = int(request.headers.get("X-Fission-Invocation-Attempt", 0))
    exec("def job():\\n" + "".join(f"    {line}\\n" for line in sent["code"].splitlines()), names)
    return names["job"]()
"""


def with_settings(**settings):
    """A node's variables."""
    return {InvocationSettings.variable: json.dumps(settings)}


def job(code, **names):
    return {"code": textwrap.dedent(code).strip(), **names}


def held(gate, then="return 'let go'"):
    """A job that waits at a `site.gate()`."""
    code = f"""
    with socket.create_connection(tuple(address)) as gate:
        gate.sendall(b"%032d" % os.getpid())
        gate.recv(1)
    {then}
    """
    return job(code, address=gate.address)


class Jobs:
    def __init__(self, site, env):
        self.site, self.env, self.url = site, env, site.routers[0]
        self.api = RouterApi(site.api, site.namespace)

    def deploy(self, code=RUNNER, *, name=None, route=True, env=None, **spec):
        """`route` may hold more fields for the route at every path under /NAME."""
        site, name, env = self.site, name or f"fn-{secrets.token_hex(3)}", env or self.env
        archive = {"type": "literal", "literal": encoded(code if isinstance(code, bytes) else textwrap.dedent(code))}
        site.create(
            PACKAGE, name, spec={"environment": manifests.reference(site.namespace, env), "deployment": archive}
        )
        site.create(FUNCTION, name, spec=manifests.function(site.namespace, env, name, "") | spec)
        site.loaded(name)
        if route:
            everything = manifests.route(name, prefix=name, methods=manifests.USUAL_METHODS)
            site.create(HTTP_TRIGGER, name, spec=everything | (route if isinstance(route, dict) else {}))
            for router in site.routers:
                site.until(lambda router=router: site.http.request("TRACE", f"{router}/{name}").status_code == 405)
        return name

    def post(self, name, value=None, headers=None, **options):
        return self.site.http.post(f"{self.url}/{name}", json=value, headers=headers, **options)

    def run(self, name, code, **names):
        reply = self.post(name, job(code, **names))
        assert reply.status_code == 200, (reply.text, self.failures(name)[:1])
        return reply.json() if "json" in reply.headers["content-type"] else reply.text

    def accept(self, name, value=None, headers=None, **options):
        reply = self.post(name, value, ASYNC | (headers or {}), **options)
        assert reply.status_code == 202, reply.text
        return Accepted(self, reply)

    def describe(self, invocation_id):
        return self.api.ask(Description, "GET", invocation_path(invocation_id))

    def history(self, name, **filters):
        return list(self.api.invocations(1000, function=name, **filters))

    def failures(self, name):
        return self.history(name, state="failed")


class Accepted:
    """It is followed through the last router, which on a cluster is not the one that took it."""

    def __init__(self, jobs, reply):
        self._jobs, self._http, self.reply = jobs, jobs.site.http, reply
        self.id = reply.headers["X-Fission-Invocation-Id"]
        self.url = jobs.site.routers[-1] + reply.headers.get("Location", "/no-location")

    def status(self, wait=0):
        return self._http.get(self.url, params={"wait": wait}).json()

    def result(self):
        def ended():
            reply = self._http.get(f"{self.url}/result", params={"wait": 30})
            assert reply.headers.get("X-Fissile-State") not in (None, "queued", "running"), reply.text
            return reply

        return self._jobs.site.until(ended, f"{self.id} to end")

    def value(self):
        reply = self.result()
        assert reply.status_code == 200, self.describe()
        return json.loads(reply.content) if "json" in reply.headers["content-type"] else reply.text

    def cancel(self):
        return self._http.delete(self.url)

    def describe(self):
        return self._jobs.describe(self.id)
