"""`tt`, `watch` and `canary`."""

import json
import uuid
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import yaml

pytestmark = pytest.mark.usefixtures("space")


def spec(fissile, group, name):
    return json.loads(fissile(f"{group} get --name {name} -o json").out)["spec"]


def test_a_timer_is_created_and_then_changed_flag_by_flag(fissile):
    made = fissile("tt create --name t --function f --cron '0 6 * * *' --method get --wait=false")
    assert "T06:00:00+00:00" in made.out
    fissile("tt update --name t --subpath /a --wait=false")
    reference = {"type": "name", "name": "f"}
    assert spec(fissile, "tt", "t") == {"cron": "0 6 * * *", "functionref": reference, "method": "GET", "subpath": "/a"}
    assert "0 6 * * *" in fissile("tt list").out
    assert "its day of week" in fissile.refuses("tt update --name t --cron '* * * * 7'")
    assert "cannot be a subpath" in fissile.refuses("tt update --name t --subpath /%2e%2e/other")


def test_retries_are_an_annotation_that_stays_until_it_is_changed(fissile):
    def annotations(group):
        return json.loads(fissile(f"{group} get --name r -o json").out)["metadata"].get("annotations")

    fissile("watch create --name r --function f --maxretries 3 --wait=false")
    fissile("tt create --name r --function f --cron @daily --maxretries 3 --wait=false")
    fissile("tt update --name r --cron @hourly --wait=false")
    assert annotations("watch") == annotations("tt") == {"fissile.dev/max-retries": "3"}
    fissile("tt update --name r --maxretries 0 --wait=false")
    assert not annotations("tt")
    assert "0 to 1000" in fissile.refuses("tt update --name r --maxretries 1001")
    assert "SKIPPED" in fissile("watch list").out


def test_show_prints_ticks_in_the_schedules_zone(fissile):
    lines = fissile("tt show --cron 'CRON_TZ=Asia/Tokyo @daily' --round 3").out.splitlines()
    assert [line[-15:] for line in set(lines)] == ["T00:00:00+09:00"] * 3


def test_show_goes_by_the_targets_clock(fissile, monkeypatch):
    from fissile.cli.commands.triggers import timetrigger

    monkeypatch.setattr(timetrigger, "time", SimpleNamespace(time=lambda: 0))
    assert f"{datetime.now(UTC).year + 1}-01-01" in fissile("tt show --cron @yearly").out


def test_a_watch_is_of_its_own_namespace(fissile):
    fissile("watch create --name w --function f --type JOB --selector app=a --wait=false")
    raw = json.loads(fissile("watch get --name w -o json").out)
    assert (raw["spec"]["namespace"], raw["spec"]["labelselector"]) == (raw["metadata"]["namespace"], {"app": "a"})
    assert yaml.safe_load(fissile("watch create --function f --dry").out)["spec"]["type"] == "pod"
    assert "labelselector" in fissile.refuses("watch create --function f --selector 'a b=c'")


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--httptrigger absent --newfn new", "no HTTPTrigger 'absent'"),
        ("--httptrigger shop --newfn third", "must weight both functions"),
        ("--httptrigger shop --newfn old", "two different functions"),
        ("--httptrigger shop --newfn new --increment-interval soon", "not a duration"),
    ],
)
def test_a_canary_that_could_not_run_is_refused(fissile, flags, error):
    path = f"/{uuid.uuid4()}"
    fissile(f"route create --name shop --url {path} --function old --weight 100 --function new --weight 0")
    assert error in fissile.refuses(f"canary create --name c --oldfn old {flags}")


def test_a_canary_has_fissions_defaults(fissile):
    fissile("route create --name shop --url /canary --function old --weight 100 --function new --weight 0")
    fissile("canary create --name c --httptrigger shop --oldfn old --newfn new")
    fissile("canary update --name c --threshold 0 --failures 4xx-5xx")
    found = spec(fissile, "canary", "c")
    assert [found[key] for key in ("weightincrement", "duration", "failurethreshold")] == [20, "2m", 0]
    assert "4xx-5xx" in fissile("canary get --name c -o yaml").out


def test_saved_specs_validate_until_a_schedule_is_spoilt(fissile, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.py").write_text("def main(): ...")
    fissile("spec init")
    fissile("fn create --name f --env python --code f.py --spec")
    fissile("tt create --name t --function f --cron @daily --spec")
    fissile("watch create --name w --function f --spec")
    fissile("spec validate")
    saved = tmp_path / "specs" / "timetrigger-t.yaml"
    saved.write_text(saved.read_text().replace("@daily", "0 0 0 * *"))
    assert "its day of month has '0'" in fissile.refuses("spec validate")
