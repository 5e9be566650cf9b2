"""Which objects stop a change. tests/cluster/test_keda.py has the steps that ask."""

import pytest

from fissile_pulumi.keda.steps import Scope, abandoned, foreign, listed, stranded

SHOP = Scope(["keda", "shop"], scaled_jobs=False)


def made(kind="ScaledObject", namespace="other", name="one", **metadata):
    return {
        "kind": kind,
        "metadata": {"namespace": namespace, "name": name, "finalizers": ["finalizer.keda.sh"]} | metadata,
    }


OURS = made(labels={"ours": "1"})


@pytest.mark.parametrize(
    ("raw", "scope", "named_before", "is_stranded", "is_abandoned"),
    [
        pytest.param(made(namespace="shop"), SHOP, [], False, False, id="still watched"),
        pytest.param(made(), Scope([], scaled_jobs=False), [], False, False, id="all are watched"),
        pytest.param(made(), SHOP, [], True, True, id="it watched all before"),
        pytest.param(made(), SHOP, ["other"], True, True, id="someone's own, in a tenant that goes"),
        pytest.param(OURS, SHOP, ["other"], False, True, id="a consumer of a tenant that goes"),
        pytest.param(OURS, SHOP, [], True, True, id="a consumer of a tenant that another stack made"),
        pytest.param(made(finalizers=[]), SHOP, [], False, False, id="never scaled"),
        pytest.param(made(deletionTimestamp="now"), SHOP, [], False, True, id="on its way out"),
        pytest.param(made("TriggerAuthentication"), SHOP, [], False, True, id="scales nothing"),
        pytest.param(made("ClusterTriggerAuthentication", None), SHOP, [], False, False, id="in no namespace"),
        pytest.param(made("ScaledJob", "shop"), SHOP, ["shop"], True, True, id="a job without the setting"),
        pytest.param(made("ScaledJob", "shop"), Scope(["shop"], scaled_jobs=True), [], False, False, id="and with it"),
    ],
)
def test_what_a_narrower_scope_leaves_behind(raw, scope, named_before, is_stranded, is_abandoned):
    assert stranded([raw], scope, named_before, "ours") == [raw] * is_stranded
    assert abandoned([raw], scope) == [raw] * is_abandoned


def test_only_a_label_that_was_named_makes_an_object_ours():
    assert foreign([OURS, made()], "ours") == [made()]
    assert foreign([OURS], None) == [OURS]


def test_a_long_list_is_cut_short():
    assert listed([made("ClusterTriggerAuthentication", None)]) == "ClusterTriggerAuthentication one"
    assert listed([made(name=name) for name in "abcdefghijkl"]).endswith("ScaledObject other/j and 2 more")
