"""The probe as an image in the layout of Fn's own, and what must hold wherever it runs."""

import json
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import httpx

from fissile.images import catalog
from fissile.model.fn.objects import HTTP_ENDPOINT, INVOKE_ENDPOINT
from tests.support.waiting import wait_for

PROBE = Path(__file__).with_name("probe")
RECIPE = """ARG BASE
FROM ${{BASE}}
RUN python3 -m pip install --no-cache-dir --no-deps --target /python {packages}
COPY func.py /function/func.py
RUN chmod -R o+rX /function
ENV PYTHONPATH=/function:/python
ENTRYPOINT ["/python/bin/fdk", "/function/func.py", "handler"]
"""


def image_context():
    packages = " ".join(f"{name}=={version(name)}" for name in ("fdk", "httptools", "iso8601"))
    return {catalog.RECIPE: RECIPE.format(packages=packages).encode(), "func.py": (PROBE / "func.py").read_bytes()}


class V2:
    def __init__(self, url, token):
        self._url, self._headers = f"{url}/v2/", {"Authorization": f"Bearer {token}"}

    def __call__(self, method, path, body=None, status=200):
        reply = httpx.request(method, self._url + path, json=body, headers=self._headers, trust_env=False, timeout=60)
        assert reply.status_code == status, reply.text
        return reply.json() if reply.content else None


def api_url(node):
    return json.loads(node.home.address.read_text())["api"]


def on_node(node):
    return V2(api_url(node), node.home.token.read_text().strip())


def call(url, method="POST", headers=None, **wish):
    return httpx.request(method, url, json=wish, headers=headers, trust_env=False, timeout=180)


def check_calls(v2, fn, trigger):
    """`fn` has `MY_A=app` from its app, and `MY_B=$(MY_A) own`."""
    invoke, web = fn["annotations"][INVOKE_ENDPOINT], trigger["annotations"][HTTP_ENDPOINT]
    reply = call(invoke, status=404)
    assert (reply.status_code, reply.headers.get("X-Own")) == (200, "out"), reply.text
    first = reply.json()
    assert first["ids"] == [fn["app_id"], fn["id"], reply.headers["Fn-Call-Id"]]
    expected = {"MY_A": "app", "MY_B": "$(MY_A) own", "FN_MEMORY": str(fn["memory"]), "FN_FORMAT": "http-stream"}
    assert first["config"].items() >= expected.items()

    reply = call(f"{web}?q=1", "PUT", {"X-Own": "in"}, status=201)
    assert (reply.status_code, reply.headers["X-Own"]) == (201, "out")
    assert reply.json()["http"] == ["PUT", f"{web}?q=1", "in"]
    failed = call(web, **{"raise": True})
    assert (failed.status_code, list(failed.json())) == (502, ["message"])

    v2("PUT", f"apps/{fn['app_id']}", {"config": {"MY_A": "changed"}})
    wait_for(lambda: call(invoke).json()["config"]["MY_A"] == "changed", "the app's new config", 120)
    return first


def check_image(v2, image):
    app = v2("POST", "apps", {"name": "shop", "config": {"MY_A": "app", "MY_B": "app"}})
    fields = {"name": "probe", "app_id": app["id"]}
    fn = v2("POST", "fns", fields | {"image": image, "config": {"MY_B": "$(MY_A) own"}, "idle_timeout": 300})
    trigger = v2("POST", "triggers", fields | {"fn_id": fn["id"], "type": "http", "source": "/probe"})
    seen = check_calls(v2, fn, trigger)
    assert (seen["user"], int(seen["capabilities"], 16)) == ([1000, 1000], 0)
    assert (seen["read_only"], seen["writes_tmp"]) == (["/"], True)
    assert seen["config"]["FN_LISTENER"] == "unix:/tmp/iofs/lsnr.sock"

    invoke = fn["annotations"][INVOKE_ENDPOINT]
    workers = set()

    def keep_calling(_):
        def two_have_answered():
            workers.add(call(invoke, sleep=1).json()["worker"])
            return len(workers) > 1

        wait_for(two_have_answered, "a waiting call to start a second worker", 120)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(keep_calling, range(3)))
    assert call(invoke, exit=True).status_code == 502
    assert call(invoke).status_code == 200
    return fn
