"""Releases as users make them, for any target. They take `site`, and a `fissile` that points at it."""

import itertools
import secrets
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from fissile.model.kinds import CANARY, ENVIRONMENT, FUNCTION, FUNCTION_ALIAS, FUNCTION_VERSION, PACKAGE, REVISION
from tests.support.site import encoded

CODE = """
import os
from flask import request

def main():
    name = request.headers["X-Fission-Function-Name"]
    answer = {{"code": {code!r}, "edition": os.environ.get("EDITION"), "name": name}}
    return answer, 500 if {code!r}.startswith("bad") else 200
"""
CANARY_FLAGS = "--canary-step 50 --canary-interval 1s --canary-min-calls 5"


class Shop:
    """One function, made and changed through the CLI."""

    def __init__(self, site, fissile, env):
        self.site, self.fissile, self.env, self.name = site, fissile, env, f"shop-{secrets.token_hex(3)}"

    def __call__(self, line):
        return self.fissile(line.replace("SHOP", self.name))

    def refuses(self, line):
        return self.fissile.refuses(line.replace("SHOP", self.name))

    def try_deploy(self, code, flags=""):
        Path("app.py").write_text(CODE.format(code=code))
        return self.fissile.run(f"deploy app.py --name {self.name} --env {self.env} {flags}")

    def deploy(self, code, flags=""):
        ran = self.try_deploy(code, flags)
        assert ran.status == 0, ran.err
        return ran

    def publish(self, code, flags=""):
        self.deploy(code, flags)
        return self("fn publish --name SHOP -o name").out.strip()

    def expose(self, alias="prod"):
        self(f"route create --name SHOP-{alias} --url /SHOP-{alias} --function SHOP --function-alias {alias}")
        for router in range(len(self.site.routers)):
            self.site.until(lambda router=router: self.site.get(f"{self.name}-{alias}", router).is_success)
        return f"{self.name}-{alias}"

    def codes(self, path=None, calls=6):
        """What answers now, through every router."""
        return {self.site.get(path or self.name, router).json()["code"] for router in range(calls)}

    def versions(self):
        return [line.split()[0].rpartition("-")[2] for line in self("fn versions --name SHOP").out.splitlines()[1:]]

    def remove(self):
        self.fissile.run(f"route delete --function {self.name}")
        self.fissile.run(f"undeploy --name {self.name}")


@pytest.fixture
def shop(site, fissile, env):
    yield (made := Shop(site, fissile, env))
    made.remove()


@contextmanager
def load(site, *paths):
    """Yields the count of each status with the code that gave it. Three callers go through each router in turn."""
    seen, done = Counter(), threading.Event()

    def keep_calling():
        for router, path in itertools.cycle(itertools.product(range(len(site.routers)), paths)):
            if done.wait(0.02):
                return
            reply = site.get(path, router)
            seen[reply.status_code, reply.json().get("code", reply.text)] += 1

    with ThreadPoolExecutor(3) as threads:
        callers = [threads.submit(keep_calling) for _ in range(3)]
        try:
            site.until(lambda: seen, "a first answer")
            yield seen
        finally:
            done.set()
            for caller in callers:
                caller.result()


class UnderLoad:
    def test_publishing_moving_canaries_and_rollbacks_fail_only_the_bad_versions_calls(self, site, shop):
        assert shop.publish("one") == f"{shop.name}-v1"
        shop("alias create --function SHOP --name prod --version v1")
        prod = shop.expose()
        with load(site, prod) as seen:
            shop.publish("two")
            assert (shop.codes(prod), shop.codes()) == ({"one"}, {"two"})
            moved = shop("alias update --function SHOP --name prod --version v2")
            assert shop.codes(prod) == {"two"}
            assert (f"All {len(site.routers)} router" if len(site.routers) > 1 else "The router") in moved.err

            for code, verdict, serving in (("bad", "failed", "two"), ("four", "succeeded", "four")):
                version = shop.publish(code)
                shop(
                    f"canary create --name {version} --httptrigger {prod} --version {version} "
                    "--step 50 --interval 1s --min-calls 5"
                )
                site.made.append((CANARY, version))
                site.until(lambda: site.read(CANARY, version).status.status not in ("", "pending"))  # noqa: B023
                assert (site.read(CANARY, version).status.status, shop.codes(prod)) == (verdict, {serving})

            for serving in ("two", "one"):
                shop("fn rollback --name SHOP --alias prod")
                assert shop.codes(prod) == {serving}
        assert set(seen) == {(200, "one"), (200, "two"), (500, "bad"), (200, "four")}
        assert "no earlier version" in shop.refuses("fn rollback --name SHOP --alias prod")

    def test_deploy_with_canary_releases_in_steps_and_rolls_back_by_itself(self, site, shop):
        shop.deploy("one")
        site.until(lambda: all(site.get(shop.name, router).is_success for router in range(2)))
        with load(site, shop.name) as seen:
            failed = shop.try_deploy("bad", CANARY_FLAGS)
            assert (failed.status, shop.codes()) == (1, {"one"}), failed.err
            assert f"so {shop.name}-v1 takes every call again" in failed.err
            bad_calls = seen[500, "bad"]

            shop.deploy("three", CANARY_FLAGS)
            assert shop.codes() == {"three"}
            assert shop.try_deploy("bad again", CANARY_FLAGS).status == 1
            bad_calls += seen[500, "bad again"]

            # The function's own code is the bad one by now, and must get no call as the canaries end.
            shop.deploy("five")
            site.until(lambda: shop.codes() == {"five"})
        assert {key for key in seen if key[0] != 200} == {(500, "bad"), (500, "bad again")}
        assert seen[500, "bad"] + seen[500, "bad again"] <= bad_calls + 6  # three callers may each have had one open
        site.until(lambda: not site.read(FUNCTION_ALIAS, f"{shop.name}.default"), "the canary's alias to go")


class Versions:
    def test_an_aliased_version_outlasts_edits_and_deletions(self, site, fissile):
        shop = Shop(site, fissile, env := site.environment())
        shop.publish("one")
        assert shop("fn publish --name SHOP").out == f"unchanged {shop.name}-v1\n"
        shop("alias create --function SHOP --name prod --version 1")
        container = {"name": env, "env": [{"name": "EDITION", "value": "second"}]}
        site.patch(ENVIRONMENT, env, spec={"runtime": {"container": container}})
        for number in range(7):
            shop.deploy(f"later {number}")
        assert '"edition":"second"' in shop("fn test --name SHOP").out.replace(" ", "")
        for choice in ("--alias prod", "--version v1"):
            answer = shop(f"fn test --name SHOP {choice}").out.replace(" ", "")
            assert f'"code":"one","edition":null,"name":"{shop.name}"' in answer
        assert "'one'" in shop("fn get --name SHOP --version v1").out
        assert "True" in shop(f"env impact --name {env}").out.title()
        assert len(shop("fn pods --name SHOP --alias prod").out.splitlines()) == 2

        site.api.delete(FUNCTION_VERSION, site.namespace, f"{shop.name}-v1")
        site.api.delete(ENVIRONMENT, site.namespace, env)
        site.reports(shop.name, "Ready", "False", "EnvironmentNotFound")
        assert "one" in shop("fn test --name SHOP --alias prod").out
        shop.remove()
        site.until(lambda: not site.read(FUNCTION_VERSION, f"{shop.name}-v1"), "its version to go with it")
        site.until(lambda: not site.workers(shop.name), "its workers to stop")

    def test_an_alias_does_not_move_to_a_version_that_does_not_start(self, site, shop):
        site.secret(secret := f"{shop.name}-token", token="a")
        shop.publish("one", f"--secret TOKEN={secret}:token")
        shop.publish("two", "--unset-env-var TOKEN")
        shop("alias create --function SHOP --name prod --version v2")
        prod = shop.expose()
        shop(f"secret delete --name {secret}")
        failed = shop.fissile.run(f"alias update --function {shop.name} --name prod --version v1")
        assert (failed.status, shop.codes(prod)) == (1, {"two"})
        assert secret in failed.err and f"Calls stay with {shop.name}-v2" in failed.err

    def test_a_secret_that_is_deleted_and_made_again_fails_no_call(self, site, shop):
        site.secret(secret := f"{shop.name}-edition", edition="first")
        shop.publish("one", f"--secret EDITION={secret}:edition")
        shop("alias create --function SHOP --name prod --version v1")
        with load(site, prod := shop.expose()) as seen:
            shop(f"secret delete --name {secret}")
            site.reports(f"{shop.name}-v1", "Ready", "False", "SecretNotFound", kind=FUNCTION_VERSION)
            site.secret(secret, edition="second")
            site.until(lambda: site.call(prod)["edition"] == "second")
        assert set(seen) == {(200, "one")}

    def test_fissions_own_objects_are_tried_and_served(self, site, shop):
        """Its CLI copies the Package, and gives an alias a name that is the namespace's."""
        shop.deploy("live")
        function = site.api.get(FUNCTION, site.namespace, shop.name)
        for number, code in ((1, CODE.format(code="copy")), (2, "import nothing_of_that_name")):
            name = f"{shop.name}-v{number}"
            archive = {"type": "literal", "literal": encoded(code)}
            site.create(
                PACKAGE, f"{name}-pkg", spec={"environment": function["spec"]["environment"], "deployment": archive}
            )
            snapshot = function["spec"] | {"package": {"packageref": {"name": f"{name}-pkg"}}}
            spec = {"functionName": shop.name, "functionUID": function["metadata"]["uid"], "sequence": number}
            site.create(FUNCTION_VERSION, name, spec=spec | {"snapshot": snapshot, "packageDigest": f"sha256:{number}"})
        site.reports(f"{shop.name}-v1", "Ready", "True", kind=FUNCTION_VERSION)
        broken = site.reports(f"{shop.name}-v2", "Ready", "False", "LoadFailed", kind=FUNCTION_VERSION)
        assert "nothing_of_that_name" in broken.message
        assert site.read(REVISION, site.read(FUNCTION_VERSION, f"{shop.name}-v1").status.revision)

        site.create(
            FUNCTION_ALIAS, alias := f"{shop.name}-live", spec={"functionName": shop.name, "packageDigest": "sha256:1"}
        )
        shop(f"alias wait --name {alias} --for condition=Ready")
        assert shop.codes(path := shop.expose(alias)) == {"copy"}
        site.patch(FUNCTION_ALIAS, alias, spec={"packageDigest": "sha256:none"})
        site.reports(alias, "Resolved", "False", "DigestUnmatched", kind=FUNCTION_ALIAS)
        assert shop.codes(path) == {"copy"}


class OwnWorkers:
    def test_a_deployment_moves_with_its_alias(self, site, shop):
        Path("app.py").write_text(CODE.format(code="one"))
        shop(f"fn create --name SHOP --env {shop.env} --code app.py --executortype newdeploy --minscale 1 --maxscale 2")
        shop("fn publish --name SHOP")
        shop("alias create --function SHOP --name prod --version v1")
        with load(site, prod := shop.expose()) as seen:
            Path("app.py").write_text(CODE.format(code="two"))
            shop("fn update --name SHOP --code app.py")
            shop("fn publish --name SHOP")
            shop("alias update --function SHOP --name prod --version v2")
            assert shop.codes(prod) == {"two"}
            site.until(lambda: len(shop("fn pods --name SHOP --version v2").out.splitlines()) == 2, "its own worker")
            shop("fn rollback --name SHOP --alias prod")
            assert shop.codes(prod) == {"one"}
        assert {status for status, _ in seen} == {200}
        shop("fn delete --name SHOP")
        site.until(lambda: not site.workers(shop.name), "its workers to stop")
