"""The pure decisions about versions and aliases."""

import json
import random

import pytest

from fissile.client import manifests
from fissile.client.inspect import changes
from fissile.model import releases
from fissile.model.kinds import CANARY, FUNCTION, FUNCTION_ALIAS, FUNCTION_VERSION, REVISION
from fissile.services.canary import aliases as canary_aliases
from fissile.services.executor import aliases
from fissile.services.executor.inputs import Blocked
from fissile.services.router.versions import moves
from fissile.store.semantics import merge_patched
from tests.support.objects import build


def versions(*digests):
    snapshot = manifests.function("team", "python", "shop")
    specs = (
        {"functionName": "shop", "sequence": n, "snapshot": snapshot, "packageDigest": one}
        for n, one in enumerate(digests, 1)
    )
    return {
        f"shop-v{one['sequence']}": FUNCTION_VERSION.parse(
            FUNCTION_VERSION.manifest("team", f"shop-v{one['sequence']}", spec=one)
        )
        for one in specs
    }


def alias(status=None, name="shop.prod", metadata=None, **spec):
    raw = FUNCTION_ALIAS.manifest("team", name, metadata, spec={"functionName": "shop"} | spec, status=status or {})
    return FUNCTION_ALIAS.parse(raw)


def moved_to(before, version):
    fields = aliases.moved(before, {version: 100}, {}, "now")
    return alias({"resolvedVersion": fields["resolved_version"], "history": fields["history"]}, version=version)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"version": "shop-v1"}, {"shop-v1": 100}),
        ({"packageDigest": "a"}, {"shop-v3": 100}),
        ({"version": "shop-v1", "weight": 90, "secondaryVersion": "shop-v2"}, {"shop-v1": 90, "shop-v2": 10}),
        ({"version": "shop-v1", "weight": 0, "secondaryVersion": "shop-v2"}, {"shop-v1": 0, "shop-v2": 100}),
        ({"packageDigest": "b", "weight": 90, "secondaryVersion": "shop-v2"}, {"shop-v2": 100}),
        ({"packageDigest": "c"}, "DigestUnmatched"),
        ({"version": "shop-v4"}, "VersionNotFound"),
        ({"version": "shop-v1", "weight": 100, "secondaryVersion": "shop-v4"}, "VersionNotFound"),
    ],
)
def test_where_an_alias_is_to_go(spec, expected):
    try:
        found = aliases.target(alias(**spec), versions("a", "b", "a"))
    except Blocked as blocked:
        found = blocked.reason
    assert found == expected


@pytest.mark.parametrize(
    ("present", "wanted", "workers", "needed"),
    [
        ({}, {"a": 100}, {}, {"a": 1}),
        ({"a": 100}, {"a": 100}, {"a": 9}, {}),
        ({"a": 100}, {"b": 100}, {"a": 9}, {"b": 9}),
        ({"a": 100}, {"a": 80, "b": 20}, {"a": 9}, {"b": 2}),
        ({"a": 100}, {"a": 100, "b": 0}, {"a": 9}, {}),
        ({"a": 20, "b": 80}, {"a": 0, "b": 100}, {"a": 9, "b": 9}, {"b": 9}),
        ({"a": 80, "b": 20}, {"a": 100}, {"a": 8, "b": 2}, {"a": 8}),
    ],
)
def test_the_workers_that_a_move_waits_for(present, wanted, workers, needed):
    assert aliases.workers_needed(present, wanted, workers) == needed


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("1", ""),
        ("1 2", "1"),
        ("1 2 3 back", "1"),
        ("1 2 3 back back", ""),
        ("1 2 back 3", "1"),
        ("1 2 back 3 4 back", "1"),
    ],
)
def test_where_a_rollback_goes(path, expected):
    at = alias(version="shop-v1")
    for step in path.split():
        at = moved_to(at, releases.rollback_target(at) if step == "back" else f"shop-v{step}")
    assert releases.rollback_target(at).removeprefix("shop-v") == expected


def test_a_rollback_undoes_a_split_or_a_move_that_is_under_way():
    status = {"resolvedVersion": "shop-v2", "history": [{"version": "shop-v1"}]}
    assert (
        releases.rollback_target(alias(status, version="shop-v2", weight=50, secondaryVersion="shop-v3")) == "shop-v2"
    )
    assert releases.rollback_target(alias(status, version="shop-v3")) == "shop-v2"


@pytest.mark.parametrize("seed", range(20))
def test_pruning_never_takes_what_an_alias_serves_or_would_roll_back_to(seed):
    draw, at, kept, count = random.Random(seed), moved_to(alias(version="shop-v1"), "shop-v1"), ["shop-v1"], 1
    everything = versions(*"x" * 41)
    for _ in range(40):
        step = draw.choice(["publish", "publish", "move", "back"])
        if step == "publish":
            kept.append(f"shop-v{(count := count + 1)}")
        elif target := draw.choice(kept) if step == "move" else releases.rollback_target(at):
            if step == "back" and target not in kept:  # only the first rollback is promised
                continue
            at = moved_to(at, target)
        needed = {at.status.resolved_version, releases.rollback_target(at), kept[-1]} & set(kept)
        doomed = releases.surplus({name: everything[name] for name in kept}, 2, set(releases.named_by(at)))
        kept = [name for name in kept if everything[name] not in doomed]
        assert needed <= set(kept) and len(kept) <= 4 and len(at.status.history) <= 10


def test_of_two_objects_for_one_alias_the_older_counts():
    old, new = (
        alias(name=name, metadata={"creationTimestamp": at}) for name, at in (("prod", "2030"), ("shop.prod", "2031"))
    )
    assert releases.aliases_of([new, old]) == releases.aliases_of([old, new]) == {"prod": old}


def test_a_version_of_an_earlier_function_of_that_name_is_not_the_new_ones():
    function = FUNCTION.parse(build(FUNCTION, "team", {"metadata.uid": "new"}))
    owned = (
        build(FUNCTION_VERSION, "team", {"metadata.ownerReferences": refs})
        for refs in ([], *([{"kind": "Function", "uid": uid}] for uid in ("new", "old")))
    )
    assert [FUNCTION_VERSION.parse(raw).belongs_to(function) for raw in owned] == [True, True, False]


def test_a_canary_sees_any_other_write_to_its_alias():
    def canary(**step):
        spec = {"trigger": "", "alias": "shop.prod", "oldfunction": "shop-v1", "newfunction": "shop-v2"}
        return CANARY.parse(CANARY.manifest("team", "one", {"uid": "1"}, spec=spec, status={"step": step}))

    raw = FUNCTION_ALIAS.manifest("team", "shop.prod", spec={"functionName": "shop", "packageDigest": "a"})
    for step, spec in (
        ({"weight": 30}, {"version": "shop-v1", "weight": 70, "secondaryVersion": "shop-v2"}),
        ({"weight": 100}, {"version": "shop-v1", "weight": 0, "secondaryVersion": "shop-v2"}),
        ({"weight": 100, "verdict": "succeeded"}, {"version": "shop-v2"}),
    ):
        assert not canary_aliases.was_overruled(canary(**step), FUNCTION_ALIAS.parse(raw))
        raw = merge_patched(raw, canary_aliases.change_due(canary(**step), FUNCTION_ALIAS.parse(raw)))
        assert raw["spec"] == {"functionName": "shop"} | spec
        assert canary_aliases.change_due(canary(**step), FUNCTION_ALIAS.parse(raw)) is None
        by_hand = raw | {"spec": {"functionName": "shop", "version": "shop-v1"}}
        assert canary_aliases.was_overruled(canary(**step), FUNCTION_ALIAS.parse(by_hand))


def test_only_routers_that_have_reported_lately_count():
    reports = {f"router.fissile.dev/{age}": json.dumps({"at": 100 - age}) for age in (-5, 0, 29, 31)}
    found = moves.current(reports | {"router.fissile.dev/junk": "[", "other": "{}"}, 100)
    assert [name.rpartition("/")[2] for name in found] == ["-5", "0", "29"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"code.literal": "eA=="}, ["code"]),
        ({"function.env": [{"name": "TOKEN", "value": "never shown"}]}, ["variable TOKEN added"]),
        ({"function.package.functionName": "app.main"}, ["entry point unset -> app.main"]),
        ({"function.command": "serve --password=never-shown"}, ["command"]),
        ({"function.InvokeStrategy.ExecutionStrategy.MaxScale": 3}, ["MaxScale unset -> 3"]),
        ({"function.resources.limits.memory": "1Gi"}, ["resources"]),
        ({"environment.runtime.image": "newer"}, ["runtime image python-env -> newer"]),
        (
            {"environment.terminationGracePeriod": 5, "serviceAccount": "app"},
            ["the Environment's settings", "service account"],
        ),
    ],
)
def test_what_changed_in_a_revision(change, expected):
    old, new = (
        REVISION.parse(build(REVISION, "team", {f"spec.{path}": value for path, value in one.items()}))
        for one in ({}, change)
    )
    assert changes.between(old.spec, new.spec) == expected
