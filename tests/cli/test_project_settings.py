"""What `deploy` makes of a project file and of its flags, and what `init` and `undeploy` do."""

import base64
import io
import json
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from fissile.base.errors import UserError
from fissile.cli.commands.develop import deploy
from fissile.cli.common import writing
from fissile.cli.framework import grammar
from fissile.cli.framework.command import Invocation
from fissile.client import manifests
from fissile.client.deploy import config, fields, projects
from fissile.client.deploy.config import Config, Scale
from fissile.model.kinds import CONFIG_MAP, FUNCTION, HTTP_TRIGGER, PACKAGE, SECRET, TIME_TRIGGER
from tests.cli.test_deploy_again import FUNC, HANDLERS, MAIN, TWO, choices, deploy_unrecorded, package_of, write
from tests.client.detection.test_declarations import CODE, SAM_SETTINGS
from tests.support.waiting import wait_for

APP = "from flask import Flask\napp = Flask(__name__)\n"
FULL = """\
entry = "main.other"
timeout = "5m"
memory = "1G"
scale = { min = 1, max = 4, calls = 2 }
host = "shop.test"
schedule = "@hourly"
secrets = ["ca", "URL=db:url"]
variables = { MODE = "live", SIZE = 2 }
"""
MADE = (FUNCTION, PACKAGE, HTTP_TRIGGER, TIME_TRIGGER, SECRET, CONFIG_MAP)


def shop(toml, **more):
    write({"shop/main.py": TWO, "shop/fissile.toml": toml} | {f"shop/{name}": text for name, text in more.items()})


def settings(space, name="shop"):
    route, timer = (space.api.find(kind, space.name, name) for kind in (HTTP_TRIGGER, TIME_TRIGGER))
    found = fields.of_function(space.spec(FUNCTION, name)) | fields.of_route(route and route["spec"])
    return {key: value for key, value in found.items() if value} | (
        {"schedule": timer["spec"]["cron"]} if timer else {}
    )


def values(space, name="shop"):
    """Its variables as a worker would get them."""

    def value(variable):
        if source := variable.get("valueFrom", {}).get("secretKeyRef"):
            return base64.b64decode(space.get(SECRET, source["name"])["data"][source["key"]]).decode()
        return variable["value"]

    return {one["name"]: value(one) for one in space.spec(FUNCTION, name).get("env", ())}


def everything(space):
    return {kind.name: names for kind in MADE if (names := space.names(kind))}


def dev_save(line, **overlay):
    """One of `dev`'s deploys."""
    command = deploy.commands.by_name[""]
    call = Invocation(command, grammar.parse(command, [*line.split(), "--wait=false"], "dev"))
    deploy.deploy_source(call, deploy.read_source(call), overlay=Config(**overlay))
    call.close()


def test_what_dev_sets_on_a_function_that_it_makes_goes_at_the_next_deploy(run, space):
    shop("", **{".env": "TOKEN=local"})
    dev_save("shop", timeout=86400)
    assert {"functionTimeout", "env"} <= space.spec(FUNCTION, "shop").keys()
    run("deploy shop")
    spec = space.spec(FUNCTION, "shop")
    assert (spec.get("functionTimeout") == 86400, spec.get("env") or None) == (False, None)


def test_provisioned_concurrency_comes_from_the_file_and_from_flags(fissile, run, space):
    def after(line):
        run(line)
        return space.spec(FUNCTION, "shop").get("provisionedConcurrency")

    day = {"name": "window-1", "start": "0 8 * * *", "duration": "10h", "target": 5}
    flag = "--provisioned-schedule 'start=0 8 * * *; duration=10h; target=5'"
    shop("provisioned_concurrency = 1\n[[provisioned_schedule]]\nstart = '0 8 * * *'\nduration = '10h'\ntarget = 5")
    assert after("deploy shop") == {"target": 1, "windows": [day]}
    shop("")
    assert after("deploy shop") is None
    assert after(f"deploy shop {flag}") == {"windows": [day]}
    update = "fn update --name shop"
    assert after(f"{update} --provisioned-concurrency 2") == {"target": 2, "windows": [day]}
    assert after(f"{update} --provisioned-schedule ''") == {"target": 2}
    assert "only poolmgr" in fissile.refuses(f"{update} --executortype newdeploy")
    assert after(f"{update} --provisioned-concurrency 0 {flag}") == {"windows": [day]}
    assert after(f"{update} --provisioned-concurrency 0") is None


@pytest.mark.parametrize(
    ("window", "words"),
    [
        ("start=@daily;duration=8;target=1", "duration takes a duration such as 10h"),
        ("start=8:00;duration=8h;target=1", "start takes a cron expression"),
        ("start=@every 5s;duration=8h;target=1", "at most once a minute"),
        ("start=@daily;duration=8h;target=-1", "target takes a whole number"),
        ("cron=@daily;duration=8h;target=1", "Did you mean start?"),
        ("start=@daily;duration=8h", "one start, duration and target"),
        ("start=@daily;duration=8h;target=1;target=2", "one start, duration and target"),
        ("0 8 * * *", "one start, duration and target"),
    ],
)
def test_a_bad_window_is_named(window, words):
    with pytest.raises(config.Invalid) as invalid:
        config.parse({"provisioned_schedule": [window]})
    assert words in str(invalid.value.error)


def test_each_key_is_a_flag():
    spellings = deploy.commands.by_name[""].by_spelling
    assert [key for key in config.PARSERS if f"--{key.replace('_', '-')}" not in spellings] == []


def test_the_file_is_applied_and_a_removed_key_is_undone(run, space):
    shop("")
    run("deploy shop")
    plain, spec = settings(space), space.spec(FUNCTION, "shop")
    shop(FULL)
    ran = run("deploy shop")
    assert (ran.out, "`Host: shop.test`" in ran.err, "main.other" in ran.err) == ("http://shop.test:1\n", True, True)
    assert settings(space) == plain | {
        "timeout": 300,
        "memory": "1024Mi",
        "scale.min": 1,
        "scale.max": 4,
        "scale.calls": 2,
        "host": "shop.test",
        "route": {"prefix": "/"},
        "schedule": "@hourly",
        "secrets.ca": True,
        "variables.MODE": {"value": "live"},
        "variables.SIZE": {"value": "2"},
        "variables.URL": {"valueFrom": {"secretKeyRef": {"name": "db", "key": "url"}}},
    }
    before = [space.get(kind, "shop") for kind in (FUNCTION, HTTP_TRIGGER, TIME_TRIGGER)]
    assert "Not as in" not in run("deploy shop").err
    assert [space.get(kind, "shop") for kind in (FUNCTION, HTTP_TRIGGER, TIME_TRIGGER)] == before
    Path("shop/fissile.toml").unlink()
    run("deploy shop")
    assert (settings(space), choices(space)[1]) == (plain, "")
    assert space.spec(FUNCTION, "shop") | {"package": None} == spec | {"package": None}


def test_a_flag_or_an_update_stays_until_its_key_is_edited(run, space):
    shop(FULL)
    run("deploy shop --timeout 7 --env-var MODE=flag --env-var OWN=1 --command serve --prefix /p --schedule ''")
    run("fn update --name shop --maxmemory 64 --annotation team=a")
    said = run("deploy shop").err
    assert "last set it: entry, memory, schedule, timeout, variables.MODE\n" in said
    shop(FULL.replace("5m", "6m").replace("@hourly", "@daily"))
    run("deploy shop")
    found = settings(space)
    assert [found[key] for key in ("timeout", "schedule", "memory")] == [360, "@daily", "64Mi"]
    shop("")
    assert run("deploy shop").out == "http://127.0.0.1:1/p\n"
    assert settings(space).keys() == {"memory", "variables.MODE", "variables.OWN", "route", "methods"}
    assert space.spec(FUNCTION, "shop")["command"] == "serve"


def test_the_files_name_does_not_replace_another_projects_function(fissile, run, space):
    run("deploy hi.py")
    shop("name = 'hi'")
    assert "another project" in fissile.refuses("deploy shop")
    assert "another project" in fissile.refuses("undeploy shop")
    assert "not used for main.py alone" in run("deploy shop/main.py").err
    assert space.names(FUNCTION) == ["hi", "main"]


def test_no_route_removes_its_own_route_and_stays(fissile, run, space):
    shop("host = 'shop.test'")
    run("deploy shop")
    run("route create --name mine --function shop --url /mine")
    ran = run("deploy shop --no-route")
    assert (ran.out, "still lead to 'shop': mine" in ran.err) == ("", True)
    run("deploy shop")
    assert (space.names(HTTP_TRIGGER), "host" in space.spec(HTTP_TRIGGER, "mine")) == (["mine"], False)
    fissile("route delete --name mine")
    assert run("deploy shop").out == ""
    assert run("deploy shop --prefix /back").out == "http://shop.test:1/back\n"
    shop("route = false")
    assert (run("deploy shop").out, space.names(HTTP_TRIGGER)) == ("", [])
    shop("")
    assert run("deploy shop").out == "http://127.0.0.1:1/shop\n"


def test_a_gateway_takes_an_ingresss_place_and_goes_with_the_host(fissile, run, space):
    assert "needs a host" in fissile.refuses("deploy hi.py --gateway true")
    assert "either --gateway or --ingress" in fissile.refuses("deploy hi.py --host a.test --gateway true --ingress")
    assert "NAMESPACE/" in fissile.refuses("deploy hi.py --gateway Infra/Public")
    run("deploy hi.py --host a.test --ingress")
    named = {"provider": "gateway", "gateway": {"parentRefs": [{"name": "public", "namespace": "infra"}]}}
    for flags, expected in (
        ("--gateway infra/public", named),
        ("--host b.test", named),
        ("--gateway true", {"provider": "gateway"}),
        ("--gateway ''", None),
        ("--gateway true", {"provider": "gateway"}),
        ("--host ''", None),
    ):
        run(f"deploy hi.py {flags}")
        spec = space.spec(HTTP_TRIGGER, "hi")
        assert (spec.get("routeConfig"), "createingress" in spec) == (expected, False), flags


def test_an_ingress_follows_its_host_and_goes_with_it(fissile, run, space):
    assert "needs a host" in fissile.refuses("deploy hi.py --ingress")
    run("deploy hi.py --host a.test --ingress-tls cert")
    run("deploy hi.py --host b.test")
    assert space.spec(HTTP_TRIGGER, "hi")["ingressconfig"] == {"host": "b.test", "path": "/", "tls": "cert"}
    assert run("deploy hi.py --host ''").out.endswith(":1/hi\n")
    assert "createingress" not in space.spec(HTTP_TRIGGER, "hi")


def test_an_apps_route_takes_every_method_even_if_it_is_older(run, space):
    def methods(flags=""):
        run(f"deploy shop {flags}")
        return space.spec(HTTP_TRIGGER, "shop")["methods"]

    deploy_unrecorded(space, "shop", projects.examine(write({"shop/main.py": MAIN}) / "shop"))
    write({"shop/main.py": APP})
    assert methods() == ["*"]
    assert methods("--style handler") == list(manifests.USUAL_METHODS)
    assert methods("--style lambda") == ["*"]
    assert methods("--method GET") == methods() == ["GET"]
    six = list(manifests.USUAL_METHODS)
    assert methods(" ".join(f"--method {one}" for one in six)) == methods() == six


@pytest.fixture
def fail(fissile, space, monkeypatch):
    """A deploy whose code does not load."""

    def refuse(*_):
        raise UserError("It does not load.")

    def deploy_in_vain(line):
        with monkeypatch.context() as patch:
            patch.setattr(writing, "wait_for_function", refuse)
            ran = fissile.run(line)
        assert (ran.status, "It does not load" in ran.err) == (1, True)
        return ran.err

    return deploy_in_vain


def test_a_failed_deploy_leaves_the_route_and_the_schedule(run, fail, space):
    def triggers():
        return [space.spec(kind, "shop") for kind in (HTTP_TRIGGER, TIME_TRIGGER)]

    shop(FULL)
    fail("deploy shop")
    first, before = settings(space), triggers()
    edited = FULL.replace("shop.test", "new.test").replace("@hourly", "@daily").replace("live", "broken")
    for toml in ("route = false", edited):
        shop(toml)
        assert ("stay as they were" in fail("deploy shop"), triggers()) == (True, before)
    shop(FULL)
    assert ("Not as in" in run("deploy shop").err, settings(space)) == (False, first)
    shop(edited)
    fail("deploy shop")
    assert (run("deploy shop").out, settings(space)["schedule"]) == ("http://new.test:1\n", "@daily")


def test_a_routes_methods_follow_the_code_that_serves(run, fail, space):
    deploy_unrecorded(space, "shop", projects.examine(write({"shop/main.py": MAIN}) / "shop"))
    six = list(manifests.USUAL_METHODS)
    for code, before, after in ((APP, six, ["*"]), (MAIN, ["*"], six)):
        write({"shop/main.py": code})
        fail("deploy shop")
        assert space.spec(HTTP_TRIGGER, "shop")["methods"] == before
        run("deploy shop")
        assert space.spec(HTTP_TRIGGER, "shop")["methods"] == after


def test_a_templates_settings_are_the_weakest_declaration(fissile, run, space):
    write({f"shop/{name}": text for name, text in (CODE | {"template.yaml": SAM_SETTINGS}).items()})
    said = run("deploy shop --env-var PIN=flag").err
    assert (values(space), settings(space)["timeout"]) == ({"MODE": "no", "PIN": "flag", "LOUD": "true"}, 90)
    assert "set only if you give them: TABLE, KEY." in said
    write({"shop/fissile.toml": "timeout = 5", "shop/template.yaml": SAM_SETTINGS.replace("LOUD", "SOFT")})
    run("deploy shop")
    assert (values(space), settings(space)["timeout"]) == ({"MODE": "no", "PIN": "flag", "SOFT": "true"}, 5)
    write({"shop/template.yaml": SAM_SETTINGS.replace("90", "soon")})
    assert "template.yaml: timeout takes seconds" in fissile.refuses("deploy shop")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--entry a --command b", "either --entry or --command"),
        ("--url /a --prefix /b", "either --url or --prefix"),
        ("--no-route --host a.test", "either --no-route or --host"),
        ("--memory 1", "--memory takes MiB"),
        ("--scale min=x", "--scale takes"),
        ("--scale min=501", "more than the most, 500"),
        ("--schedule often", "--schedule takes a cron expression"),
        ("--secret TOKEN=hunter2", "--secret takes the name of a Secret"),
        ("--env-file gone", "The env file gone cannot be read"),
        ("--env-file .env --env absent", "no Environment 'absent'"),
        ("--env-file .env --prefix /", "without a host"),
    ],
)
def test_a_bad_flag_leaves_nothing(fissile, run, space, flags, message):
    write({".env": "TOKEN=hunter2"} if ".env" in flags else {})
    said = fissile.refuses(f"deploy hi.py {flags}")
    assert (message in said, "hunter2" in said, everything(space)) == (True, False, {})


def test_an_env_file_goes_into_a_secret_and_nowhere_else(run, space):
    shop("variables = { A = 'file', B = 'file' }", **{"prod.env": "A=hunter1\nC=hunter2\nD=hunter3", ".env": ""})
    said = run("deploy shop --env-file shop/prod.env --env-var D=flag -v 2").err
    assert values(space) == {"A": "hunter1", "B": "file", "C": "hunter2", "D": "flag"}
    first = space.names(SECRET)
    run("deploy shop --env-file shop/prod.env")
    said += run("deploy shop").err
    assert (space.names(SECRET), values(space)["A"], "shop/.env is not used" in said) == (first, "hunter1", True)
    sent = zipfile.ZipFile(io.BytesIO(base64.b64decode(package_of(space, "shop")["deployment"]["literal"])))
    assert "prod.env" not in sent.namelist()
    assert "hunter" not in said + json.dumps(space.get(FUNCTION, "shop"))

    write({"shop/prod.env": "C=hunter4"})
    run("deploy shop --env-file shop/prod.env")
    assert values(space) == {"A": "file", "B": "file", "C": "hunter4"}
    assert len(space.names(SECRET)) == 1 and space.names(SECRET) != first
    run("deploy shop --env-file ''")
    assert (values(space), space.names(SECRET)) == ({"A": "file", "B": "file"}, [])


def test_fissions_commands_send_no_env_file_either(run, space):
    shop("env_file = 'a.env'", **{"a.env": "A=a", "b.env": "A=b"})
    run("deploy shop --env-file shop/b.env")
    run("fn update --name shop --code shop")
    run("fn create --name other --env python --code shop")
    for name, expected in (("shop", set()), ("other", {"b.env"})):
        sent = zipfile.ZipFile(io.BytesIO(base64.b64decode(package_of(space, name)["deployment"]["literal"])))
        assert {"a.env", "b.env"} & set(sent.namelist()) == expected


def test_the_files_env_file_is_outranked_like_any_key(run, space):
    shop("env_file = 'a.env'", **{"a.env": "A=a\nB=a", "b.env": "A=b"})
    run("deploy shop --env-var B=flag")
    write({"shop/a.env": "A=edited\nB=a"})
    run("deploy shop")
    assert values(space) == {"A": "edited", "B": "flag"}
    run("deploy shop --env-file shop/b.env")
    assert "last set it: env_file" in run("deploy shop").err
    assert values(space) == {"A": "b", "B": "flag"}
    run("deploy shop --env-file shop/a.env --env-var B=flag")
    assert "env_file" not in run("deploy shop").err
    shop("")
    run("deploy shop")
    assert (values(space), space.names(SECRET)) == ({"B": "flag"}, [])


def test_what_dev_sets_lasts_until_the_next_deploy(run, space):
    shop("timeout = 9", **{".env": "A=local\nB=local", "prod.env": "A=prod"})
    run("deploy shop --env-file shop/prod.env")
    before = settings(space)
    for _ in range(2):
        dev_save("shop", variables={"DEBUG": "1"}, timeout=3600, scale=Scale(1, 1))
        assert (values(space), settings(space)["timeout"]) == ({"A": "local", "B": "local", "DEBUG": "1"}, 3600)
    assert "Not as in" not in run("deploy shop").err
    assert (settings(space), values(space), len(space.names(SECRET))) == (before, {"A": "prod"}, 1)


@pytest.mark.parametrize("is_cluster", [True, False])
def test_devs_own_env_file_stays_on_this_machine(monkeypatch, is_cluster):
    call = SimpleNamespace(api=SimpleNamespace(target=SimpleNamespace(is_cluster=is_cluster)))
    for url, is_local in (("", True), ("http://localhost:1", True), ("https://node.test", False)):
        monkeypatch.setenv("FISSILE_URL", url)
        assert deploy._is_on_this_machine(call) == (is_local and not is_cluster)


def test_dev_says_that_it_sends_no_env_file_elsewhere(run, space, monkeypatch, capsysbinary):
    shop("", **{".env": "A=local"})
    monkeypatch.setattr(deploy, "_is_on_this_machine", lambda _: False)
    dev_save("shop")
    assert (values(space), space.names(SECRET), b".env is not used" in capsysbinary.readouterr().err) == ({}, [], True)


def test_a_changed_value_is_waited_for_and_older_versions_keep_theirs(fissile, live):
    code = "import os\nassert os.environ['WORD'] != 'unloadable'\ndef main(): return os.environ['WORD']\n"
    fissile("env create --name python --image builtin:python --poolsize 1")

    def deploy_with(word):
        write({"word.py": code, ".env": f"WORD={word}"})
        ran = fissile.run("deploy word.py --env-file .env")
        assert word not in ran.err
        return ran.status, live.call("/word").text

    assert [deploy_with(word) for word in ("first", "second")] == [(0, "first"), (0, "second")]
    assert deploy_with("unloadable") == (1, "second")
    assert deploy_with("third") == (0, "third")
    fissile("fn rollback --name word")
    assert live.call("/word").text == "second"
    fissile("undeploy word.py")
    assert [one for kind in MADE for one in live.api.list(kind, "default") if "word" in one["metadata"]["name"]] == []


@pytest.mark.long
def test_the_fixture_calls_a_host_and_the_fewest_workers_start_unasked(fissile, live):
    write({"web/app.py": f"{APP}@app.get('/a')\ndef a(): return 'a'\n", "web/fissile.toml": "host = 'web.test'"})
    url = live.deploy("web", scale={"min": 3}, schedule="@every 1s")
    assert (url, live.call(f"{url}/a").text) == (live.url.replace("127.0.0.1", "web.test"), "a")
    assert (live.call(f"{url}/a", "OPTIONS").status, live.call("/web/a").status) == (200, 404)
    wait_for(lambda: len(fissile("fn pods --name web").out.splitlines()) == 4, "three workers")
    wait_for(lambda: live.read(TIME_TRIGGER, "web").status.last_tick.attempts, "a tick")
    assert live.deploy("web", route=False) == ""
    assert [live.api.find(kind, "default", "web") for kind in (HTTP_TRIGGER, TIME_TRIGGER)] == [None, None]


@pytest.mark.long
def test_the_secrets_of_revisions_that_are_gone_go_too(fissile, live):
    for number in range(10):
        write({".env": f"NUMBER=value-{number}"})
        fissile("deploy hi.py --env-file .env")
    assert 5 <= len(live.api.list(SECRET, "default", {"fissile.dev/env-of": "hi"})) <= 7


def test_undeploy_removes_what_deploy_made_and_nothing_else(fissile, run, space):
    shop(FULL, **{".env": "A=1"})
    fissile("secret create --name db --from-literal url=x")
    run("deploy shop --env-file shop/.env")
    run("deploy shop --name copy --host copy.test")
    run("route create --name mine --function shop --url /mine")
    run("timer create --name nightly --function shop --cron @daily")
    ran = fissile("undeploy shop")
    assert (ran.out, ran.err.count(" removed\n")) == ("", 5)
    assert "still point at 'shop': HTTPTrigger 'mine', TimeTrigger 'nightly'" in ran.err
    assert "also deployed as 'copy'" in ran.err
    assert "nothing of 'shop' to remove" in fissile("undeploy shop").err
    fissile("undeploy copy")
    assert everything(space) == {"HTTPTrigger": ["mine"], "TimeTrigger": ["nightly"], "Secret": ["db"]}


def test_undeploy_spares_what_is_shared_or_is_not_deploys(fissile, run, space):
    write({".env": "A=1"})
    run("deploy hi.py --env-file .env --no-route")
    (package,), (secret,) = space.names(PACKAGE), space.names(SECRET)
    run(f"fn create --name other --pkg {package} --env-secret A={secret}:A")
    run("route create --name hi --function hi --url /mine")
    assert "was not made by `deploy`" in fissile.refuses("undeploy --name other")
    assert fissile("undeploy hi.py").err.count("stays, as 'other' uses it") == 2
    assert everything(space) == {"Function": ["other"], "Package": [package], "HTTPTrigger": ["hi"], "Secret": [secret]}
    assert "does not exist" in fissile.refuses("undeploy gone.py")


def test_undeploy_removes_what_fn_delete_left_and_an_unmarked_route(fissile, run, space):
    run("deploy hi.py --schedule @daily")
    fissile("fn delete --name hi")
    fissile("undeploy hi.py")
    assert everything(space) == {}
    for deploys in range(2):
        deploy_unrecorded(space, "hi", projects.examine(Path("hi.py")))
        for _ in range(deploys):
            run("deploy hi.py")
        fissile("undeploy hi.py")
        assert everything(space) == {}


def test_a_func_yaml_project_takes_the_settings_that_it_has_no_word_for(fissile, run, space):
    triggers = "triggers: [{name: web, type: http, source: /NAME}]\n"
    for name in ("greet", "wave"):
        write({f"{name}/func.yaml": (FUNC + triggers).replace("greet", name).replace("NAME", name)})
        write({f"{name}/func.py": HANDLERS, f"{name}/fissile.toml": "schedule = '@daily'\nvariables.MODE = 'toml'"})
        run(f"deploy {name}")
    assert (values(space, "greet")["MODE"], space.names(TIME_TRIGGER)) == ("toml", ["greet", "wave"])
    write({"greet/fissile.toml": ""})
    run("deploy greet")
    assert values(space, "greet")["MODE"] == "file"
    assert "leave out `timeout`" in fissile.refuses("deploy greet --timeout 5")
    fissile("undeploy greet")
    assert (space.names(FUNCTION), len(space.names(HTTP_TRIGGER)), len(space.names(CONFIG_MAP))) == (["wave"], 1, 1)
    fissile("undeploy wave")
    assert everything(space) == {}


def test_init_writes_what_is_detected_and_never_overwrites(fissile, run, space):
    write({"My Shop/app.py": APP, "other/main.py": MAIN, "other/pyproject.toml": "[tool.fissile]"})
    run("deploy 'My Shop'")
    detected = space.spec(FUNCTION, "my-shop") | {"package": choices(space, "my-shop")}
    fissile("init 'My Shop'")
    text = (file := Path("My Shop/fissile.toml")).read_text()
    assert 'name = "my-shop"\n' in text and 'style = "app"\n' in text
    run("deploy 'My Shop'")
    assert space.spec(FUNCTION, "my-shop") | {"package": choices(space, "my-shop")} == detected
    assert "already has" in fissile.refuses("init 'My Shop'") and file.read_text() == text
    assert "pyproject.toml already has" in fissile.refuses("init other")
    assert "is a file" in fissile.refuses("init hi.py")

    write({"My Shop/fissile.toml": text.replace("# ", ""), "My Shop/.env": ""})
    assert run("deploy 'My Shop'").out == "http://my-shop.example.com:1\n"
