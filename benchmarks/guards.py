"""Calls to one warm worker through an open route, and through guarded ones."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import nginx
from benchmarks.figures import Figure
from benchmarks.installs import ONE_WARM_WORKER, Install
from benchmarks.load import measure, measure_in_turn, rate
from benchmarks.parts import Options
from benchmarks.warm import HELLO
from fissile.auth import apikeys
from fissile.client.inspect import waiter
from fissile.model.kinds import API_KEY, HTTP_TRIGGER

SHARE_OF_OPEN = 0.9
GUARDS = {"keyed": {}, "limited": {"rateLimit": "999999999/s"}}


def run(install: Install, options: Options) -> Iterator[Figure]:
    api, namespace, key = install.api, install.namespace, apikeys.new_key()
    assert api
    open_route = install.deploy("open", HELLO, **ONE_WARM_WORKER)
    for name, more in GUARDS.items():
        route = install.route(name, "open")
        route["spec"] |= {"auth": {"type": "apikey"}, **more}
        install.create([route])
        waiter.wait_until_ready(api, HTTP_TRIGGER, namespace, name)
    guarded = [replace(open_route, url=f"{install.url}/{name}", headers=[f"X-API-Key: {key}"]) for name in GUARDS]
    spec = {"hash": apikeys.hash_of(key), "routes": list(GUARDS)}
    api.create(API_KEY, API_KEY.manifest(namespace, "bench", spec=spec))
    try:
        waiter.wait_until_ready(api, API_KEY, namespace, "bench")
        with nginx.baseline(install.folder) as proxy:
            measure(open_route, 20, 1)
            loads = [(target, 20) for target in (proxy, open_route, *guarded)]
            base, plain, keyed, limited = measure_in_turn(loads, options.runs, options.seconds)
    finally:
        api.delete(API_KEY, namespace, "bench")
    yield (baseline := rate("nginx", base))
    yield (unguarded := rate("No guard", plain, baseline))
    yield rate("API key", keyed, unguarded, SHARE_OF_OPEN)
    yield rate("API key and rate limit", limited, unguarded)
