"""The flags, commands and spec files of Fission's later releases."""

from pathlib import Path

import pytest

from fissile.model.kinds import FUNCTION

CREATE = "fn create --name hi --env python --code hi.py"


@pytest.fixture
def edited(run, space):
    def edit(flags):
        run(f"fn update --name hi {flags}")
        return space.spec(FUNCTION, "hi")

    return edit


def test_variables_of_every_form_merge(run, edited):
    run(f"{CREATE} -e MODE=live --env-from-secret db --env-from-secret api/token --env-from-configmap app/a.b:AB")
    spec = edited("--env-from-configmap app:APP_ --env-from-secret db:DB_ -e MORE=1")
    assert spec["envFrom"] == [
        {"secretRef": {"name": "db"}, "prefix": "DB_"},
        {"configMapRef": {"name": "app"}, "prefix": "APP_"},
    ]
    assert spec["env"] == [
        {"name": "MODE", "value": "live"},
        {"name": "token", "valueFrom": {"secretKeyRef": {"name": "api", "key": "token"}}},
        {"name": "AB", "valueFrom": {"configMapKeyRef": {"name": "app", "key": "a.b"}}},
        {"name": "MORE", "value": "1"},
    ]
    assert edited("--env-from-secret db") == spec
    assert edited("--unset-env-from db --env-from-configmap app:")["envFrom"] == [{"configMapRef": {"name": "app"}}]
    assert "envFrom" not in edited("--unset-env-from app")


def test_a_mount_path_lasts_until_it_is_reset_or_its_object_goes(run, space, edited):
    def paths(spec, field="secrets"):
        return {one["name"]: one.get("mountPath") for one in spec.get(field, ())}

    run(f"{CREATE} --secret plain --secret-mount db=app/db --configmap-mount app=app")
    assert paths(space.spec(FUNCTION, "hi"), "configmaps") == {"app": "app"}
    assert paths(edited("--secret-mount tls=tls")) == {"plain": None, "db": "app/db", "tls": "tls"}
    assert paths(edited("--secret db --secret tls --secret-mount tls=")) == {"db": "app/db", "tls": None}
    run("deploy hi.py --name hi --secret db")
    assert paths(space.spec(FUNCTION, "hi"))["db"] == "app/db"
    assert paths(edited("--secret ''")) == {}


def test_each_streaming_flag_changes_its_own_setting(run, edited):
    run(f"{CREATE} --streaming --streamingidletimeout 30")
    wanted = {"protocol": "sse", "idleTimeoutSeconds": 30, "maxDurationSeconds": 600}
    assert edited("--streamingprotocol sse --streamingmaxduration 10m")["streaming"] == wanted
    assert edited("--streaming")["streaming"] == edited("--ft 5")["streaming"] == wanted
    assert "maxDurationSeconds" not in edited("--streamingmaxduration 0")["streaming"]
    assert "streaming" not in edited("--streaming=false")


def test_a_flag_for_a_destination_clears_its_topic(run, space, edited):
    run(CREATE)
    topic = {"topic": {"messageQueueType": "statestore", "topic": "done"}}
    space.api.patch(FUNCTION, space.name, "hi", {"spec": {"invocation": {"onSuccess": topic, "onFailure": topic}}})
    assert "topic" not in str(edited("--async-on-success other --async-on-failure-topic ''"))


def test_a_container_takes_them_too(run, space):
    run("fn run-container --name web --image web --env-from-secret db --secret-mount tls=tls --streaming -e A=b")
    assert space.spec(FUNCTION, "web").keys() >= {"envFrom", "secrets", "streaming", "env"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{CREATE} --env-from-secret db/", "NAME/KEY"),
        (f"{CREATE} --env-from-secret db/key:", "NAME/KEY:VARIABLE"),
        (f"{CREATE} --secret-mount db", "NAME=PATH"),
        (f"{CREATE} --secret-mount db=../db", "not a folder inside"),
        (f"{CREATE} -e FISSION_X=1", "reserved for the platform"),
        (f"{CREATE} --streaming=false --streamingidletimeout 5", "either"),
        ("fn create --name hi --env python --oci example.com/code:1", "no OCI packages"),
        ("fn update --name hi --oci=example.com/code:1", "no OCI packages"),
        ("pkg create --env python --oci example.com/code:1", "no OCI packages"),
        ("pkg update --name hi --oci example.com/code:1", "no OCI packages"),
        (f"{CREATE} --async-on-success-topic done", "no built-in topics"),
        ("fn update --name hi --async-on-failure-topic failed", "no built-in topics"),
        ("topic publish --topic done --data {}", "no built-in topics"),
        ("mqt create --function hi --topic done --mqtkind fission --mqtype statestore", "no built-in topics"),
        ("workflow create -f flow.yaml", "no workflows"),
        ("-n team wf runs list", "no workflows"),
        ("tenant enable --namespace team", "no FissionTenant"),
        ("fn run-local --code hi.py --env python", "`fissile dev`"),
        ("function runl", "`fissile dev`"),
        ("fn log --name hi --dbtype loki --request-id 7", "does not read Loki"),
        ("fn log --name hi --trace-id 7", "use --request-id"),
        ("fn log --name hi --level error", "no level"),
    ],
)
def test_what_is_refused_names_its_cause_and_leaves_nothing(fissile, space, line, cause):
    assert cause in fissile.refuses(line)
    assert space.names(FUNCTION) == []


@pytest.mark.parametrize(
    ("kind", "spec", "cause"),
    [
        ("Workflow", "{startAt: a, states: {a: {type: Succeed}}}", "no workflows"),
        ("WorkflowRun", "{workflowRef: a}", "no workflows"),
        ("FissionTenant", "{namespace: team}", "no FissionTenant"),
        (
            "Package",
            "{environment: {namespace: '', name: python}, deployment: {type: oci, oci: {image: a}}}",
            "oci: is not supported",
        ),
        (
            "MessageQueueTrigger",
            "{functionref: {type: name, name: hi}, topic: a, mqtkind: fission, messageQueueType: statestore}",
            "no built-in topics",
        ),
    ],
)
@pytest.mark.parametrize("command", ["validate", "apply"])
def test_a_spec_folder_with_one_of_them_is_not_applied(fissile, space, kind, spec, cause, command):
    fissile("spec init")
    fissile(f"{CREATE} --spec")
    Path("specs/later.yaml").write_text(
        f"apiVersion: fission.io/v1\nkind: {kind}\nmetadata: {{name: a}}\nspec: {spec}\n"
    )
    ran = fissile.run(f"spec {command}")
    assert (ran.status, "later.yaml" in ran.err, cause in ran.err) == (1, True, True), ran.err
    assert space.names(FUNCTION) == []


def test_a_spec_folder_applies_a_setting_that_is_on_by_being_there(fissile, space):
    fissile("spec init")
    fissile(f"{CREATE} --spec")
    fissile("spec apply --wait=false")
    file = Path("specs/function-hi.yaml")
    file.write_text(file.read_text().replace("  InvokeStrategy:", "  streaming: {}\n  InvokeStrategy:"))
    fissile("spec apply --wait=false")
    assert space.spec(FUNCTION, "hi")["streaming"] == {}
