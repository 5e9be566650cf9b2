import base64

import pytest
from msgspec import structs

from fissile.client.packaging.archives import literal_of
from fissile.model import builds
from fissile.model.kinds import ENVIRONMENT, PACKAGE, SECRET
from fissile.model.resources.package import PackageStatus
from fissile.model.resources.revision import SERVICE_ACCOUNT_ANNOTATION, digest
from fissile.protocol.builds import BuildFailed
from fissile.services.builder.index_access import access_in, with_machine_variables
from fissile.services.builder.plan import BuilderConfig, plan_for
from fissile.settings.builder import BuilderSettings
from fissile.settings.workers import WorkerSettings
from fissile.workers.base import Unrunnable
from fissile.workers.pods.manifests import build_deployment
from fissile.workers.pods.podspec import build_pod

PODS = WorkerSettings(agent_image="platform:1", images={"python-builder": "builder:1"})
CLUSTER = BuilderConfig(BuilderSettings(), PODS, "fission")
UPGRADED = BuilderConfig(BuilderSettings(), structs.replace(PODS, images={"python-builder": "builder:2"}))
OTHER = literal_of(b"other")


def environment(metadata=None, version=3, **builder):
    spec = {"version": version, "runtime": {"image": "any"}, "builder": {"image": "builtin:python-builder"} | builder}
    return ENVIRONMENT.parse(ENVIRONMENT.manifest("team", "env", {"uid": "uid"} | (metadata or {}), spec=spec))


def package(namespace="team", metadata=None, **spec):
    usual = {"environment": {"namespace": "", "name": "env"}, "source": literal_of(b"source")}
    return PACKAGE.parse(PACKAGE.manifest(namespace, "pkg", metadata, spec=usual | spec))


def since(status, **changes):
    """A Package that got this status, and whose spec then changed."""
    before = package(deployment=literal_of(b"built"))
    record = structs.replace(CLUSTER.record(before, environment()), deployment=digest(before.spec.deployment))
    after = package(**{"deployment": literal_of(b"built")} | changes)
    return structs.replace(after, status=PackageStatus(build_status=status, build=record))


def unrecorded(status, **spec):
    return structs.replace(package(**spec), status=PackageStatus(build_status=status))


STANDINGS = {
    "new source": (package(), environment(), "pending"),
    "new, with both archives": (package(deployment=OTHER), environment(), "none"),
    "new, with neither": (package(source={}), environment(), "failed"),
    "pending with nothing to build": (since("pending", source={}), environment(), "none"),
    "pending forces one": (since("pending"), environment(), "pending"),
    "built and unchanged": (since("succeeded"), environment(), "succeeded"),
    "another source": (since("succeeded", source=OTHER), environment(), "pending"),
    "another command": (since("succeeded", buildcmd="make"), environment(), "pending"),
    "the Environment's command": (since("succeeded"), environment(command="make"), "pending"),
    "another image": (since("succeeded"), environment(image="mine"), "pending"),
    "only the builder's pod": (since("succeeded"), environment(podspec={"nodeName": "a"}), "succeeded"),
    "the Environment deleted": (since("succeeded"), None, "succeeded"),
    "the result removed": (since("succeeded", deployment={}), environment(), "pending"),
    "the result replaced": (since("succeeded", source=OTHER, deployment=OTHER), environment(), "none"),
    "failed and unchanged": (since("failed"), environment(), "failed"),
    "failed, then another source": (since("failed", source=OTHER), environment(), "pending"),
    "failed, then given code": (since("failed", deployment=OTHER), environment(), "none"),
    "the user's own, another image": (since("none"), environment(image="mine"), "none"),
    "the user's own, another source": (since("none", source=OTHER), environment(), "pending"),
    "restored from Fission": (unrecorded("succeeded", deployment=OTHER), environment(), "succeeded"),
}


@pytest.mark.parametrize("situation", STANDINGS)
def test_build_state(situation):
    package, environment, expected = STANDINGS[situation]
    assert CLUSTER.build_state(package, environment) == expected


@pytest.mark.parametrize(("status", "expected"), [("succeeded", "pending"), ("failed", "pending"), ("none", "none")])
def test_an_upgrade_of_a_builtin_builder_rebuilds_what_it_built(status, expected):
    assert UPGRADED.build_state(since(status), environment()) == expected


def timed(text):
    return {"annotations": {builds.TIMEOUT_ANNOTATION: text}}


@pytest.mark.parametrize(
    ("package", "environment", "told"),
    [
        (package("fission"), environment(), "holds the platform's keys"),
        (package(environment={"namespace": "theirs", "name": "env"}), environment(), "spec.environment.namespace"),
        (package(), environment(version=1), "version 1"),
        (package(), environment(podspec={"hostPID": True}), "hostPID"),
        (package(buildcmd="make && make install"), environment(), "has '&', but no shell runs it"),
        (package(metadata=timed("5")), environment(), "Give each number a unit"),
        (package(), environment(timed("7h")), "from 1s to 6h"),
    ],
)
def test_refusals(package, environment, told):
    with pytest.raises(BuildFailed, match=told):
        plan_for(package, environment, CLUSTER)


def test_the_packages_command_and_timeout_win():
    plan = plan_for(package(metadata=timed("1m"), buildcmd=" a\tb\n"), environment(timed("2m"), command="c"), CLUSTER)
    assert (plan.command, plan.timeout) == (["a", "b"], 60)


def test_a_builder_pod_gets_none_of_the_environments_identity():
    metadata = {
        "annotations": {SERVICE_ACCOUNT_ANNOTATION: "app", "iam.amazonaws.com/role": "app"},
        "labels": {"azure.workload.identity/use": "true", "team": "shop"},
    }
    group = plan_for(package(), environment(metadata), CLUSTER).group
    template = build_deployment(group, build_pod(group, PODS, ["app"]), PODS)["spec"]["template"]
    assert "serviceAccountName" not in template["spec"]
    assert "iam.amazonaws.com/role" not in template["metadata"]["annotations"]
    assert {"team", "azure.workload.identity/use"} & set(template["metadata"]["labels"]) == {"team"}


def test_a_volume_of_the_users_holds_the_cache_and_the_installs_patch_is_judged():
    claim = {"name": "kept", "persistentVolumeClaim": {"claimName": "kept"}}
    mount = {"name": "kept", "mountPath": "/cache"}
    own = environment(container={"volumeMounts": [mount]}, podspec={"volumes": [claim]})
    group = plan_for(package(), own, CLUSTER).group
    builder, agent = build_pod(group, PODS, [])["containers"]
    assert [one for one in builder["volumeMounts"] if one["mountPath"] == "/cache"] == [mount]
    assert {one["name"] for one in builder["volumeMounts"]} & {one["name"] for one in agent["volumeMounts"]} == {
        "packages"
    }
    with pytest.raises(Unrunnable, match="hostNetwork"):
        build_pod(group, structs.replace(PODS, runtime_podspec={"hostNetwork": True}), [])


def secret(name="index", type_="Opaque", **values):
    data = {key: base64.b64encode(value).decode() for key, value in values.items()}
    return SECRET.parse(SECRET.manifest("team", name, data=data, type=type_))


@pytest.mark.parametrize("value", [b"token", b"token\n", b"\xef\xbb\xbftoken\r\n", "token\r\n".encode("utf-16")])
def test_a_value_is_read_however_its_file_was_saved(value):
    assert access_in(secret(NPM_TOKEN=value)).variables == {"NPM_TOKEN": "token"}


@pytest.mark.parametrize(
    ("secret", "told"),
    [
        (secret("fissile-key-archives"), "credentials of the cluster"),
        (secret(type_="kubernetes.io/service-account-token"), "credentials of the cluster"),
        (secret(**{"pip.conf": b"x"}), "cannot be a build's variable"),
        (secret(DEPLOY_PKG=b"x"), "cannot be a build's variable"),
        (secret(**{"ca.crt": b"x"}), "holds no certificate"),
        (secret(TOKEN=b"\xff\x00"), "is binary"),
        (secret(TOKEN=b"x" * 70_000), "over the limit"),
    ],
)
def test_a_secret_that_will_not_do(secret, told):
    with pytest.raises(BuildFailed, match=told):
        access_in(secret)


def test_of_the_nodes_variables_a_build_gets_those_about_indexes():
    wanted = {"https_proxy": "a", "PIP_INDEX_URL": "b", "SSL_CERT_FILE": "c"}
    machine = wanted | {"AWS_SECRET_ACCESS_KEY": "d", "FISSILE_TOKEN": "e"}
    assert with_machine_variables({}, machine) == wanted
    assert with_machine_variables({"HTTPS_PROXY": "own"}, machine) == {"HTTPS_PROXY": "own", "SSL_CERT_FILE": "c"}
