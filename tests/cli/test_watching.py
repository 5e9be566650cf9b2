import time
from types import SimpleNamespace

from fissile.cli.common import watching


def test_what_the_preparation_writes_is_no_save(tmp_path, monkeypatch):
    source, made, steps = tmp_path / "source", tmp_path / "made", []

    def prepare():
        steps.append("prepare")
        made.write_text(str(steps))
        return True

    def pause(_):
        steps.append("pause")
        if steps.count("pause") == 3:
            source.write_text("saved")

    monkeypatch.setattr(watching, "time", SimpleNamespace(monotonic=time.monotonic, sleep=pause))
    saves = watching.saves(lambda: sorted(tmp_path.iterdir()), prepare)
    next(saves), next(saves)
    assert steps == ["prepare", *["pause"] * 4, "prepare"]
