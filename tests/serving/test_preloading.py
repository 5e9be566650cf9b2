"""Workers that wait with a function's libraries imported, on the embedded node."""

import json

import pytest

from fissile.model import names
from fissile.model.kinds import CONFIG_MAP, FUNCTION, SECRET
from fissile.settings.executor import ExecutorSettings
from tests.support import heavy
from tests.support.site import Site, encoded


def held(node, site):
    api = json.loads(node.home.address.read_text())["api"]
    token = {"Authorization": f"Bearer {node.home.token.read_text().strip()}"}
    return heavy.waiting(site.http.get(f"{api}/metrics", headers=token).text, site.namespace)


def preloaded_call(node, site, name):
    site.until(lambda: held(node, site) == 1, "a preloaded worker")
    return site.call(name)


def claimed_and_empty(site, env):
    claimed = site.workers(labels={names.ENVIRONMENT_NAME: env, names.MANAGED: "false"})
    return claimed - site.workers(labels={names.FUNCTION_NAME: None})


def test_a_preloaded_start_gives_what_an_ordinary_one_does(node):
    with Site(node.api, [node.url], namespace="red") as site:
        env = site.environment()
        site.create(CONFIG_MAP, "rates", data={"vat": "0.21"})
        inputs = {
            "secrets": [site.secret("keys", token="hush")],
            "configmaps": [{"namespace": "red", "name": "rates"}],
            "env": [
                {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "token"}}},
                {"name": "TABLES_MODE", "value": "strict"},
            ],
        }
        name = heavy.deploy(site, env, heavy.package(own={"data.csv": ""}), **inputs)
        preloaded = preloaded_call(node, site, name)
        saw = preloaded["saw"]
        assert saw["variables"] == {"TABLES_MODE": "strict", "TOKEN": "hush"}
        assert (saw["secrets"], saw["configs"]) == ({"token": "hush"}, {"vat": "0.21"})
        assert "data.csv" in saw["files"] and saw["importer"] and saw["main_thread"] and saw["thread"]
        assert preloaded["ahead"]

        site.until(lambda: held(node, site) == 1, "the next one")
        site.patch(FUNCTION, name, metadata={"annotations": {names.PRELOAD: "false"}})
        site.until(lambda: not held(node, site) and not claimed_and_empty(site, env), "the worker to go")
        ordinary = site.call(name)
        assert (ordinary["ahead"], ordinary["saw"]) == (False, saw)
        assert ordinary["random"] != preloaded["random"]


def test_a_waiting_worker_serves_its_own_function_and_follows_its_secret(node):
    with Site(node.api, [node.url], namespace="blue") as site:
        env = site.environment()
        name = heavy.deploy(site, env, heavy.package(), secrets=[site.secret("keys", token="hush")])
        site.until(lambda: held(node, site) == 1, "a preloaded worker")
        old = claimed_and_empty(site, env)
        other = heavy.deploy(site, env, heavy.package())
        assert site.call(other)["saw"]["secrets"] == {}
        site.api.delete(FUNCTION, "blue", other)

        site.patch(SECRET, "keys", data={"token": encoded("new")})
        site.until(lambda: not old & claimed_and_empty(site, env), "the worker with the old value to go")
        reply = site.until(lambda: (reply := preloaded_call(node, site, name))["ahead"] and reply, "a preloaded start")
        assert reply["saw"]["secrets"] == {"token": "new"}

        site.until(lambda: held(node, site), "the next one")
        site.api.delete(SECRET, "blue", "keys")
        site.until(lambda: not held(node, site) and not claimed_and_empty(site, env), "the worker to go with it")


def test_new_libraries_replace_the_worker_and_a_failure_on_it_costs_no_call(node):
    with Site(node.api, [node.url], namespace="green") as site:
        env = site.environment()
        name = heavy.deploy(site, env, heavy.package())
        site.until(lambda: held(node, site) == 1, "a preloaded worker")
        old = claimed_and_empty(site, env)
        fussy = "import tables\nassert not bool(tables.AHEAD)\ndef main(): return {'ahead': tables.AHEAD}"
        heavy.set_package(site, name, heavy.package(library=heavy.tables(seed=2), own={"main.py": fussy}))
        site.call(name)
        site.until(lambda: not old & claimed_and_empty(site, env), "the old libraries to go")
        assert not preloaded_call(node, site, name)["ahead"]
        assert "preloading failed" in node.output()
        site.holds(name, "Loaded")


def test_libraries_that_end_their_worker_are_not_tried_again_at_once(node):
    with Site(node.api, [node.url], namespace="grey") as site:
        crashing = heavy.tables(code=heavy.LIBRARY + "if AHEAD: os._exit(3)")
        env = site.environment()
        name = heavy.deploy(site, env, heavy.package(library=crashing))
        site.until(lambda: f'"grey/{name}", "error": "RuntimeExited' in node.output(), "the preload to fail")
        assert not site.call(name)["ahead"]
        site.until(lambda: not claimed_and_empty(site, env), "its worker to go")


@pytest.mark.full
def test_the_budget_goes_to_the_libraries_that_were_last_needed(start_node):
    node = start_node(variables={ExecutorSettings.variable: json.dumps({"preloadMebibytesPerNamespace": 250})})
    with Site(node.api, [node.url]) as site:
        env, large = site.environment(), heavy.LIBRARY + "HOARD = b'x' * 130_000_000"
        older = heavy.deploy(site, env, heavy.package(library=heavy.tables(1, large)))
        site.until(lambda: held(node, site) == 1, "a preloaded worker")
        first = claimed_and_empty(site, env)
        heavy.deploy(site, env, heavy.package(library=heavy.tables(2, large)))
        site.until(lambda: not first & claimed_and_empty(site, env), "the older libraries to go")
        assert held(node, site) == 1
        assert not site.call(older)["ahead"]
