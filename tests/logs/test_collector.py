"""From a node's files to the buffer."""

import random

import pytest

from fissile.services.logs.spool import Spool
from fissile.services.logs.tail import READ_BYTES
from tests.logs.nodes import cri, docker


@pytest.mark.parametrize("form", [cri, docker])
@pytest.mark.parametrize("seed", range(4))
def test_every_line_comes_once_through_rotations_restarts_and_torn_writes(host, form, seed):
    chance, container = random.Random(seed), host.container()
    for number in range(40):
        for record in (form(number, b"line ", whole=False), form(number, b"%d" % number)):
            cut = chance.randrange(len(record))
            for part in (record[:cut], record[cut:]):
                container.write(part)
                chance.choices([host.glance, host.settle, host.restart, list], [2, 1, 1, 6])[0]()
            if chance.random() < 0.15:
                container.rotate()
    assert host.texts() == [f"line {number}" for number in range(40)]


def test_a_write_to_the_old_file_just_after_a_rotation(host):
    container = host.container()
    host.settle()
    old = container.rotate()
    host.glance()
    old.write_bytes(cri(1, b"late"))
    container.write(cri(2, b"new"))
    assert host.texts() == ["late", "new"]


def test_a_file_that_is_emptied_and_filled_again(host):
    (container := host.container()).write(cri(1, b"one"))
    host.settle()
    container.path.write_bytes(cri(2, b"two, and longer"))
    assert host.texts() == ["one", "two, and longer"]


def test_a_deleted_log_is_read_to_its_end_and_then_forgotten(host):
    container = host.container()
    host.settle()
    container.write(cri(1, b"last") + cri(2, b"wor", whole=False))
    container.remove()
    assert host.texts() == ["last", "wor"]
    assert (host.root / "state" / "offsets.json").read_text() == "{}"


def test_a_warm_pod_is_read_from_its_start_once_it_has_a_function(host):
    host.container(uid=None).write(cri(1, b"importing"))
    assert host.texts() == []
    host.functions["team", "worker"] = ("hello", "uid-1")
    assert host.texts() == ["importing"]


def test_of_an_agents_output_only_its_notices_are_the_functions(host):
    host.container(name="fetcher").write(cri(1, b"a worker is retired") + cri(2, b"fissile: request 1 timed out"))
    assert host.texts() == ["fissile: request 1 timed out"]


def test_what_is_not_a_log_line_stops_nothing(host):
    host.container().write(b"\0" * (READ_BYTES + 5) + b"\n{\n" + cri(1, b"fine"))
    assert (host.texts(), host.collector.unreadable) == (["fine"], 3)


def test_damaged_offsets_mean_reading_again(host):
    host.container().write(cri(1, b"one"))
    host.settle()
    (host.root / "state" / "offsets.json").write_text("{")
    host.restart()
    assert host.texts() == ["one", "one"]


def test_nothing_is_lost_while_the_buffer_cannot_be_written(host):
    host.container().write(cri(1, b"one") + cri(2, b"two"))
    (obstacle := host.root / "state" / "buffer" / f".{1:020}.batch.new").mkdir()
    with pytest.raises(IsADirectoryError):
        host.glance()
    obstacle.rmdir()
    assert host.texts() == ["one", "two"]


def test_a_full_buffer_drops_its_oldest_and_outlives_the_process(tmp_path):
    spool = Spool(tmp_path, 3 * 4096)
    for number in range(12):
        spool.add(b"%d" % number)
    assert (spool.size, spool.dropped_bytes) == (3 * 4096, 9 * 4096)
    assert list(Spool(tmp_path, 3 * 4096).oldest(1 << 20).values()) == [b"9", b"10", b"11"]
