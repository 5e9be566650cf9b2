"""Who has a tool's name, and what a Function's status says of its tool."""

import itertools
import json

import pytest

from fissile.client import manifests
from fissile.model.kinds import FUNCTION
from fissile.model.resources.tool import ToolConfig, ToolStatus, name_of
from fissile.services.executor.tools import Code, decide
from fissile.services.router.mcp.callers import Principal
from fissile.services.router.mcp.catalog import Catalog, Tool, by_name

SIGNATURE = json.dumps({"description": "Hinted.", "inputSchema": {"type": "object", "default": None}})


def function(name="f", namespace="ns", claim=None, **tool):
    spec = manifests.function(namespace, "python", name) | {"tool": tool}
    status = {"tool": {"name": claim[0], "claimedAt": claim[1], "definition": "{}"}} if claim else {}
    return FUNCTION.parse(FUNCTION.manifest(namespace, name, spec=spec, status=status))


@pytest.mark.parametrize(
    ("own", "signature", "contenders", "reason", "claimed_at"),
    [
        (function(), SIGNATURE, [], "ToolExposed", "5"),
        (function(), None, [], "NotLoaded", "5"),
        (function(), "[" * 100_000, [], "ToolExposed", "5"),
        (function(), '{"inputSchema": {"type": "string"}}', [], "InvalidSchema", "5"),
        (function(outputSchema={"type": 1}), SIGNATURE, [], "InvalidSchema", "5"),
        (function(alias="prod"), SIGNATURE, [], "ToolAliasFallback", "5"),
        (function(claim=("ns-f", "2")), SIGNATURE, [function("a", claim=("ns-f", "3"))], "ToolExposed", "2"),
        (function(claim=("ns-f", "2")), SIGNATURE, [function("z", claim=("ns-f", "1"))], "ToolNameConflict", "2"),
        (function(claim=("old", "1")), SIGNATURE, [function("z", claim=("ns-f", "3"))], "ToolNameConflict", "5"),
    ],
    ids=["new", "loading", "junk", "hint", "given", "no alias", "first", "second", "renamed"],
)
def test_the_condition(own, signature, contenders, reason, claimed_at):
    status, (condition,) = decide(own, signature and Code(signature, own.spec, False), contenders, "5")
    assert (condition.reason, status.claimed_at) == (reason, claimed_at)
    assert bool(status.definition) == (condition.status == "True")


def test_what_is_given_outranks_the_hints_field_by_field():
    own = function(description="Given.")
    definition = json.loads(decide(own, Code(SIGNATURE, own.spec, False), [], "").status.definition)
    assert definition == {"description": "Given.", "inputSchema": {"type": "object", "default": None}}


@pytest.mark.parametrize("stored", ["yes", {"toolName": "a b"}, {"inputSchema": "text"}, []])
def test_a_tool_field_that_was_stored_unchecked_opens(stored):
    raw = FUNCTION.manifest("ns", "f", spec=manifests.function("ns", "python", "f") | {"tool": stored})
    assert (FUNCTION.parse(raw).spec.tool, FUNCTION.parse(raw).unknown_fields) == (None, ("spec.tool",))


def test_a_long_default_name_is_shortened_and_stays_its_own():
    names = {name_of(("n" * 63, name), ToolConfig()) for name in ("a", "b")}
    assert [len(name) for name in names] == [64, 64]


def test_the_earliest_claim_has_a_name_in_whatever_order_routers_hear_of_them():
    claims = {("zoo", "m"): "1", ("zoo", "a"): "2", ("ant", "b"): "3", ("ant", "a"): "4"}
    tools = [Tool(key, ToolStatus(name="x", claimed_at=when)) for key, when in claims.items()]
    for order in itertools.permutations(tools):
        assert {name: one.function for name, one in by_name(order).items()} == {
            "x": ("zoo", "m"),
            "ant.x": ("ant", "b"),
        }


def test_a_caller_hears_and_finds_only_its_own():
    catalog, heard = Catalog(), []
    catalog.listeners.add(heard.append)
    for one in (function("f", "a", ("x", "1")), function("f", "b", ("x", "2")), function("f", "b", ("x", "2"))):
        catalog.on_function(None, one)
    assert heard == ["a", "b"]
    of_b = Principal(None, str.encode).within(["b"]).namespaces
    assert Principal(frozenset("a"), str.encode).within(["b"]).namespaces == frozenset()
    found = [catalog.find(of_b, name) for name in ("x", "b.x", "a.x", ".x", "b.")]
    assert [one and one.function[0] for one in found] == ["b", "b", None, None, None]
