from fissile.workers.pods.crashed import KEPT_SECONDS, MAX_PER_NAMESPACE, CrashedPod, surplus


def test_only_the_latest_crashes_of_a_few_functions_are_kept():
    latest = [CrashedPod(100 + number, f"pod-{number}", f"function-{number}") for number in range(MAX_PER_NAMESPACE)]
    earlier = [CrashedPod(99, "of-the-same-function", "function-0"), CrashedPod(98, "one-too-many", "another")]
    assert surplus([*earlier, *latest], 200) == earlier
    assert surplus(latest, 100 + KEPT_SECONDS) == latest[:1]
