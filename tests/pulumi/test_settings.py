"""Stack config becomes typed settings, or one clear error."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fissile_pulumi import PlatformArgs
from fissile_pulumi.parts.router import RouterArgs
from fissile_pulumi.settings.parse import SettingsError, checked, parse
from fissile_pulumi.settings.stack import from_config
from fissile_pulumi.settings.types import setting_type
from fissile_pulumi.settings.workload import Autoscaling
from tools.reference import settings as reference


def nested(path, value):
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


def error_of(config, **options):
    with pytest.raises(SettingsError) as raised:
        parse(PlatformArgs, config, **options)
    return str(raised.value)


@pytest.mark.parametrize(
    ("path", "value", "read", "expected"),
    [
        ("protect", "true", lambda args: args.protect, True),
        ("protect", "No", lambda args: args.protect, False),
        ("apiBurst", "30", lambda args: args.api_burst, 30),
        ("apiQps", "2.5", lambda args: args.api_qps, 2.5),
        ("log_level", "DEBUG", lambda args: args.log_level, "debug"),
        ("Router.Replicas", 2.0, lambda args: args.router.replicas, 2),
        ("router", '{"max-disrupted": "25%"}', lambda args: args.router.max_disrupted, "25%"),
        ("router", "", lambda args: args.router, RouterArgs()),
        ("router.replicas", None, lambda args: args.router.replicas, None),
        ("router.autoscaling", {}, lambda args: args.router.autoscaling, Autoscaling()),
        ("router.resources.requests.cpu", 0.5, lambda args: args.router.resources.requests, {"cpu": "0.5"}),
        ("router.options.limits.bodyBytes", 10, lambda args: args.router.options.limits.body_bytes, 10),
        ("pods.labels", {"On_Call": True, "n": 7}, lambda args: args.pods.labels, {"On_Call": "true", "n": "7"}),
        ("keda.mode", False, lambda args: args.keda.mode, "off"),
        ("namespace", " faas ", lambda args: args.namespace, "faas"),
        ("servedNamespaces", '["a", "b"]', lambda args: args.served_namespaces, ("a", "b")),
        ("tenants", {"shop": None}, lambda args: args.tenants["shop"].pod_security, "baseline"),
    ],
)
def test_a_value_is_read_by_the_type_of_its_setting(path, value, read, expected):
    found = read(parse(PlatformArgs, nested(path, value)))
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("path", "value", "said"),
    [
        ("ruoter", {}, "ruoter is not a setting; the nearest is router. Allowed here: namespace, "),
        (
            "router.replcas",
            2,
            "router.replcas is not a setting; the nearest is router.replicas. Allowed here: replicas",
        ),
        ("router.accessLog", True, "the nearest is router.options.accessLog"),
        ("repository", "x", "the nearest is images.repository"),
        ("router.options.port", 1, "router.options.port is not a setting"),
        ("router.replicas", "two", 'router.replicas must be a whole number from 1 to 1000, not "two"'),
        ("router.replicas", 0, "from 1 to 1000, not 0"),
        ("router.replicas", 1.5, "from 1 to 1000, not 1.5"),
        ("router.replicas", True, "from 1 to 1000, not true"),
        ("apiQps", "inf", "apiQps must be a number, above 0"),
        ("protect", "maybe", "protect must be true or false"),
        ("layout", "splt", 'layout must be one of compact, split, not "splt"; the nearest is split'),
        ("router", 3, "router must be a mapping with keys from replicas, "),
        ("router", [], "router must be a mapping, not a list"),
        ("servedNamespaces", "a,b", "servedNamespaces must be a list"),
        ("servedNamespaces", ["a", "B"], "servedNamespaces[1] must be a name of lower-case letters"),
        (
            "tenants",
            {"Shop": {}},
            'tenants has a key that must be a name of lower-case letters, digits and dashes, not "Shop"',
        ),
        ("archives.volume.size", "8GB", "must be a quantity such as 250m or 8Gi"),
        ("archives.s3.region", "x", "archives.s3.bucket is missing"),
        ("pods.labels.version", 1.1, "not 1.1; put it in quotes"),
        ("images.repository", "https://registry.example.com", "images.repository is not valid"),
        ("images.overrides.pyton", "a/b:c", "the nearest is python"),
        ("router", {"replicas": 2, "Replicas": 3}, "router.replicas is set twice"),
        ("router", {"replicas": 2, "autoscaling": {}}, "router.replicas cannot be set beside autoscaling"),
        ("router", {"onEveryNode": True, "replicas": 2}, "router.onEveryNode cannot be set beside replicas"),
        ("router.autoscaling", {"minReplicas": 5, "maxReplicas": 3}, "minReplicas is 5, above maxReplicas"),
        ("router.options.internalPort", 8080, "must be 1024 or above, and none of 8080, 8888"),
        ("router.rollout.maxSurge", "0%", "no update could start"),
        ("router.resources.requests.memory", "1G", "limits.memory is 512Mi, below the request of 1G"),
        ("router.service.nodePort", 30000, "needs type to be one of NodePort, LoadBalancer"),
        ("router.terminationGraceSeconds", 10, "would cut calls off; give 60 or more"),
        ("router.authentication.password", "x", "router.authentication.enabled is false"),
        ("router.podSpec.containers", [], "would replace what the service runs on"),
        ("executor.replicas", 2, "executor.replicas needs layout to be split"),
        ("servedNamespaces", ["fission"], "servedNamespaces cannot hold fission"),
        ("keda", {"mode": "install", "namespace": "default"}, "keda.namespace cannot be default"),
        ("namespace", "kube-system", "namespace cannot be kube-system"),
        ("tenants.default", {}, "tenants.default.createNamespace must be false"),
        ("tenants.a.quota", {"limits.cpu": 4}, "set defaultLimits.cpu"),
        ("internalAuth.alsoAccept", 1, "is the generation that signs"),
        ("archives", {"s3": {"bucket": "b"}, "volume": {"size": "1Gi"}}, "archives.volume cannot be set beside s3"),
        ("archives.s3", {"bucket": "b", "accessKeyId": "k"}, "set both or neither"),
    ],
)
def test_an_error_names_the_key_and_the_fix(path, value, said):
    assert said in error_of(nested(path, value))


def test_every_error_is_told_at_once_up_to_a_limit():
    assert len(error_of({"layout": 1, "router": {"x": 1, "y": 2}}).splitlines()) == 4
    assert error_of({f"key{n}": 1 for n in range(50)}).endswith("and 30 more")


def test_a_secret_is_never_quoted_and_must_be_encrypted():
    for config in ({"secret": "hunter2"}, {"secret": ["hunter2"]}, {"secrt": "hunter2"}, "hunter2"):
        assert "hunter2" not in error_of({"internalAuth": config})
    long = {"internalAuth": {"secret": "s" * 32}}
    assert "pulumi config set --secret --path internalAuth.secret" in error_of(long, encrypted=[])
    assert parse(PlatformArgs, long, encrypted=["internalAuth"]).internal_auth.secret == "s" * 32


def test_only_the_projects_keys_are_read_and_a_near_miss_is_refused():
    config = {"fissile:protect": "true", "aws:region": "x", "kubernetes:namespace": "y"}
    assert from_config(PlatformArgs, "fissile", config, []) == PlatformArgs(protect=True)
    with pytest.raises(SettingsError, match="fisile:protect is not a setting; the nearest is fissile:protect"):
        from_config(PlatformArgs, "fissile", {"fisile:protect": "true"}, [])


def test_arguments_from_a_program_meet_the_same_rules():
    args = PlatformArgs(layout="split", router=RouterArgs(autoscaling=Autoscaling(max_replicas=4)))
    assert checked(args) == args
    with pytest.raises(SettingsError, match=r"router\.replicas must be a whole number"):
        checked(PlatformArgs(router=RouterArgs(replicas=0)))


KEYS = sorted({row.split("`")[1] for row in reference.rows(setting_type(PlatformArgs), "")})
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(KEYS), JUNK, st.booleans())
def test_any_value_is_read_or_refused(path, value, as_pulumi_sends_it):
    config = nested(path.replace("NAME", "a"), value)
    try:
        args = parse(
            PlatformArgs, {key: json.dumps(item) for key, item in config.items()} if as_pulumi_sends_it else config
        )
    except SettingsError as error:
        assert path.partition(".")[0] in str(error)
    else:
        assert isinstance(checked(args), PlatformArgs)
