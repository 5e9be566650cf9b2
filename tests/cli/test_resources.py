"""What the resource commands write, on the node's real API with no service behind it."""

import base64
import hashlib
import io
import json
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from fissile.model.kinds import CONFIG_MAP, ENVIRONMENT, FUNCTION, HTTP_TRIGGER, PACKAGE, SECRET

HI = "fn create --wait=false --name hi --env python --code hi.py"
UPDATE = "fn update --wait=false --name hi"


def package_of(space, function="hi"):
    return space.get(PACKAGE, space.spec(FUNCTION, function)["package"]["packageref"]["name"])


def code_of(space, function="hi"):
    return base64.b64decode(package_of(space, function)["spec"]["deployment"]["literal"])


def strategy(space):
    return space.spec(FUNCTION, "hi")["InvokeStrategy"]["ExecutionStrategy"]


def test_an_environment_keeps_what_an_update_does_not_name(fissile, space):
    fissile("env create --name e --image i --builder b --mincpu 100 --minmemory 64 --maxmemory 128 --runtime-env A=1=2")
    fissile("env update --name e --poolsize 0 --maxcpu 500 --keeparchive --labels a=b,c=d")
    assert space.get(ENVIRONMENT, "e")["metadata"]["labels"] == {"a": "b", "c": "d"}
    assert space.spec(ENVIRONMENT, "e") == {
        "version": 3,
        "poolsize": 0,
        "terminationGracePeriod": 360,
        "keeparchive": True,
        "runtime": {"image": "i", "container": {"name": "e", "env": [{"name": "A", "value": "1=2"}]}},
        "builder": {"image": "b", "command": "build"},
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"cpu": "500m", "memory": "128Mi"}},
    }
    assert "over the limit 128Mi" in fissile.refuses("env update --name e --minmemory 256")
    assert "is unchanged" in fissile("env update --name e --poolsize 0").err


def test_a_function_brings_its_builtin_environment_package_and_route(fissile, space):
    ran = fissile(f"{HI} --url hi --method get --method POST --env-var A=1 --env-secret B=db:url --secret db --rpp 4")
    assert ran.out == ""
    assert ran.err.count("Target: the node at http://127.0.0.1") == 1
    environment, function = space.spec(ENVIRONMENT, "python"), space.spec(FUNCTION, "hi")
    assert (environment["runtime"]["image"], environment["builder"]["image"]) == (
        "builtin:python",
        "builtin:python-builder",
    )
    assert code_of(space) == Path("hi.py").read_bytes()
    assert function["env"] == [
        {"name": "A", "value": "1"},
        {"name": "B", "valueFrom": {"secretKeyRef": {"name": "db", "key": "url"}}},
    ]
    assert (function["secrets"], function["requestsPerPod"]) == ([{"namespace": space.name, "name": "db"}], 4)
    route = space.spec(HTTP_TRIGGER, *space.names(HTTP_TRIGGER))
    assert (route["relativeurl"], route["methods"], route["functionref"]["name"]) == ("/hi", ["GET", "POST"], "hi")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env python --code gone.py", "No file matches 'gone.py'"),
        ("--env pyton --code hi.py", "There is no Environment 'pyton'"),
        ("--code hi.py", "Name the Environment with --env"),
        ("--env python", "Give --code, --deploy or --src"),
        ("--env python --code hi.py --deploy hi.py", "Give one of them"),
        ("--env python --code hi.py --minscale 2", "poolmgr takes no --minscale"),
        ("--env python --code hi.py --executortype newdeploy --minscale 3 --maxscale 2", "is over --maxscale 2"),
        ("--env python --code hi.py --st 60", "from 120"),
        ("--env python --code hi.py --url /readyz", "/readyz"),
        ("--env python --code hi.py --url /a/{b", "cannot be served"),
        ("--env python --code hi.py --env-var 1A=b", "spec.env[0].name"),
        ("--env python --code hi.py --labels 'a b=c'", "labels"),
        ("--env python --deploy hi.py --deploy http://127.0.0.1:1/a", "A URL must be the only input"),
        ("--env python --code hi.py -n a/b", "lower-case letters"),
        ("--pkg gone", "There is no Package 'gone'"),
    ],
)
def test_a_refused_function_leaves_nothing(fissile, space, flags, message):
    assert message in fissile.refuses(f"fn create --name hi {flags}")
    assert not [name for kind in (ENVIRONMENT, PACKAGE, FUNCTION, HTTP_TRIGGER) for name in space.names(kind)]


def test_a_function_keeps_what_an_update_does_not_name(fissile, space):
    fissile(f"{HI} --executortype newdeploy --maxscale 5 --targetcpu 70 --env-var A=1 --env-var B=2 --mincpu 10")
    space.api.patch(FUNCTION, space.name, "hi", {"spec": {"fromALaterFission": 1}})
    before = space.spec(FUNCTION, "hi")
    fissile(f"{UPDATE} --ft 5 --unset-env-var A")
    assert space.spec(FUNCTION, "hi") == before | {"functionTimeout": 5, "env": [{"name": "B", "value": "2"}]}
    assert strategy(space)["hpaMetrics"][0]["resource"]["target"]["averageUtilization"] == 70
    fissile(f"{UPDATE} --executortype poolmgr")
    assert strategy(space) == {"ExecutorType": "poolmgr", "SpecializationTimeout": 120}
    fissile(f"{UPDATE} --executortype newdeploy --minscale 0")
    assert (strategy(space)["MinScale"], strategy(space)["MaxScale"]) == (0, 1)


def test_a_bad_flag_is_refused_before_the_code_changes(fissile, space):
    fissile(HI)
    old = code_of(space)
    Path("hi.py").write_text("new")
    fissile.refuses(f"{UPDATE} --code hi.py --env-var 1A=b")
    assert code_of(space) == old


def test_a_shared_package_changes_only_with_force_and_then_for_all(fissile, space):
    assert fissile("pkg create --name both --env python --code hi.py").out == "both\n"
    fissile("fn create --wait=false --name hi --pkg both")
    assert "--env is not used" in fissile("fn create --wait=false --name ho --pkg both --env node").err
    Path("hi.py").write_text("new")
    assert "used by hi, ho" in fissile.refuses(f"{UPDATE} --code hi.py")
    fissile(f"{UPDATE} --code hi.py -f")
    assert code_of(space, "ho") == b"new"
    versions = {space.spec(FUNCTION, name)["package"]["packageref"]["resourceversion"] for name in ("hi", "ho")}
    assert versions == {space.get(PACKAGE, "both")["metadata"]["resourceVersion"]}
    assert "used by hi, ho" in fissile.refuses("pkg delete --name both")
    assert "used by hi, ho" in fissile.refuses("env delete --name python")


def test_new_source_drops_the_old_build_and_asks_for_another(fissile, space):
    fissile("pkg create --wait=false --name p --env python --src hi.py")
    space.api.patch(PACKAGE, space.name, "p", {"spec": {"deployment": {"type": "literal", "literal": "YQ=="}}})
    space.api.patch(PACKAGE, space.name, "p", {"status": {"buildstatus": "succeeded"}}, status=True)
    assert "is unchanged" in fissile("pkg update --name p --src hi.py").err
    fissile("pkg create --name ready --env python --code hi.py")
    assert "has no source" in fissile.refuses("pkg rebuild --name ready")
    Path("hi.py").write_text("new")
    fissile("pkg update --wait=false --name p --src hi.py")
    assert ("deployment" in space.spec(PACKAGE, "p"), space.get(PACKAGE, "p")["status"]["buildstatus"]) == (
        False,
        "pending",
    )
    space.api.patch(
        PACKAGE, space.name, "p", {"status": {"buildstatus": "failed", "buildlog": "no\x1b[2J"}}, status=True
    )
    assert "Build log:\nno\\x1b[2J" in fissile("pkg info --name p").out
    assert fissile("pkg list --status failed").out.count("\n") == 2
    fissile("pkg rebuild --wait=false --name p")
    assert fissile("pkg list --status failed").out.count("\n") == 1
    fissile("pkg getsrc --name p -o got.zip")
    assert zipfile.ZipFile("got.zip").read("hi.py") == b"new"


def test_orphans_are_the_packages_that_no_function_uses(fissile, space):
    fissile(HI)
    orphan = fissile("pkg create --env python --deploy hi.py").out.strip()
    assert orphan.startswith("hi-py-")
    assert [raw["metadata"]["name"] for raw in json.loads(fissile("pkg list --orphan -o json").out)] == [orphan]
    fissile("pkg delete --orphan")
    assert space.names(PACKAGE) == [package_of(space)["metadata"]["name"]]


def test_a_url_is_stored_with_the_checksum_of_what_it_serves(fissile, space):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=Path.cwd())) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/hi.py"
            fissile("pkg create --name p --env python --code", url)
            checksum = hashlib.sha256(Path("hi.py").read_bytes()).hexdigest()
            assert space.spec(PACKAGE, "p")["deployment"]["checksum"] == {"type": "sha256", "sum": checksum}
            assert fissile("pkg getdeploy --name p").out == Path("hi.py").read_text()
            Path("hi.py").write_text("swapped")
            Path("kept").write_text("mine")
            assert "no longer has the Package's checksum" in fissile.run("pkg getdeploy --name p -o kept").err
            assert Path("kept").read_text() == "mine"
            assert "404" in fissile.run("pkg create --env python --code", f"{url}.gone").err
        finally:
            server.shutdown()
    fissile("pkg create --name q --env python --insecure --code", url)
    assert space.spec(PACKAGE, "q")["deployment"] == {"type": "url", "url": url}


def test_a_folder_given_as_code_is_the_root_of_its_archive(fissile, space):
    Path(".env").write_text("KEY=1")
    fissile("fn create --wait=false --name hi --env python --code . --entry hi.main")
    assert zipfile.ZipFile(io.BytesIO(code_of(space))).namelist() == ["hi.py"]


def test_a_container_keeps_its_port_through_an_update(fissile, space):
    fissile("fn runc --wait=false --name hi --image a --port 80 --command sh --args", "-c 'echo hi'")
    fissile("fn updatec --wait=false --name hi --image b --maxscale 3")
    ports = [{"name": "http-env", "containerPort": 80}]
    assert space.spec(FUNCTION, "hi")["podspec"]["containers"] == [
        {"name": "hi", "image": "b", "command": ["sh"], "args": ["-c", "echo hi"], "ports": ports}
    ]
    assert strategy(space) == {"ExecutorType": "container", "MinScale": 1, "MaxScale": 3}
    assert "update-container" in fissile.refuses(f"{UPDATE} --ft 3")


def test_a_route_keeps_what_an_update_does_not_name(fissile, space):
    flags = "--prefix /shop --keepprefix --method PUT --createingress --ingressannotation a=b --ingresstls cert"
    assert "no Function 'old'" in fissile(f"route create --name r --function old {flags}").err
    before = space.spec(HTTP_TRIGGER, "r")
    assert before["ingressconfig"] == {"host": "*", "path": "/shop", "tls": "cert", "annotations": {"a": "b"}}
    fissile("route update --name r --function old --weight 90 --function new --weight 10")
    weights = {"type": "function-weights", "name": "", "functionweights": {"old": 90, "new": 10}}
    assert space.spec(HTTP_TRIGGER, "r") == before | {"functionref": weights}
    fissile("route update --name r --url /buy --ingresstls - --ingressannotation - --keepprefix=false")
    after = space.spec(HTTP_TRIGGER, "r")
    assert (after["relativeurl"], after.get("prefix"), after["keepPrefix"]) == ("/buy", None, False)
    assert after["ingressconfig"] == {"host": "*", "path": "/buy"}
    assert "add up to 100" in fissile.refuses("route update --name r --function a --weight 9 --function b --weight 9")
    assert "old:90,new:10" in fissile("route list --function new").out
    fissile("route delete --function new")
    assert not space.names(HTTP_TRIGGER)


def test_a_route_conflicts_only_on_a_shared_method_in_any_namespace(fissile, space):
    fissile("route create --name first --function a --url /same --method GET --method PUT -n elsewhere")
    assert "PUT /same is taken by route 'first'" in fissile.refuses(
        "route create --function b --url /same --method PUT"
    )
    fissile("route create --function b --url /same --method POST")


def test_a_function_can_be_made_again_with_the_route_that_it_left(fissile, space):
    fissile(f"{HI} --url /hi")
    assert "already exists" in fissile.refuses(HI)
    assert "Its routes stay" in fissile("fn delete --name hi").err
    assert "There is no Function 'hi'" in fissile.refuses("fn delete --name hi")
    fissile("fn delete --name hi --ignorenotfound")
    fissile(f"{HI} --url /hi")
    assert len(space.names(HTTP_TRIGGER)) == 1


def test_secrets_and_configmaps_hold_any_bytes_and_list_no_value(fissile, space):
    Path("raw.bin").write_bytes(b"\xff\x00")
    for group in ("secret", "configmap"):
        fissile(f"{group} create --name db --from-literal url=a=b --from-literal old=1 --from-file raw.bin")
        fissile(f"{group} update --name db --remove old --from-literal user=\u00e9")
        assert fissile(f"{group} list").out.splitlines()[1].split() == ["db", "raw.bin,url,user", space.name]
    encoded = {"url": "YT1i", "raw.bin": "/wA=", "user": "w6k="}
    assert [kind.parse(space.get(kind, "db")).encoded for kind in (SECRET, CONFIG_MAP)] == [encoded, encoded]
    assert "hunter2" not in fissile.refuses("secret update --name db --from-literal hunter2")
    assert "No such file" in fissile.refuses("secret update --name db --from-file gone")
    fissile("secret delete --name db")
    assert not space.names(SECRET)


def test_output_forms_agree(fissile, space):
    fissile(HI)
    as_json = json.loads(fissile("fn getmeta --name hi -o json").out)
    assert [as_json] == yaml.safe_load(fissile("fn list -o yaml").out) == [space.get(FUNCTION, "hi")]
    headings, row = (line.split() for line in fissile("fn list -o wide").out.splitlines())
    assert dict(zip(headings, row, strict=True))["PACKAGE"] == package_of(space)["metadata"]["name"]
    assert fissile("fn get --name hi").out == Path("hi.py").read_text()


def test_wait_takes_no_condition_from_an_older_spec(fissile, space):
    fissile("env create --name e --image i")
    ready = {"type": "Ready", "status": "True", "reason": "Ok", "message": "", "observedGeneration": 1}
    status = {"conditions": [ready | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]}
    space.api.patch(ENVIRONMENT, space.name, "e", {"status": status}, status=True)
    fissile("env wait --name e --for condition=ready")
    assert "which is True" in fissile.refuses("env wait --name e --for condition=Ready=False --timeout 0")
    fissile("env update --name e --image j")
    assert "still waits for condition Ready" in fissile.refuses("env wait --name e --for condition=Ready --timeout 0")


@pytest.mark.parametrize("line", ["fn get --name", "env create --name e --image"])
def test_bytes_that_are_not_text_are_refused(fissile, space, line):
    assert "UTF-8" in fissile.refuses(line, "caf\udce9")


def test_dry_needs_no_target(fissile):
    printed = list(yaml.safe_load_all(fissile("fn create --dry --name hi --env python --code hi.py --url /hi").out))
    assert [one["kind"] for one in printed] == ["ArchiveUploadSpec", "Package", "Function", "HTTPTrigger"]
    assert "namespace" not in printed[2]["metadata"]
