"""The blocking informers, against a real node."""

import pytest

from fissile.client import informer
from fissile.client.informer import Informers
from fissile.http.blocking import Unreachable
from fissile.model.kinds import CONFIG_MAP
from tests.support.waiting import wait_for


def test_it_follows_changes_across_watches_with_one_list_and_ends_with_its_target(start_node, monkeypatch):
    monkeypatch.setattr(informer, "WATCH_SECONDS", 2)
    node, requests = start_node(), []
    node.api.on_response, informers = requests.append, Informers(node.api)

    def seen():
        return {one.view.metadata.name: one.view.data["x"] for one in informers.get(CONFIG_MAP, "team").all()}

    def put(name, value):
        node.apply(CONFIG_MAP.manifest("team", name, data={"x": value}))

    put("a", "1")
    assert seen() == {"a": "1"}
    put("a", "2")
    wait_for(lambda: seen() == {"a": "2"} and sum("watch=true" in one for one in requests) > 1, "a second watch")
    put("b", "1")
    node.api.delete(CONFIG_MAP, "team", "a")
    wait_for(lambda: seen() == {"b": "1"})
    assert sum("limit=" in one for one in requests) == 1

    unread = informers.get(CONFIG_MAP, "other")
    wait_for(lambda: unread.has_ended, "one that nobody reads to end")
    last = informers.get(CONFIG_MAP, "team")
    node.stop()
    wait_for(lambda: last.has_ended)
    with pytest.raises(Unreachable):
        seen()
