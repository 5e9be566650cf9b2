"""Versions and aliases on the embedded node, with no setting."""

import signal
from collections import Counter
from pathlib import Path

import pytest

from fissile.model.kinds import FUNCTION, FUNCTION_ALIAS, FUNCTION_VERSION, TIME_TRIGGER
from tests.invocations.jobs import Jobs
from tests.support.site import Site
from tests.versions import scenarios
from tests.versions.scenarios import Shop, load, shop  # noqa: F401


@pytest.fixture
def site(node, fissile, monkeypatch):
    monkeypatch.setenv("FISSILE_HOME", str(node.home.root))
    with Site(node.api, [node.url]) as site:
        yield site


@pytest.fixture(scope="module")
def env(node):
    with Site(node.api, [node.url]) as site:
        yield site.environment(poolsize=2)


class TestOnANode(scenarios.UnderLoad, scenarios.Versions, scenarios.OwnWorkers):
    pass


def test_two_functions_each_have_a_prod(site, fissile, env, shop):  # noqa: F811
    other = Shop(site, fissile, env)
    for one in (shop, other):
        one.publish(one.name)
        one("alias create --function SHOP --name prod --version v1")
        assert one.name in one("fn test --name SHOP --alias prod").out
    assert "each have an alias 'prod'" in shop.refuses("alias get --name prod")
    assert "has an alias 'prod'" in shop.refuses("alias create --function SHOP --name prod --version v1")
    assert f"It has {shop.name}-v1" in shop.refuses("alias update --function SHOP --name prod --version v9")
    assert "form of a version" in shop.refuses("alias create --function SHOP --name SHOP-v7 --version v1")
    assert "no alias or version 'beta'" in shop.refuses("fn test --name SHOP --alias beta")
    shop.expose()
    assert "is called by HTTPTrigger" in shop.refuses("alias delete --function SHOP --name prod")
    other.remove()
    site.until(lambda: not site.read(FUNCTION_ALIAS, f"{other.name}.prod"))
    assert f"{shop.name}-v1" in shop("alias get --name prod").out


def test_a_split_is_shared_by_weight_and_a_rollback_only_ends_it(site, shop, node):  # noqa: F811
    for code in ("one", "two", "three"):
        shop.publish(code)
    shop("alias create --function SHOP --name prod --version v1")
    shop("alias update --function SHOP --name prod --version v2 --weight 75 --secondary-version v3")
    prod = shop.expose()
    counts = Counter(site.call(prod)["code"] for _ in range(300))
    assert counts.keys() == {"two", "three"} and 30 < counts["three"] < 130
    assert "prod:25" in shop("fn versions --name SHOP").out
    shop("fn rollback --name SHOP --alias prod")
    assert shop.codes(prod, 30) == {"two"}
    with node.api.open("GET", "/metrics") as reply:
        page = reply.read().decode()
    assert f'function_name="{shop.name}",function_version="{shop.name}-v3",path="/{prod}"' in page
    assert (
        f'alias="prod",function_name="{shop.name}",function_namespace="default",function_version="{shop.name}-v2"'
        in page
    )


def test_what_an_alias_a_trigger_or_a_waiting_call_names_is_not_pruned(site, shop, env):  # noqa: F811
    jobs = Jobs(site, env)
    for number in range(1, 5):
        shop.publish(f"code {number}")
    shop("alias create --function SHOP --name prod --version v1")
    shop("alias create --function SHOP --name beta --version v2")
    shop("tt create --name SHOP --function SHOP --function-version v3 --cron @yearly")
    site.made.append((TIME_TRIGGER, shop.name))
    shop("route create --name SHOP-beta --url /SHOP-beta --method POST --function SHOP --function-alias beta")
    waiting = jobs.accept(f"{shop.name}-beta", headers={"X-Fissile-Delay": "1h"})
    shop("alias delete --function SHOP --name beta --force")
    shop.publish("code 5")

    assert shop("fn gc-versions --name SHOP --keep 1").out == f"deleted {shop.name}-v4\n"
    shop.deploy("code 6", "--versioning auto --retain-versions 1")
    site.until(lambda: shop.versions() == ["v1", "v2", "v3", "v6"], "v6 to be published, and v5 pruned")
    assert "code 3" in shop("tt run --name SHOP").out
    waiting.cancel()
    assert shop("fn gc-versions --name SHOP").out == f"deleted {shop.name}-v2\n"


def test_an_async_call_keeps_its_version_and_its_dead_letter_follows_the_alias(site, shop, env):  # noqa: F811
    jobs = Jobs(site, env)
    shop.publish("bad", "--async-retry-max-attempts 1")
    shop.publish("mended")
    shop("alias create --function SHOP --name prod --version v1")
    shop("route create --name SHOP-prod --url /SHOP-prod --method POST --function SHOP --function-alias prod")
    call = jobs.accept(f"{shop.name}-prod")
    assert call.result().json()["code"] == "bad"
    shop("alias update --function SHOP --name prod --version v2")
    shop(f"invocation retry {call.id}")
    assert call.value()["code"] == "mended"
    assert [one.revision.rpartition(".")[2] for one in call.describe().history] == ["v1", "v2"]


def test_a_timer_calls_an_alias(site, shop, env):  # noqa: F811
    shop.publish("one")
    shop("alias create --function SHOP --name prod --version v1")
    shop.deploy("bad")
    shop("tt create --name SHOP --function SHOP --function-alias prod --cron '@every 1s'")
    site.made.append((TIME_TRIGGER, shop.name))
    runs = site.until(lambda: Jobs(site, env).history(shop.name, kind="timer"))
    assert (runs[0].state, runs[0].history[0].revision[-3:]) == ("succeeded", ".v1")
    shop("tt update --name SHOP --cron @yearly --function SHOP")
    assert site.read(TIME_TRIGGER, shop.name).spec.function_ref.alias == "prod"


def test_revisions_say_what_changed(site, shop):  # noqa: F811
    shop.publish("one", "--env-var MODE=hidden-value")
    shop.deploy("two", "--env-var MODE=other-value --env-var EXTRA=1 --timeout 90")
    lines = site.until(lambda: len(found := shop("fn revisions --name SHOP").out.splitlines()) == 3 and found)
    assert lines[1].split()[3] == f"{shop.name}-v1"
    assert lines[2].endswith("code, variable EXTRA added, variable MODE, functionTimeout unset -> 90")
    shop("fn rollback --name SHOP --to v1")
    assert shop.codes() == {"one"}


def test_a_rollback_during_a_canary_ends_it_at_once(site, shop):  # noqa: F811
    shop.deploy("one")
    with load(site, shop.name) as seen:
        shop.deploy("two", "--canary --canary-interval 1h --wait=false")
        site.until(lambda: seen[200, "two"], "the first step")
        shop("fn rollback --name SHOP")
        assert shop.codes(calls=40) == {"one"}
    assert {status for status, _ in seen} == {200}


def test_a_spec_folders_alias_is_applied_and_not_rolled_back_unasked(site, shop):  # noqa: F811
    shop("spec init")
    shop("env create --name SHOP --image builtin:python --poolsize 1 --spec")
    shop("fn create --name SHOP --env SHOP --code hi.py --versioning auto --spec")
    for code in ("one", "two"):
        Path("hi.py").write_text(scenarios.CODE.format(code=code))
        shop("spec apply")
        shop("fn publish --name SHOP")
    shop("alias create --function SHOP --name prod --version v2 --spec")
    (file,) = Path("specs").glob("alias-*")
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    shop("spec apply --wait")
    assert "two" in shop("fn test --name SHOP --alias prod").out
    assert "--detach" in shop.refuses("fn rollback --name SHOP --alias prod --to v1")
    shop("fn rollback --name SHOP --alias prod --to v1 --detach")
    assert "one" in shop("fn test --name SHOP --alias prod").out
    shop("alias delete --function SHOP --name prod")
    shop("spec destroy")


def test_a_canary_goes_on_after_a_crash_of_the_node(start_node, fissile, monkeypatch):
    node = start_node()
    monkeypatch.setenv("FISSILE_HOME", str(node.home.root))
    with Site(node.api, [node.url]) as site:
        made = Shop(site, fissile, "python")
        made.deploy("one")
        made.deploy("bad", f"{scenarios.CANARY_FLAGS} --wait=false")
        site.until(lambda: (alias := site.read(FUNCTION_ALIAS, f"{made.name}.default")) and len(alias.shares) == 2)
    node.stop(signal.SIGKILL)
    node.start()
    with Site(node.api, [node.url]) as made.site, load(made.site, made.name):
        site = made.site
        site.until(lambda: len(site.read(FUNCTION_ALIAS, f"{made.name}.default").shares) == 1, "the rollback")
        assert made.codes(calls=20) == {"one"}
        assert site.read(FUNCTION, made.name).status.serving_alias == "default"
        assert site.read(FUNCTION_VERSION, f"{made.name}-v2")
