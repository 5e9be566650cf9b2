"""Workers that wait with a function's libraries imported, on the embedded node."""

import json

import pytest

from fissile.model import names
from fissile.model.kinds import FUNCTION
from fissile.model.settings.executor import ExecutorSettings
from tests.support import heavy
from tests.support.site import Site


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


def test_functions_of_one_namespace_share_a_worker_that_holds_only_their_libraries(node):
    with Site(node.api, [node.url], namespace="red") as site, Site(node.api, [node.url], namespace="blue") as other:
        env = site.environment()
        secret = site.secret("keys", token="hush")
        variables = [
            {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "token"}}},
            {"name": "OMP_NUM_THREADS", "value": "1"},
        ]
        first = heavy.deploy(site, env, heavy.package("first"), secrets=[secret], env=variables)
        one = preloaded_call(node, site, first)
        assert (one["files"], one["secrets"]) == (["tables", "tables-1.0.dist-info"], [])
        assert (one["version"], one["token"], one["variables"]["OMP_NUM_THREADS"]) == ("first", "hush", "1")
        assert one["main_thread"] and one["thread"]

        # Its own files are too large to travel in the order.
        second = heavy.deploy(site, env, heavy.package("second", own={"model": heavy.ballast(1)}), env=variables[1:])
        two = site.until(lambda: (reply := preloaded_call(node, site, second))["ahead"] and reply, "a shared worker")
        assert (two["version"], two["token"]) == ("second", None)
        assert two["random"] != one["random"]

        site.until(lambda: held(node, site) == 1 and len(claimed_and_empty(site, env)) == 1, "one worker for both")
        stranger = heavy.deploy(other, other.environment(), heavy.package("third"), env=variables[1:])
        assert preloaded_call(node, other, stranger)["ahead"]
        assert held(node, site) == 1

        site.api.delete(FUNCTION, "red", second)
        site.patch(FUNCTION, first, metadata={"annotations": {names.PRELOAD: "false"}})
        site.until(lambda: not held(node, site) and not claimed_and_empty(site, env), "the worker to go")
        assert not site.call(first)["ahead"]


def test_new_libraries_replace_the_worker_and_a_failure_on_it_costs_no_call(node):
    with Site(node.api, [node.url], namespace="green") as site:
        env = site.environment()
        name = heavy.deploy(site, env, heavy.package())
        site.until(lambda: held(node, site) == 1, "a preloaded worker")
        old = claimed_and_empty(site, env)
        fussy = "import tables\nassert not tables.SAW['ahead']\ndef main(): return tables.SAW"
        heavy.set_package(site, name, heavy.package(library=heavy.tables(seed=2), own={"main.py": fussy}))
        site.call(name)
        site.until(lambda: not old & claimed_and_empty(site, env), "the old libraries to go")
        assert not preloaded_call(node, site, name)["ahead"]
        assert "preloading failed" in node.output()
        site.holds(name, "Loaded")


def test_libraries_that_end_their_worker_are_not_tried_again_at_once(node):
    with Site(node.api, [node.url], namespace="grey") as site:
        crashing = heavy.tables(code=heavy.LIBRARY + "if SAW['ahead']: os._exit(3)")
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
