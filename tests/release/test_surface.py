from tests.release import surface


def test_nothing_that_was_promised_is_gone():
    promised = surface.stored()
    assert {"command", "route", "router", "setting", "fissile_pulumi"} <= {owner.split()[0] for owner, _ in promised}
    assert sorted(promised - surface.present()) == [], "keep these, as aliases if need be"
