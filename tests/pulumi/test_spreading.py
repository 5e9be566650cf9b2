from tests.pulumi.declared import of_config


def test_an_affinity_for_nodes_keeps_the_spread_over_zones_and_one_against_pods_replaces_it():
    ours = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}}
    declared = of_config(
        layout="split",
        pods={"spec": {"affinity": ours}},
        executor={"replicas": 2},
        timer={"replicas": 2, "podSpec": {"affinity": {"podAntiAffinity": {}}}},
    )
    executor, timer = (declared.one("Deployment", name)["spec"]["template"]["spec"] for name in ("executor", "timer"))
    assert executor["affinity"]["nodeAffinity"] == ours["nodeAffinity"]
    assert executor["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    assert timer["affinity"] == {"podAntiAffinity": {}}
