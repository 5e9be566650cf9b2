"""What `envFrom` and `mountPath` give a worker, and what the model lets them name."""

import pytest

from fissile.client import manifests
from fissile.model import kinds, validation
from fissile.model.resources.variables import MAX_VARIABLES
from fissile.services.executor.inputs import MAX_VARIABLE_BYTES, Blocked, references, resolve
from fissile.settings.workers import WorkerSettings
from fissile.workers.pods.podspec import build_pod
from tests.executor.samples import environment, function, plan, secret
from tests.executor.test_plan import CONTAINER

DB = {"namespace": "team", "name": "db"}
WHOLE = [{"secretRef": {"name": "db"}}]


def inputs(values, env=None, **spec):
    return resolve(function(**spec).spec, {("Secret", "db"): secret(values), ("Secret", "tls"): secret({})}, env)


@pytest.mark.parametrize(
    ("key", "value", "why"),
    [
        *(
            (key, b"x", "have reserved names")
            for key in ("LD_PRELOAD", "NODE_OPTIONS", "PYTHONPATH", "https_proxy", "NO_PROXY", "RESOURCE_VERSION_COUNT")
        ),
        ("FISSION_STATE_URL", b"x", "have reserved names"),
        ("FISSILE_DEBUGGER", b"x", "have reserved names"),
        ("1st", b"x", "are not names of variables"),
        ("KEY", b"\xff", "are binary"),
        ("KEY", b"a\0b", "are binary"),
        pytest.param("KEY", b"x" * MAX_VARIABLE_BYTES, f"have over {MAX_VARIABLE_BYTES} bytes", id="large"),
    ],
)
def test_a_key_that_cannot_be_a_variable_is_left_out_and_named(key, value, why):
    found = inputs({key: value, "GOOD": b""}, envFrom=WHOLE)
    assert found.variables == {"GOOD": ""}
    assert found.left_out == (f"envFrom leaves out keys of Secret db that {why}: {key}.",)


def test_a_name_is_judged_with_its_prefix():
    found = inputs({"PRELOAD": b"a", "HTTP_PROXY": b"b", "1st": b"c"}, envFrom=[WHOLE[0] | {"prefix": "LD_"}])
    assert found.variables == {"LD_HTTP_PROXY": "b", "LD_1st": "c"}


def test_there_is_a_limit_on_how_many():
    found = inputs({f"K{number:04}": b"" for number in range(MAX_VARIABLES + 1)}, envFrom=WHOLE)
    assert (len(found.variables), found.left_out[0].endswith(f"first {MAX_VARIABLES}: K1000.")) == (MAX_VARIABLES, True)


def test_a_source_is_watched_needed_and_masked():
    spec = function(envFrom=WHOLE).spec
    assert references(spec) == {("Secret", "db")}
    with pytest.raises(Blocked, match="Secret db does not exist"):
        resolve(spec, {})
    with pytest.raises(Blocked, match="credentials of the cluster"):
        resolve(spec, {("Secret", "db"): secret({}, type="kubernetes.io/service-account-token")})
    assert inputs({"KEY": b"hunter-two"}, envFrom=WHOLE).masked("bad hunter-two") == "bad ***"


def test_a_pod_names_each_key_and_mounts_a_containers_files():
    container = CONTAINER["podspec"]["containers"][0] | {
        "env": [{"name": "OWN", "value": "pod"}],
        "ports": [{"containerPort": 80}],
    }
    spec = CONTAINER | {"podspec": {"containers": [container]}, "envFrom": WHOLE}
    spec["secrets"] = [DB | {"name": "tls", "mountPath": "a/b"}]
    sources = {
        ("Secret", "db"): secret(dict.fromkeys(["URL", "OWN", "LD_PRELOAD"], b"hunter")),
        ("Secret", "tls"): secret({}),
    }
    pod = build_pod(plan(function(**spec), sources=sources).deployment, WorkerSettings(agent_image="agent"), ())
    main = pod["containers"][0]
    variables = {one["name"]: one.get("value") or one["valueFrom"] for one in main["env"]}
    assert variables["URL"] == {"secretKeyRef": {"name": "db", "key": "URL", "optional": True}}
    assert (variables["OWN"], "LD_PRELOAD" in variables, "hunter" in str(pod)) == ("pod", False, False)
    assert {"name": "fissile-input-0", "mountPath": "/secrets/a/b", "readOnly": True} in main["volumeMounts"]
    assert {"name": "fissile-input-0", "secret": {"secretName": "tls"}} in pod["volumes"]


def test_a_folder_may_lie_in_another_unless_a_key_is_in_its_way():
    nested = [DB | {"mountPath": "app"}, DB | {"name": "tls", "mountPath": "app/tls/v1"}]
    assert list(inputs({"url": b""}, secrets=nested).secrets) == ["/app", "/app/tls/v1"]
    with pytest.raises(Blocked, match="Key tls of Secret db is where the folder of tls goes"):
        inputs({"tls": b""}, secrets=nested)


def test_a_shared_worker_takes_no_mount_path():
    shared = environment(allowedFunctionsPerContainer="infinite").spec
    assert list(inputs({}, shared, secrets=[DB | {"mountPath": "team/db"}]).secrets) == ["db"]
    with pytest.raises(Blocked, match="hold several functions"):
        inputs({}, shared, secrets=[DB | {"mountPath": "db"}])


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        *(
            ({"secrets": [DB | {"mountPath": path}]}, "spec.secrets[0].mountPath")
            for path in ("/etc", "..", "a/../..", ".", "a/..", "a\\b", "a\0", "a:b", "a/..data", "é" * 128)
        ),
        ({"configmaps": [DB, DB | {"name": "b", "mountPath": "team/./db/"}]}, "spec.configmaps[1].mountPath"),
        ({"secrets": [DB | {"mountPath": "x"}], "configmaps": [DB | {"mountPath": "x"}]}, None),
        ({"secrets": [DB | {"mountPath": "a/../b é"}]}, None),
        ({"envFrom": [{"prefix": "A_"}]}, "spec.envFrom[0]"),
        ({"envFrom": [WHOLE[0] | {"configMapRef": {"name": "db"}}]}, "spec.envFrom[0]"),
        ({"envFrom": [{"secretRef": {"name": "../db"}}]}, "spec.envFrom[0]"),
        ({"envFrom": [{"secretRef": {"name": "fission-internal-auth"}}]}, "spec.envFrom[0].secretRef.name"),
        ({"envFrom": [WHOLE[0] | {"prefix": "FISSILE_"}]}, "spec.envFrom[0].prefix"),
        ({"envFrom": [WHOLE[0] | {"prefix": "A="}]}, "spec.envFrom[0].prefix"),
        ({"envFrom": WHOLE * 101}, "spec.envFrom"),
        ({"env": [{"name": "FISSION_STATE_URL"}]}, "spec.env[0].name"),
        ({"env": [{"name": "HTTPS_PROXY"}, {"name": "FISSILE_DEBUGGER"}]}, None),
    ],
)
def test_what_a_write_may_hold(spec, path):
    raw = kinds.FUNCTION.manifest("team", "one", spec=manifests.function("team", "python", "code") | spec)
    found = validation.schema_violations(kinds.FUNCTION, raw) or validation.admission_violations(kinds.FUNCTION, raw)
    assert [one.path for one in found] == [path] * bool(path)
