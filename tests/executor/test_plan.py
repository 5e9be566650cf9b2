import pytest

from fissile.model.resources.revision import revision_of
from fissile.services.executor.inputs import Blocked, resolve
from fissile.services.executor.plan import environment_pool
from tests.executor.samples import configmap, environment, function, package, plan, secret

MOUNTS_SECRET = {"secrets": [{"namespace": "team", "name": "db"}]}
CONTAINER = {
    "strategy": {"ExecutorType": "container", "MaxScale": 2},
    "podspec": {"containers": [{"name": "hello", "image": "web"}]},
}


def from_secret(key="url", **more):
    return {"env": [{"name": "URL", "valueFrom": {"secretKeyRef": {"name": "db", "key": key, **more}}}]}


def name(fn=None, env=None, pkg=None):
    return revision_of(fn or function(), env or environment(), pkg or package()).name


@pytest.mark.parametrize(
    "same",
    [
        {"fn": function(package={"packageref": {"name": "other", "resourceversion": "9"}})},
        {"fn": function(secrets=None, resources={}, functionTimeout=0, strategy={"MinScale": 0})},
        {"fn": function({"labels": {"a": "b"}, "resourceVersion": "7"})},
        {"env": environment(poolsize=9, builder={"image": "other"})},
        {"pkg": package(deployment={"literal": "eA==", "checksum": {}}, buildcmd="make")},
    ],
)
def test_what_a_worker_does_not_run_leaves_the_revision_alone(same):
    assert name(**same) == name()


@pytest.mark.parametrize(
    "other",
    [
        {"fn": function(package={"functionName": "main.other"})},
        {"fn": function(env=[{"name": "A", "value": "b"}])},
        {"fn": function({"uid": "made-again"})},
        {"env": environment(runtime={"image": "other"})},
        {"env": environment({"annotations": {"fissile.dev/service-account": "reader"}})},
        {"pkg": package(deployment={"literal": "eQ=="})},
    ],
)
def test_what_a_worker_runs_makes_a_new_revision(other):
    assert name(**other) != name()


def test_a_plain_function_uses_its_environments_pool():
    env = environment(resources={"limits": {"memory": "128Mi"}})
    unset = function(resources={"limits": {"cpu": "0", "memory": "128Mi"}, "requests": {}})
    assert plan(unset, env).pool.name == environment_pool(env).name


def test_a_function_with_its_own_resources_gets_a_pool_with_one_spare():
    env = environment(resources={"limits": {"memory": "128Mi", "cpu": "1"}})
    pool = plan(function(resources={"limits": {"memory": "1Gi"}}), env).pool
    assert pool.name != environment_pool(env).name
    assert (pool.size, pool.template.resources) == (1, {"limits": {"memory": "1Gi", "cpu": "1"}})


def test_an_older_runtime_keeps_no_spare():
    pool = plan(function(), live_environment=environment(runtime={"image": "newer"})).pool
    assert (pool.size, pool.template.image) == (0, "builtin:python")


@pytest.mark.parametrize(
    ("spec", "size"),
    [({"poolsize": 0}, 0), ({"version": 2, "poolsize": 9}, 3), ({"allowedFunctionsPerContainer": "infinite"}, 1)],
)
def test_pool_size(spec, size):
    assert environment_pool(environment(**spec)).size == size


MEMORY = {"type": "Resource", "resource": {"name": "memory"}}


@pytest.mark.parametrize(
    ("strategy", "bounds", "metrics"),
    [
        ({}, (1, 1), [80]),
        ({"MinScale": 2, "MaxScale": 5, "TargetCPUPercent": 50}, (2, 5), [50]),
        ({"MaxScale": 3, "hpaMetrics": [MEMORY]}, (1, 3), [MEMORY]),
        ({"TargetCPUPercent": 30, "hpaMetrics": [MEMORY]}, (1, 1), [30, MEMORY]),
    ],
)
def test_autoscaling(strategy, bounds, metrics):
    scaling = plan(function(strategy={"ExecutorType": "newdeploy", **strategy})).deployment.autoscaling
    assert (scaling.minimum, scaling.maximum) == bounds
    assert [each["resource"].get("target", {}).get("averageUtilization", each) for each in scaling.metrics] == metrics


def test_secret_values_travel_in_the_specialize_request_and_never_in_a_pod():
    fn = function(**from_secret())
    made = plan(fn, sources={("Secret", "db"): secret({"url": b"hunter2"})})
    assert made.specialize_request(made.pool)["variables"] == {"URL": "hunter2"}
    assert made.specialize_request(made.private_pool)["variables"] == {}
    assert made.private_pool.template.variables[0] == from_secret()["env"][0]
    assert "hunter2" not in repr(made.private_pool) + repr(made.pool) + repr(made)


def test_a_literal_variable_is_not_expanded_by_the_kubelet():
    made = plan(function(env=[{"name": "A", "value": "$(HOME)"}]))
    assert made.private_pool.template.variables == ({"name": "A", "value": "$$(HOME)"},)


def test_a_container_takes_its_secrets_as_variables_and_rolls_when_they_change():
    fn = function(**CONTAINER, **MOUNTS_SECRET)
    first, second = (plan(fn, sources={("Secret", "db"): secret({"K": b"v"}, version)}) for version in "12")
    assert first.deployment.template.variables_from == ({"secretRef": {"name": "db"}},)
    assert first.deployment.name == second.deployment.name
    assert first.deployment.version != second.deployment.version
    local = plan(fn, sources={("Secret", "db"): secret({"K": b"v", "BLOB": b"\xff"})}, inline=True)
    assert local.deployment.template.variables == ({"name": "K", "value": "v"},)


def test_only_new_content_makes_workers_stale():
    spec = function(**MOUNTS_SECRET, configmaps=[{"namespace": "team", "name": "c"}]).spec

    def digest(value, version):
        sources = {("Secret", "db"): secret({"k": value}, version), ("ConfigMap", "c"): configmap({"a": "b"})}
        return resolve(spec, sources).digest

    assert digest(b"x", "1") == digest(b"x", "2") != digest(b"y", "2")


@pytest.mark.parametrize(
    ("spec", "sources", "reason"),
    [
        (MOUNTS_SECRET, {}, "SecretNotFound"),
        ({"configmaps": [{"namespace": "team", "name": "c"}]}, {}, "ConfigMapNotFound"),
        (from_secret("other"), {("Secret", "db"): secret({"url": b"x"})}, "KeyNotFound"),
        (from_secret(), {("Secret", "db"): secret({"url": b"a\0b"})}, "BinaryVariable"),
        (MOUNTS_SECRET, {("Secret", "db"): secret({}, type="kubernetes.io/service-account-token")}, "Refused"),
        ({}, {("Secret", "fissile-key-1"): secret({"key": b"x"})}, "Refused"),
    ],
)
def test_inputs_that_block(spec, sources, reason):
    with pytest.raises(Blocked) as blocked:
        resolve(function(**spec).spec, sources)
    assert blocked.value.reason == reason


def test_an_optional_variable_may_be_missing():
    assert resolve(function(**from_secret(optional=True)).spec, {}).variables == {}


@pytest.mark.parametrize(
    ("spec", "once_only"),
    [
        ({}, True),
        ({**CONTAINER, "protocol": "fn"}, True),
        (CONTAINER, False),
        ({"strategy": {"ExecutorType": "newdeploy"}}, False),
    ],
)
def test_once_only_holds_wherever_calls_start_the_workers(spec, once_only):
    made = plan(function(onceOnly=True, **spec))
    assert made.specialize_request(made.deployment or made.pool)["once_only"] == once_only
