import os
from dataclasses import replace
from decimal import Decimal
from types import SimpleNamespace

import pytest

from fissile.workers.base import Autoscaling, Group, Unrunnable
from fissile.workers.local import logfiles
from fissile.workers.local.launch_spec import launch_spec_for, quantity
from fissile.workers.local.plan import Member, plan, size_of
from tests.support.workers import OWNER, PYTHON

# A member's name tells whether it is new or old, and a capital that it is ready.
PLANS = {
    "an empty group fills": ("", 2, 2, ""),
    "a starting worker counts": ("n1", 2, 1, ""),
    "shrinking keeps the ready": ("n1 N2 N3", 1, 0, "n1 N3"),
    "old workers stand in": ("O1 O2", 2, 2, ""),
    "one leaves for each that is ready": ("O1 O2 N3 n4", 2, 0, "O2"),
    "an old one that is not ready is of no use": ("o1", 1, 1, "o1"),
    "zero stops all": ("O1 N2 n3", 0, 0, "O1 N2 n3"),
}


@pytest.mark.parametrize(("members", "size", "start", "stop"), PLANS.values(), ids=PLANS)
def test_plan(members, size, start, stop):
    members = [Member(name, current=name[0] in "nN", ready=name[0].isupper()) for name in members.split()]
    assert plan(members, size) == (start, stop.split())


@pytest.mark.parametrize(
    ("size", "present", "expected"), [(None, None, 2), (None, 0, 0), (None, 3, 3), (0, 3, 0), (1, 0, 2), (3, 2, 3)]
)
def test_size_of_an_autoscaling_group(size, present, expected):
    scaling = Autoscaling(minimum=2, maximum=5, metrics=())
    group = Group(namespace="n", name="g", owner=OWNER, template=PYTHON, version="", size=size, autoscaling=scaling)
    assert size_of(group, present) == expected


@pytest.mark.parametrize(
    ("text", "value"),
    [("128Mi", 128 << 20), ("1.5G", 1500_000_000), ("500m", Decimal("0.5")), ("12e2", 1200), ("1E", 10**18), (2, 2)],
)
def test_quantity(text, value):
    assert quantity(text) == value


@pytest.mark.parametrize("text", ["128MB", "-1", "1e999", "Mi", "1 Gi"])
def test_not_a_quantity(text):
    with pytest.raises(Unrunnable, match="like 128Mi"):
        quantity(text)


def test_what_means_nothing_on_one_machine_is_reported():
    template = replace(
        PYTHON,
        service_account="cloud",
        container={"command": ["other"], "resources": {"limits": {"cpu": "1", "nvidia.com/gpu": 1}}},
        podspecs=({"nodeSelector": {"a": "b"}, "containers": [{"name": "proxy", "image": "proxy"}]},),
    )
    ignored, cpu = launch_spec_for(template, can_pin_cores=False).unhonoured
    for name in ("nodeSelector", "proxy", "command", "nvidia.com/gpu", "cloud"):
        assert name in ignored
    assert "CPU limit 1 is ignored" in cpu


def test_an_image_cannot_pass_for_an_option():
    with pytest.raises(Unrunnable, match="is not an image"):
        launch_spec_for(replace(PYTHON, image="--help"), can_pin_cores=True)


def test_a_log_keeps_its_newest_two_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(logfiles, "PART_BYTES", 10)
    log = logfiles.LogFile(tmp_path, "default", "w")
    log.link_to("hello", "uid")
    for number in range(1000, 1007):
        log.write(b"%d\n" % number)
    assert log.tail(2) == "1005\n1006\n"
    assert [path.read_text() for path in logfiles.function_logs(tmp_path, "default", "hello")] == [
        "1004\n1005\n",
        "1006\n",
    ]


def test_pruning_takes_the_oldest_logs_of_workers_that_have_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(logfiles, "TOTAL_FILES", 2)
    logs = [logfiles.LogFile(tmp_path, "default", name) for name in ("running", "old", "new")]
    for age, log in enumerate(logs):
        log.write(b"x")
        os.utime(log.link_to("hello", log.path.stem), (age, age), follow_symlinks=False)
        os.utime(log.path, (age, age))
    logfiles.LogFile(tmp_path, "default", "starting").link_to("hello", "starting")
    logfiles.prune(tmp_path, running=[logs[0].path])
    links = tmp_path / "logs/functions/default/hello"
    assert {link.stem for link in links.glob("*/*")} == {"running", "new", "starting"}
    os.utime(links / "old", (0, 0))
    logfiles.prune(tmp_path, running=[logs[0].path])
    assert not (links / "old").exists()


def test_a_log_that_was_filed_with_no_uid_counts_from_the_functions_creation(tmp_path, monkeypatch):
    log = logfiles.LogFile(tmp_path, "default", "w")
    log.link_to("hello", "")
    for at in (10, 20):
        monkeypatch.setattr(logfiles, "time", SimpleNamespace(time=lambda at=at: at))
        log.write(b"at %d\n" % at)
    assert logfiles.linked_logs(tmp_path, "default", "hello", "uid", 15) == {log.path.resolve(): 15}
    assert [log.tail(5, since=since) for since in (5, 15, 25)] == ["at 10\nat 20\n", "at 20\n", ""]


@pytest.mark.parametrize(("given", "seconds"), [(7, 7), (0, 60), (-1, 60)])
def test_a_grace_period_below_one_second_means_the_default_as_in_a_pod(given, seconds):
    template = replace(PYTHON, grace_seconds=0, podspecs=({"terminationGracePeriodSeconds": given},))
    assert launch_spec_for(template, can_pin_cores=True).grace_seconds == seconds
