"""`Function` reads a project file as `deploy`, `dev` and the pytest fixture do."""

# ruff: noqa: F811

import base64
import inspect
from pathlib import Path

import pulumi
import pytest

from fissile.client.deploy import config
from fissile.client.inspect import waiter
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER, PACKAGE, SECRET, TIME_TRIGGER
from fissile.testing import node as testing
from fissile_pulumi import Function, mock_run
from fissile_pulumi.objects import KubernetesObject
from fissile_pulumi.settings.parse import SettingsError
from tests.cli.conftest import bare_api_url, run, space  # noqa: F401
from tests.cli.test_project_settings import APP, FULL, dev_save, shop, write
from tests.client.detection.test_declarations import CODE, SAM_SETTINGS
from tests.client.detection.test_python import SETTINGS, django
from tests.pulumi.test_apps import declared  # noqa: F401

KINDS = (FUNCTION, PACKAGE, HTTP_TRIGGER, TIME_TRIGGER, SECRET)


def comparable(objects):
    """Without the namespace, and the names that each tool makes up."""
    found = {}
    for kind, raw in objects:
        body = {key: raw[key] for key in ("spec", "data") if key in raw}
        spec = body.get("spec", {})
        for key in ("packageref", "environment"):
            (spec.get("package", {}) if key == "packageref" else spec).pop(key, None)
        for one in spec.get("secrets", ()):
            del one["namespace"]
        for source in (one["valueFrom"]["secretKeyRef"] for one in spec.get("env", ()) if "valueFrom" in one):
            source["name"] = source["name"] if source["name"] == "db" else "made up"
        assert found.setdefault(kind.name, body) is body
    return found


@pytest.mark.parametrize(
    "toml",
    [
        f"env_file = 'prod.env'\ningress_tls = 'cert'\n{FULL}",
        pytest.param("command = 'serve'\nprefix = '/a'", marks=pytest.mark.long),
        pytest.param("style = 'lambda'\nroute = '/a/{id}'\nmethods = ['get']", marks=pytest.mark.long),
        "route = false\nschedule = '@daily'",
        "provisioned_concurrency = 1\nprovisioned_schedule = [{ start = '0 8 * * *', duration = '10h', target = 5 }]",
        "jwt_issuer = 'https://a.test'\njwt_audience = 'a'\nrate_limit = '1/s'\ninvocation_mode = 'async'\n"
        "cors_origins = ['https://b.test']\ncors_max_age = 60",
        "",
    ],
    ids=["full", "command", "one path", "no route", "provisioned", "guarded", "empty"],
)
def test_all_four_make_the_same_resources(declared, run, fissile, space, monkeypatch, tmp_path, toml):
    shop(toml, **{"prod.env": "TOKEN=hunter2\nMODE=env"})
    monkeypatch.setattr(testing, "NAMESPACE", space.name)
    for wait in ("wait_for_function", "wait_until_ready"):  # no service runs behind this API
        monkeypatch.setattr(waiter, wait, lambda *_: None)
    node = testing.Node(tmp_path)
    node.api, node.url = space.api, "http://127.0.0.1:1"
    made = []
    for deploy in (lambda: run("deploy shop"), lambda: dev_save("shop"), lambda: node.deploy("shop")):
        deploy()
        made.append(comparable((kind, raw) for kind in KINDS for raw in space.api.list(kind, space.name)))
        fissile("undeploy shop")
    objects = declared(lambda: Function("shop", code="shop"))
    expected = comparable((kind, raw) for kind in KINDS for raw in objects.get(kind.name, {}).values())
    assert made == [expected] * 3


def test_a_project_with_its_own_database_gets_one_worker_by_default(declared, run):
    write(django("shop/") | {"shop/shop/settings.py": f"{SETTINGS}ENGINE = 'django.db.backends.sqlite3'"})
    objects = declared(lambda: [Function("one", code="shop"), Function("more", code="shop", concurrency=5)])
    assert sorted(raw["spec"]["concurrency"] for raw in objects[FUNCTION.name].values()) == [1, 5]


def test_each_key_is_an_argument():
    assert config.PARSERS.keys() <= inspect.signature(Function).parameters.keys()


def test_arguments_outrank_the_file(declared):
    shop(f"name = 'other'\n{FULL}")
    arguments = {"timeout_seconds": 7, "memory": 64, "concurrency": 9, "command": "serve", "variables": {"MODE": 1}}
    found = declared(lambda: Function("shop", code="shop", route=False, secrets={"SIZE": "db:size"}, **arguments))
    function = found["Function"]["shop"]
    spec, variables = function["spec"], {one.pop("name"): one for one in function["spec"]["env"]}
    assert (function["metadata"]["name"], "HTTPTrigger" in found, "functionName" in spec["package"]) == (
        "shop",
        False,
        False,
    )
    assert (spec["functionTimeout"], spec["concurrency"], spec["retainPods"], spec["command"]) == (7, 9, 1, "serve")
    assert spec["resources"] == {"limits": {"memory": "64Mi"}}
    assert (variables["MODE"], variables["SIZE"]["valueFrom"]["secretKeyRef"]["key"]) == ({"value": "1"}, "size")


def test_an_app_is_exposed_only_if_something_asks_for_it(declared):
    write({"web.py": APP})

    def program():
        Function("private", code="web.py")
        Function("public", code="web.py", route=True)
        Function("hosted", code="web.py", host="a.test")

    routes = {name: raw["spec"] for name, raw in declared(program)["HTTPTrigger"].items()}
    assert {name: (spec["prefix"], spec["methods"]) for name, spec in routes.items()} == {
        "public": ("/public", ["*"]),
        "hosted": ("/", ["*"]),
    }


def test_php_that_can_run_as_a_handler_serves_no_other_file_unasked(declared):
    site = {"index.php": "", "cron.php": ""}
    write({f"{name}/{file}": "" for name in ("plain", "filed") for file in site})
    write({"filed/fissile.toml": "", "rooted/public/index.php": ""})

    def program():
        for name in ("plain", "filed", "rooted"):
            Function(name, code=name, prefix=name)
        Function("styled", code="plain", prefix="styled", style="app")

    found = declared(program)
    styles = {name: raw["spec"].get("style") for name, raw in found["Function"].items()}
    assert styles == {"plain": None, "filed": "app", "rooted": "app", "styled": "app"}
    assert "*" not in found["HTTPTrigger"]["plain"]["spec"]["methods"]


def test_arguments_outrank_a_template(declared):
    write({f"shop/{name}": text for name, text in (CODE | {"template.yaml": SAM_SETTINGS}).items()})

    def program():
        Function("a", code="shop")
        Function("b", code="shop", timeout_seconds=7, variables={"PIN": 1})

    specs = {name: raw["spec"] for name, raw in declared(program)["Function"].items()}
    found = {name: (spec["functionTimeout"], spec["env"][-1]["value"]) for name, spec in specs.items()}
    assert found == {"a": (90, "007"), "b": (7, "1")}


def test_code_that_does_not_load_changes_no_trigger(declared, monkeypatch):
    def refuse(_):
        raise SettingsError("It does not load.")

    kinds, register = [], mock_run._Outputs.new_resource

    def recording(self, args):
        kinds.append(args.inputs.get("kind"))
        return register(self, args)

    monkeypatch.setattr(mock_run._Outputs, "new_resource", recording)
    monkeypatch.setattr(Function, "once_live", lambda self, made, work: made.id.apply(refuse))
    with pytest.raises(SettingsError, match="does not load"):
        declared(lambda: Function("a", code="hi.py", host="a.test", schedule="@daily"))
    assert set(filter(None, kinds)) == {"Environment", "Package", "Function"}


def test_an_env_files_values_are_secret_in_the_state(declared, monkeypatch):
    Path(".env").write_text("TOKEN=hunter2")
    secrecy, register = {}, pulumi.CustomResource.__init__

    def recording(self, type_, name, properties, *more):
        if isinstance(self, KubernetesObject) and "data" in properties:
            pulumi.Output.from_input(properties["data"].is_secret()).apply(lambda is_so: secrecy.update({name: is_so}))
        register(self, type_, name, properties, *more)

    monkeypatch.setattr(pulumi.CustomResource, "__init__", recording)
    found = declared(lambda: Function("a", code="hi.py", env_file=".env"))
    assert found.pop("Secret")["a-variables"]["data"] == {"TOKEN": base64.b64encode(b"hunter2").decode()}
    assert (secrecy, "hunter2" in str(found)) == ({"a-variables": True}, False)


@pytest.mark.parametrize(
    ("toml", "arguments", "message"),
    [
        ("\ntimout = 1", {}, r"Function 'a': shop/fissile\.toml:2: 'timout' is not a key"),
        ("scale.calls = 2", {"executor": "newdeploy"}, "Only a poolmgr function"),
        ("", {"timeout": "soon"}, "timeout takes seconds"),
        ("", {"timeout": 1, "timeout_seconds": 1}, "timeout repeats timeout_seconds"),
        ("", {"entrypoint": "a", "command": "b"}, "entry and command do not go together"),
        ("", {"route": False, "host": "a.test"}, "route and host do not go together"),
    ],
)
def test_a_bad_setting_stops_the_preview(declared, toml, arguments, message):
    shop(toml)
    with pytest.raises(SettingsError, match=message):
        declared(lambda: Function("a", code="shop", **arguments))
