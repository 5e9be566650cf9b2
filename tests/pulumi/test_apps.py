"""What the application components declare. tests/cluster/test_apps.py has them run."""

import asyncio
import base64
import hashlib
import subprocess
import sys

import pulumi
import pytest

from fissile.model.resources.httptrigger import CorsConfig, IngressConfig
from fissile_pulumi import Environment, Function, HttpTrigger, QueueTrigger, TimeTrigger, WatchTrigger, mock_run
from fissile_pulumi.apps import base
from fissile_pulumi.settings.parse import SettingsError


@pytest.fixture
def declared(tmp_path, monkeypatch):
    """Runs a program, and gives its objects by kind and by Pulumi's name."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hi.py").write_text("def handler(): ...")
    (tmp_path / "hi.js").write_text("module.exports = async (context) => {}")
    unnamed = mock_run._Outputs.new_resource

    def auto_named(self, args):
        id_, outputs = unnamed(self, args)
        outputs.get("metadata", {}).setdefault("name", f"{args.name}-0a1b2c3d")
        return id_, outputs

    monkeypatch.setattr(mock_run._Outputs, "new_resource", auto_named)

    def run(program):
        found = {}
        for one in mock_run.mock_run(program, {"kubernetes:namespace": "team"}):
            if one.is_kubernetes:
                found.setdefault(one.inputs["kind"], {})[one.name] = one.inputs
        return found

    return run


def test_functions_share_a_builtin_environment_for_each_language_and_namespace(declared):
    def program():
        for name, code, namespace in (("a", "py", None), ("b", "py", None), ("c", "js", None), ("d", "py", "other")):
            Function(name, code=f"hi.{code}", namespace=namespace)

    found = declared(program)
    made = {(one["metadata"]["namespace"], one["metadata"]["name"]) for one in found["Environment"].values()}
    used = [
        tuple(found["Function"][name]["spec"]["environment"][key] for key in ("namespace", "name")) for name in "abcd"
    ]
    assert (len(made), set(used), used[0]) == (3, made, used[1])
    assert found["Function"]["a"]["spec"]["package"] == {
        "packageref": {"namespace": "team", "name": "a-code-0a1b2c3d"},
        "functionName": "main.handler",
    }


def test_outputs_travel_in_a_secret_as_text(declared):
    def program():
        variables = {"PLAIN": True, "PORT": pulumi.Output.from_input(5432.0), "KEY": pulumi.Output.secret("5432")}
        Function("a", code="hi.py", variables=variables)

    found = declared(program)
    assert found["Secret"]["a-variables"]["data"] == dict.fromkeys(("KEY", "PORT"), base64.b64encode(b"5432").decode())
    assert found["Function"]["a"]["spec"]["env"] == [
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "a-variables-0a1b2c3d", "key": "KEY"}}},
        {"name": "PLAIN", "value": "true"},
        {"name": "PORT", "valueFrom": {"secretKeyRef": {"name": "a-variables-0a1b2c3d", "key": "PORT"}}},
    ]


def test_an_environment_an_image_and_a_weighted_route(declared):
    def program():
        large = Environment("large", language="python", pool_size=0, service_account="app", namespace="other")
        old = Function("Old Shop", code="hi.py", environment=large, max_scale=3)
        new = Function("new", image="shop:2", port=80, namespace="other")
        ingress, cors = IngressConfig(tls="cert"), CorsConfig(allow_origins=["*"])
        HttpTrigger("shop", function={old: 9, new: 1}, prefix="shop", host="a.example", ingress=ingress, cors=cors)

    found = declared(program)
    assert {one["metadata"]["namespace"] for kind in found.values() for one in kind.values()} == {"other"}
    assert list(found["Environment"]) == ["large"]
    assert found["Environment"]["large"]["spec"]["poolsize"] == 0
    old, new = (found["Function"][name]["spec"] for name in ("Old Shop", "new"))
    assert old["InvokeStrategy"]["ExecutionStrategy"] == {"ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 3}
    assert new["podspec"]["containers"][0]["ports"][0]["containerPort"] == 80
    route = found["HTTPTrigger"]["shop"]["spec"]
    assert route["functionref"]["functionweights"] == {"old-shop": 9, "new": 1}
    assert route["ingressconfig"] == {"host": "a.example", "path": "/shop", "tls": "cert"}
    assert route["corsConfig"] == {"allowOrigins": ["*"]}


def test_work_in_a_thread_sees_the_programs_settings_and_can_report(declared, monkeypatch):
    logged, seen = [], []
    monkeypatch.setattr(base, "_api", lambda *_: None)
    monkeypatch.setattr(pulumi.log, "info", lambda text, *_, **__: logged.append((text, asyncio.get_running_loop())))

    def program():
        made = Environment("python")
        made.ask(lambda _, namespace: made.report(namespace) or pulumi.get_stack()).apply(seen.append)

    declared(program)
    assert (seen, [text for text, _ in logged]) == (["dev"], ["team"])


def test_large_code_is_named_and_not_uploaded_where_objects_are_only_rendered(declared, tmp_path):
    (tmp_path / "hi.py").write_text(code := "#" * 300_000)
    archive = declared(lambda: Function("a", code="hi.py"))["Package"]["a-code"]["spec"]["deployment"]
    assert (archive["type"], archive["checksum"]["sum"]) == ("url", hashlib.sha256(code.encode()).hexdigest())


def test_long_names_stay_apart_and_leave_room_for_a_suffix(declared):
    found = declared(lambda: [Function("x" * 62 + end, code="hi.py") for end in "ab"])
    assert [len(name) + len("-0a1b2c3d") <= 63 for name in found["Package"]] == [True, True]


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda: Function("a"), "Function 'a' needs either code or an image"),
        (lambda: Function("a", code="gone"), "Function 'a': gone does not exist"),
        (lambda: Function("a", code="."), "could be node or python"),
        (lambda: Function("7", code="hi.py", object_name="A"), "needs an object_name"),
        (lambda: Function("a", code="hi.py", route="/a/{b"), "cannot be served"),
        (lambda: Function("a", code="hi.py", route="/a", methods=["FETCH"]), r"spec\.methods"),
        (lambda: Function("a", code="hi.py", route="/a", methods="GET"), "takes a list of methods"),
        (lambda: Function("a", code="hi.py", variables={"1A": ""}), r"spec\.env\[0\]\.name"),
        (lambda: Function("a", code="hi.py", variables={"A": None}), "the variable A is NoneType"),
        (lambda: Function("a", code="hi.py", executor="poolmgr", min_scale=1), "poolmgr takes no min_scale"),
        (lambda: Function("a", code="hi.py", min_scale=3, max_scale=2), "MaxScale"),
        (lambda: Function("a", image="i", concurrency=2), "only poolmgr takes concurrency"),
        (lambda: Function("a", image="i", build_command="make"), "takes no build_command"),
        (lambda: Environment("large"), "needs an image, or a language"),
        (lambda: Environment("python", pool_size=-1), r"spec\.poolsize"),
        (lambda: HttpTrigger("a", function="a"), "either a route or a prefix"),
    ],
)
def test_a_bad_argument_stops_the_preview(declared, program, message):
    with pytest.raises(SettingsError, match=message):
        declared(program)


def test_a_queue_triggers_secrets_travel_in_a_secret(declared):
    def program():
        address = pulumi.Output.from_input("redis:6379")
        options = {"parameters": {"address": address}, "secrets": {"password": "hunter2"}, "min_replicas": 0}
        QueueTrigger("jobs", function=Function("a", code="hi.py"), broker="redis", topic="jobs", **options)

    spec = declared(program)["MessageQueueTrigger"]["jobs"]["spec"]
    assert (spec["functionref"]["name"], spec["metadata"]) == ("a", {"address": "redis:6379"})
    assert (spec["secret"], spec["minReplicaCount"]) == ("jobs-broker-0a1b2c3d", 0)
    with pytest.raises(SettingsError, match="set mqtkind to keda"):
        declared(lambda: QueueTrigger("jobs", function="a", broker="redis", topic="jobs", kind="fission"))


def test_a_password_among_a_queue_triggers_parameters_stops_the_preview(declared):
    parameters = {"host": "amqp://shop:hunter2@mq"}
    with pytest.raises(SettingsError, match="host: holds a credential"):
        declared(lambda: QueueTrigger("jobs", function="a", broker="rabbitmq", topic="jobs", parameters=parameters))


@pytest.mark.long
def test_a_password_that_only_an_output_shows_stops_the_run():
    """In a process of its own, as a failed Output leaves Pulumi's runtime unusable."""
    program = """if True:
        import pulumi
        from fissile_pulumi import QueueTrigger, mock_run

        def program():
            parameters = {"host": pulumi.Output.secret("amqp://shop:hunter2@mq")}
            QueueTrigger("jobs", function="a", broker="rabbitmq", topic="jobs", parameters=parameters)

        mock_run.mock_run(program, {"kubernetes:namespace": "team"})
    """
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300, check=False)
    assert (ran.returncode, "host: holds a credential" in ran.stderr, "hunter2" in ran.stderr) == (1, True, False)


def test_timers_and_watches_ask_for_retries_in_an_annotation(declared):
    def program():
        TimeTrigger("once", function="a", cron="@daily")
        TimeTrigger("again", function="a", cron="@daily", max_retries=3)
        WatchTrigger("again", function="a", max_retries=3)

    found = declared(program)
    assert "fissile.dev/max-retries" not in found["TimeTrigger"]["once"]["metadata"].get("annotations", {})
    for kind in ("TimeTrigger", "KubernetesWatchTrigger"):
        assert found[kind]["again"]["metadata"]["annotations"]["fissile.dev/max-retries"] == "3"
    with pytest.raises(SettingsError, match="from 0 to 1000"):
        declared(lambda: TimeTrigger("bad", function="a", cron="@daily", max_retries=-1))


def test_one_object_name_may_be_used_in_two_namespaces(declared):
    def program():
        for place in ("eu", "us"):
            Function(f"{place}-work", code="hi.py", object_name="work", namespace=place)

    assert declared(program)["Package"].keys() == {"eu-work-code", "us-work-code"}
