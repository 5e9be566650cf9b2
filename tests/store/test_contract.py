"""What every Store does. tests/cluster/test_store.py runs this class against a real API server too."""

import asyncio
import base64
from contextlib import suppress

import pytest

from fissile.kube.errors import AlreadyExists, Conflict, Invalid, NotFound
from fissile.model.kinds import CONFIG_MAP, LEASE, SECRET, TIME_TRIGGER
from tests.support.stores import config_map, is_gone, take, timer, version
from tests.support.waiting import eventually

HOLD = "example.com/hold"


def owned_by(*owners):
    fields = [(raw["apiVersion"], raw["kind"], raw["metadata"]["name"], raw["metadata"]["uid"]) for raw in owners]
    return {"ownerReferences": [dict(zip(("apiVersion", "kind", "name", "uid"), row, strict=True)) for row in fields]}


def told(events):
    return [(event.type, event.object["metadata"]["name"]) for event in events]


def names(listing):
    return [raw["metadata"]["name"] for raw in listing.items]


class TestStoreContract:
    async def test_create_sets_what_the_server_owns(self, store, namespace):
        sent = timer(namespace, uid="mine", generation=7, creationTimestamp=None) | {"status": {"note": "early"}}
        made = await store.create(TIME_TRIGGER, sent)
        assert made == await store.get(TIME_TRIGGER, namespace, "tick")
        assert len(made["metadata"]["uid"]) == 36
        assert made["metadata"]["generation"] == 1
        assert made["metadata"]["creationTimestamp"].endswith("Z")
        assert "status" not in made
        assert (made["spec"]["method"], made["spec"]["subpath"]) == ("POST", "/")
        assert sent["metadata"]["uid"] == "mine"

    async def test_a_name_is_taken_once_per_kind_and_namespace(self, store, namespace, other_namespace):
        await store.create(TIME_TRIGGER, timer(namespace))
        await store.create(TIME_TRIGGER, timer(other_namespace))
        await store.create(CONFIG_MAP, config_map(namespace, "tick"))
        with pytest.raises(AlreadyExists, match='"tick" already exists'):
            await store.create(TIME_TRIGGER, timer(namespace))

    async def test_names_can_be_generated(self, store, namespace):
        for _ in range(2):
            await store.create(TIME_TRIGGER, timer(namespace, "", generateName="job-"))
        assert [name[:-5] for name in names(await store.list(TIME_TRIGGER, namespace))] == ["job-", "job-"]

    async def test_what_is_missing_is_not_found_whatever_its_name(self, store, namespace):
        await store.create(CONFIG_MAP, config_map(namespace))
        for name in ("absent", "", ".", "..", "settings/status", "settings?x=1", "é", "\udcff"):
            with pytest.raises(NotFound):
                await store.get(CONFIG_MAP, namespace, name)
            with pytest.raises(NotFound):
                await store.patch(CONFIG_MAP, namespace, name, {})
            with pytest.raises(NotFound):
                await store.delete(CONFIG_MAP, namespace, name)
        await store.get(CONFIG_MAP, namespace, "settings")

    async def test_the_caller_owns_what_it_is_handed(self, store, namespace):
        made = await store.create(TIME_TRIGGER, timer(namespace))
        made["spec"]["cron"] = "scribble"
        (await store.list(TIME_TRIGGER, namespace)).items[0]["spec"].clear()
        assert (await store.get(TIME_TRIGGER, namespace, "tick"))["spec"]["cron"] == "@hourly"

    async def test_unknown_fields_survive(self, store, namespace):
        raw = timer(namespace) | {"extra": [1, None]}
        raw["spec"]["functionref"]["later"] = {"deep": True, "nothing": None}
        made = await store.create(TIME_TRIGGER, raw)
        await store.replace(TIME_TRIGGER, made | {"status": {"later": 2}}, status=True)
        live = await store.patch(TIME_TRIGGER, namespace, "tick", {"spec": {"cron": "@daily"}})
        assert live["spec"]["functionref"] == raw["spec"]["functionref"]
        assert (live["extra"], live["status"]) == ([1, None], {"later": 2})

    async def test_nulls_in_known_fields_are_dropped(self, store, namespace):
        raw = timer(namespace)
        raw["spec"]["method"] = raw["spec"]["functionref"]["functionweights"] = None
        spec = (await store.create(TIME_TRIGGER, raw))["spec"]
        assert (spec["method"], spec["functionref"]) == ("POST", {"type": "name", "name": "hello"})

    async def test_generation_counts_changes_to_the_spec_alone(self, store, namespace):
        await store.create(TIME_TRIGGER, timer(namespace))
        steps = [
            ({"metadata": {"labels": {"a": "b"}}}, False),
            ({"status": {"observedGeneration": 1}}, True),
            ({"spec": {"later": 1}}, False),
            ({"spec": {"later": True}}, False),
        ]
        after = [await store.patch(TIME_TRIGGER, namespace, "tick", change, status=status) for change, status in steps]
        assert [raw["metadata"]["generation"] for raw in after] == [1, 1, 2, 3]
        assert len({version(raw) for raw in after}) == 4

    async def test_a_stale_write_conflicts(self, store, namespace):
        stale = await store.create(TIME_TRIGGER, timer(namespace))
        live = await store.patch(TIME_TRIGGER, namespace, "tick", {"spec": {"cron": "@daily"}})
        guarded = {"metadata": {"resourceVersion": version(stale)}, "status": {"note": "late"}}
        for status in (False, True):
            with pytest.raises(Conflict):
                await store.replace(TIME_TRIGGER, stale, status=status)
            with pytest.raises(Conflict):
                await store.patch(TIME_TRIGGER, namespace, "tick", guarded, status=status)
        assert await store.get(TIME_TRIGGER, namespace, "tick") == live

    async def test_a_write_meant_for_an_earlier_namesake_conflicts(self, store, namespace):
        first = await store.create(TIME_TRIGGER, timer(namespace))
        await store.delete(TIME_TRIGGER, namespace, "tick", uid=first["metadata"]["uid"])
        second = await store.create(TIME_TRIGGER, timer(namespace))
        with pytest.raises(Conflict):
            await store.delete(TIME_TRIGGER, namespace, "tick", uid=first["metadata"]["uid"])
        first["metadata"]["resourceVersion"] = version(second)
        with pytest.raises(Conflict):
            await store.replace(TIME_TRIGGER, first)
        with pytest.raises(Invalid):
            await store.patch(TIME_TRIGGER, namespace, "tick", {"metadata": {"uid": first["metadata"]["uid"]}})

    async def test_only_secrets_and_config_maps_are_replaced_blindly(self, store, namespace):
        await store.create(CONFIG_MAP, config_map(namespace))
        assert (await store.replace(CONFIG_MAP, config_map(namespace, data={"new": "1"})))["data"] == {"new": "1"}
        for kind, raw in ((TIME_TRIGGER, timer(namespace)), (LEASE, LEASE.manifest(namespace, "lock", spec={}))):
            await store.create(kind, raw)
            with pytest.raises(Invalid, match="resourceVersion"):
                await store.replace(kind, raw)

    async def test_racing_writers_lose_no_update(self, store, namespace):
        await store.create(CONFIG_MAP, config_map(namespace, data={"count": "0"}))

        async def increment():
            while True:
                live = await store.get(CONFIG_MAP, namespace, "settings")
                with suppress(Conflict):
                    return await store.replace(
                        CONFIG_MAP, live | {"data": {"count": f"{int(live['data']['count']) + 1}"}}
                    )

        await asyncio.gather(*(increment() for _ in range(6)))
        assert (await store.get(CONFIG_MAP, namespace, "settings"))["data"] == {"count": "6"}

    async def test_a_write_that_changes_nothing_leaves_no_trace(self, store, namespace):
        made = await store.create(TIME_TRIGGER, timer(namespace))
        assert await store.replace(TIME_TRIGGER, made) == made
        assert await store.replace(TIME_TRIGGER, made, status=True) == made
        assert await store.patch(TIME_TRIGGER, namespace, "tick", {"spec": {"cron": "@hourly", "method": None}}) == made
        await store.create(TIME_TRIGGER, timer(namespace, "next"))
        assert told(await take(store.watch(TIME_TRIGGER, namespace, version(made)), 1)) == [("ADDED", "next")]

    async def test_status_and_the_rest_are_written_apart(self, store, namespace):
        live = await store.create(TIME_TRIGGER, timer(namespace))
        live["spec"]["cron"], live["metadata"]["labels"], live["status"] = "@daily", {"a": "b"}, {"note": "one"}
        live = await store.replace(TIME_TRIGGER, live, status=True)
        assert (live["spec"]["cron"], live["metadata"].get("labels"), live["status"]) == (
            "@hourly",
            None,
            {"note": "one"},
        )
        live["spec"]["cron"], live["status"] = "@daily", {"note": "two"}
        live = await store.replace(TIME_TRIGGER, live)
        assert (live["spec"]["cron"], live["status"]) == ("@daily", {"note": "one"})

    async def test_a_merge_patch_merges_maps_and_replaces_lists(self, store, namespace):
        raw = timer(namespace, labels={"keep": "1", "drop": "2"})
        raw["spec"]["list"] = [1, 2]
        await store.create(TIME_TRIGGER, raw)
        change = {"metadata": {"labels": {"drop": None, "add": "3"}}, "spec": {"list": [3]}}
        live = await store.patch(TIME_TRIGGER, namespace, "tick", change)
        assert (live["metadata"]["labels"], live["spec"]["list"]) == ({"keep": "1", "add": "3"}, [3])

    async def test_an_invalid_update_changes_nothing(self, store, namespace):
        made = await store.create(TIME_TRIGGER, timer(namespace))
        twice = {"conditions": [{"type": "Ready", "status": "True"}] * 2}
        for change, status in (
            ({"spec": {"cron": None}}, False),
            ({"metadata": {"name": "tock"}}, False),
            ({"metadata": {"labels": {"a": "no spaces"}}}, False),
            ({"status": twice}, True),
        ):
            with pytest.raises(Invalid):
                await store.patch(TIME_TRIGGER, namespace, "tick", change, status=status)
        assert (await store.list(TIME_TRIGGER, namespace)).items == [made]

    async def test_finalizers_hold_a_deleted_object(self, store, namespace):
        made = await store.create(TIME_TRIGGER, timer(namespace, finalizers=[HOLD]))
        await store.delete(TIME_TRIGGER, namespace, "tick")
        held = await store.get(TIME_TRIGGER, namespace, "tick")
        assert held["metadata"]["deletionTimestamp"]
        assert held["metadata"]["generation"] == 2
        await store.delete(TIME_TRIGGER, namespace, "tick")
        with pytest.raises(Invalid, match="finalizers"):
            await store.patch(TIME_TRIGGER, namespace, "tick", {"metadata": {"finalizers": [HOLD, f"{HOLD}-too"]}})
        assert await store.patch(TIME_TRIGGER, namespace, "tick", {"metadata": {"deletionTimestamp": None}}) == held
        await store.patch(TIME_TRIGGER, namespace, "tick", {"metadata": {"finalizers": None}})
        assert await is_gone(store, TIME_TRIGGER, namespace, "tick")
        events = await take(store.watch(TIME_TRIGGER, namespace, version(made)), 2)
        assert told(events) == [("MODIFIED", "tick"), ("DELETED", "tick")]

    async def test_what_an_object_owns_goes_after_it(self, store, namespace):
        async def make(name, *owners, **metadata):
            return await store.create(CONFIG_MAP, config_map(namespace, name, **owned_by(*owners), **metadata))

        parent, other = await make("parent"), await make("other")
        await make("grandchild", await make("child", parent))
        await make("shared", parent, other)
        await make("held", parent, finalizers=[HOLD])
        await store.delete(CONFIG_MAP, namespace, "parent")
        await make("late", parent)

        async def collected():
            left = {raw["metadata"]["name"]: raw["metadata"] for raw in (await store.list(CONFIG_MAP, namespace)).items}
            assert left.keys() - {"kube-root-ca.crt"} == {"other", "shared", "held"}
            assert [owner["name"] for owner in left["shared"]["ownerReferences"]] == ["other"]
            return left["held"].get("deletionTimestamp")

        await eventually(collected, timeout=120)
        await store.patch(CONFIG_MAP, namespace, "held", {"metadata": {"finalizers": None}})

    async def test_a_secret_takes_plain_text(self, store, namespace):
        raw = SECRET.manifest(namespace, "login", data={"user": "b2xk", "kept": "eA=="}, stringData={"user": "é"})
        made = await store.create(SECRET, raw)
        assert made["data"] == {"user": base64.b64encode("é".encode()).decode(), "kept": "eA=="}
        assert made["type"] == "Opaque"
        assert "stringData" not in made
        assert await store.patch(SECRET, namespace, "login", {"stringData": {"user": "é"}}) == made

    async def test_size_is_limited(self, store, namespace):
        large = await store.create(CONFIG_MAP, config_map(namespace, data={"k": "x" * 1_000_000}))
        await store.delete(CONFIG_MAP, namespace, "settings")
        (event,) = await take(store.watch(CONFIG_MAP, namespace, version(large)), 1)
        assert event.object["data"] == large["data"]
        for size in (1_700_000, 4_000_000):
            with pytest.raises(Invalid):
                await store.create(TIME_TRIGGER, timer(namespace) | {"extra": "x" * size})

    async def test_a_list_selects_by_namespace_and_label(self, store, namespace, other_namespace):
        mark = {"mark": namespace}
        for name, labels in (("c", {}), ("b", {"tier": "web"}), ("a", {"tier": ""})):
            await store.create(CONFIG_MAP, config_map(namespace, name, labels=labels | mark))
        await store.create(CONFIG_MAP, config_map(other_namespace, "d", labels=mark))
        for labels, expected in (({}, "abc"), ({"tier": None}, "ab"), ({"tier": "web"}, "b"), ({"tier": ""}, "a")):
            assert names(await store.list(CONFIG_MAP, namespace, labels | mark)) == list(expected)
        everywhere = await store.list(CONFIG_MAP, None, mark)
        assert sorted(names(everywhere)) == list("abcd")
        assert {(raw["apiVersion"], raw["kind"]) for raw in everywhere.items} == {("v1", "ConfigMap")}

    async def test_a_watch_gives_each_change_in_order_and_resumes_from_any(self, store, namespace, other_namespace):
        await store.create(TIME_TRIGGER, timer(namespace, "before"))
        since = (await store.list(TIME_TRIGGER, namespace)).resource_version
        watching = asyncio.create_task(take(store.watch(TIME_TRIGGER, namespace, since), 3))
        await store.create(TIME_TRIGGER, timer(other_namespace))
        await store.create(CONFIG_MAP, config_map(namespace))
        made = await store.create(TIME_TRIGGER, timer(namespace))
        changed = await store.patch(TIME_TRIGGER, namespace, "tick", {"spec": {"cron": "@daily"}})
        await store.delete(TIME_TRIGGER, namespace, "tick")
        events = await watching
        assert told(events) == [("ADDED", "tick"), ("MODIFIED", "tick"), ("DELETED", "tick")]
        assert [event.object for event in events[:2]] == [made, changed]
        assert version(events[2].object) != version(changed)
        assert await take(store.watch(TIME_TRIGGER, namespace, version(made)), 2) == events[1:]

    async def test_an_object_enters_and_leaves_a_selected_watch(self, store, namespace):
        made = await store.create(TIME_TRIGGER, timer(namespace))
        for labels in ({"tier": "db"}, {"tier": "web"}, {"more": "x"}, {"tier": "db"}):
            left = await store.patch(TIME_TRIGGER, namespace, "tick", {"metadata": {"labels": labels}})
        events = await take(store.watch(TIME_TRIGGER, namespace, version(made), {"tier": "web"}), 3)
        assert [event.type for event in events] == ["ADDED", "MODIFIED", "DELETED"]
        assert version(events[2].object) == version(left)
        assert events[2].object["metadata"]["labels"]["tier"] == "web"
