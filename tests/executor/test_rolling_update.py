from collections import Counter
from types import SimpleNamespace

import pytest

from fissile.services.executor.instances import Instance
from fissile.services.executor.scaling.policy import still_needed
from tests.executor.samples import function, plan


@pytest.mark.parametrize(
    ("executor", "size", "serving", "kept"),
    [
        ("poolmgr", 0, {"outdated": 3}, {"outdated": 3}),
        ("poolmgr", 0, {"outdated": 3, "pooled": 1}, {}),
        ("newdeploy", 0, {"pooled": 1}, {"pooled": 1}),
        ("newdeploy", 1, {"pooled": 1, "own": 1}, {}),
        ("newdeploy", 4, {"earlier": 4, "pooled": 4}, {"pooled": 4}),
        ("newdeploy", 4, {"pooled": 4, "own": 3}, {"pooled": 1}),
        ("newdeploy", 3, {"outdated": 3, "pooled": 1}, {"outdated": 2, "pooled": 1}),
        ("newdeploy", 3, {"outdated": 1, "pooled": 1, "own": 2}, {"pooled": 1}),
        ("newdeploy", 10, {"outdated": 10, "pooled": 1}, {"outdated": 7, "pooled": 1}),
    ],
)
def test_interim_workers_are_retired_as_their_successors_come(executor, size, serving, kept):
    present = plan(function(strategy={"ExecutorType": executor}))
    own = present.deployment.name if present.deployment else "pool"
    shapes = {
        "own": (own, *present.identity),
        "pooled": ("pool", *present.identity),
        "outdated": (own, present.revision, "old values"),
        "earlier": (own, "old code", present.inputs.digest),
    }
    instances = [
        Instance(SimpleNamespace(name=kind, group=shapes[kind][0]), shapes[kind][1], "uid", shapes[kind][2], since)
        for kind, count in serving.items()
        for since in range(count)
    ]
    assert Counter(each.worker.name for each in still_needed(instances, present, size)) == kept
