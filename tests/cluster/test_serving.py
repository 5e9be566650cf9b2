"""The executor on the `prod` shape: two routers and two executors, in pods, under their own accounts."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from fissile.model import names
from fissile.model.kinds import AUTOSCALER, DEPLOYMENT, ENVIRONMENT, FUNCTION, HTTP_TRIGGER, LEASE, POD, SECRET, SERVICE
from fissile.model.resources.revision import SERVICE_ACCOUNT_ANNOTATION
from tests.faults.pods import is_back, kill
from tests.harness.shell import run
from tests.serving.by_need import ByNeed
from tests.serving.provisioned import Provisioned
from tests.serving.scenarios import BROKEN, Failures, Inputs, OwnWorkers, Revisions, Scaling, go_cold, zipped
from tests.support.site import encoded, probe

# An environment that knows only Fission's protocol. It says what it was given.
FOREIGN_SERVER = b"""
import http.server, json, os, signal
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
loads = []
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        loads.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.do_GET()
    def do_GET(self):
        path = loads[0]["filepath"] if loads else ""
        body = json.dumps({"loads": loads, "is_file": os.path.isfile(path), "variables": dict(os.environ)}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
http.server.ThreadingHTTPServer(("", int(os.environ.get("LISTEN", 8888))), Handler).serve_forever()
"""
FOREIGN_RECIPE = b'ARG BASE\nFROM ${BASE}\nCOPY server.py /\nENTRYPOINT ["python3", "/server.py"]\n'


@pytest.fixture(scope="module")
def foreign_image(images):
    return images.custom("foreign", {"Containerfile": FOREIGN_RECIPE, "server.py": FOREIGN_SERVER}, on_base=True)


@pytest.fixture
def site(prod):
    with prod.site(prod.tenant) as site:
        yield site


@pytest.fixture
def neighbour(prod):
    """Another namespace, which is not at the `restricted` level and so runs any image."""
    with prod.site(prod.home) as site:
        yield site


@pytest.fixture(scope="module")
def env(prod):
    with prod.site(prod.tenant) as site:
        yield site.environment(poolsize=2)


class TestRevisions(Revisions, Inputs):
    pass


@pytest.mark.long
class TestWorkers(Scaling, Failures, OwnWorkers):
    """CI runs these on the embedded node, and what is particular to pods in test_pod_workers.py."""


@pytest.mark.long
class TestScaling(ByNeed, Provisioned):
    """CI runs these on the embedded node."""


def test_the_platforms_image_runs_the_compiled_modules(prod):
    router = prod.pods("router")[0]["metadata"]
    script = "from fissile.http import heads; print(heads.__file__)"
    place = f"--namespace={router['namespace']}", router["name"]
    assert prod.cluster.kubectl("exec", *place, "--", "python", "-c", script).endswith(".so\n")


def own_objects(site, name):
    function = site.read(FUNCTION, name)
    return names.deployment_name(function.spec.executor, function.metadata)


@contextmanager
def cut_off_from_the_api_server(pods):
    """The tests run in the network namespace of the cluster's node, so these rules touch nothing else."""
    addresses = ",".join(pod["status"]["podIP"] for pod in pods)
    rule = ["OUTPUT", "-p", "tcp", "--sport", "6443", "-d", addresses, "-j", "DROP"]
    run("iptables", "--wait", "--insert", *rule)
    try:
        yield
    finally:
        run("iptables", "--wait", "--delete", *rule)


def test_two_routers_share_one_slot_also_with_no_executor(prod, site, env):
    name = site.deploy(env)
    assert len(site.routers) >= 2
    (pod,) = site.until(lambda: site.workers(name))
    worker = site.call(name)["worker"]
    assert {site.call(name, router)["worker"] for router in range(40)} == {worker}
    with prod.stopped("executor"):
        assert {site.call(name, router)["worker"] for router in range(40)} == {worker}
        with ThreadPoolExecutor(8) as threads:
            assert set(threads.map(lambda router: site.call(name, router)["worker"], range(40))) == {worker}
    # The new executor adopts the worker: it counts it, and stops it when the function goes.
    site.deploy(env)
    assert (site.call(name)["worker"], site.workers(name)) == (worker, {pod})
    site.api.delete(FUNCTION, site.namespace, name)
    go_cold(site, name)


def test_warm_calls_go_on_with_no_executor_and_no_api_server(prod, site, env):
    if not prod.cluster.is_local:
        pytest.skip("it changes the firewall of the cluster's node")
    name = site.deploy(env)
    worker = site.call(name, 0)["worker"]
    assert site.call(name, 1)["worker"] == worker
    with prod.stopped("executor"), cut_off_from_the_api_server(prod.pods("router")):
        site.patch(HTTP_TRIGGER, name, spec={"relativeurl": f"/{name}-moved"})
        # The routers cannot have heard of that, so this also shows that they are cut off.
        assert {site.call(name, router)["worker"] for router in range(100)} == {worker}
    site.until(lambda: {site.call(f"{name}-moved", router)["worker"] for router in range(2)} == {worker})


@pytest.mark.long
def test_the_last_good_revision_cold_starts_once_every_worker_and_the_leader_are_killed(prod, site, env):
    name = site.deploy(env)
    site.set_code(name, BROKEN)
    site.reports(name, "Loaded", "False", "LoadFailed")
    leader = site.api.get(LEASE, prod.namespace, "fissile-executor")["spec"]["holderIdentity"]
    doomed = next(pod for pod in prod.pods("executor") if leader.startswith(pod["metadata"]["name"]))
    kill(prod, doomed)
    for pod in site.workers(name):
        prod.api.delete(POD.path(site.namespace, pod), gracePeriodSeconds=0)
    assert site.call(name)["version"] == "one"
    assert site.status(name).load_error.type == "KeyError"
    site.until(lambda: is_back(prod, "executor", doomed))


def test_limits_hold_after_a_router_is_killed_with_calls_open(prod, site, env):
    name = site.deploy(env, concurrency=2, requestsPerPod=2)
    doomed = next(pod for pod in prod.pods("router") if pod["status"]["podIP"] + ":" in site.routers[0])
    with site.gate() as gate:
        gate.send(name, 6, router=0)
        workers = set(gate.wait_for(4))
        kill(prod, doomed)
        replies, most = gate.drain(gate.send(name, 8, router=1))
        assert ({reply.json()["worker"] for reply in replies} <= workers, most) == (True, 4)
        # All four slots are free again.
        gate.send(name, 4, router=1)
        assert set(gate.wait_for(4)) == workers
    site.until(lambda: is_back(prod, "router", doomed))


@pytest.mark.long
def test_a_container_function_goes_to_zero_and_back_and_follows_its_secret(neighbour, foreign_image):
    site = neighbour
    # Its port is the agent's usual one.
    container = {"name": "web", "image": foreign_image, "ports": [{"containerPort": 8000}]}
    name = site.deploy(
        None,
        name="web",
        strategy={"ExecutorType": "container", "MaxScale": 2},
        podspec={"containers": [container]},
        secrets=[site.secret("web", LISTEN="8000", COLOUR="red")],
        idletimeout=3,
    )
    assert site.call(name)["variables"]["COLOUR"] == "red"
    site.until(lambda: site.read(DEPLOYMENT, own_objects(site, name)).spec["replicas"] == 0)
    with site.steady_calls(name) as answers:
        site.patch(SECRET, "web", data={"COLOUR": encoded("blue")})
        site.until(lambda: all(answer["variables"]["COLOUR"] == "blue" for answer in answers[-4:]))


def test_drift_is_repaired_and_a_deletion_leaves_nothing(site, env):
    name = site.deploy(env, strategy={"ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 3})
    own = own_objects(site, name)
    site.patch(AUTOSCALER, own, spec={"maxReplicas": 9})
    site.until(lambda: site.read(AUTOSCALER, own).spec["maxReplicas"] == 3)
    for kind in (SERVICE, AUTOSCALER, DEPLOYMENT):
        uid = site.read(kind, own).metadata.uid
        site.api.delete(kind, site.namespace, own)
        site.until(lambda kind=kind, uid=uid: (again := site.read(kind, own)) and again.metadata.uid != uid)
    site.until(lambda: site.read(DEPLOYMENT, own).status.get("readyReplicas") == 1)
    assert site.call(name)["version"] == "one"
    site.api.delete(FUNCTION, site.namespace, name)
    site.until(lambda: not any(site.read(kind, own) for kind in (SERVICE, AUTOSCALER, DEPLOYMENT)))
    go_cold(site, name)


@pytest.mark.long
def test_cpu_load_adds_a_worker_that_takes_calls(metrics_server, site, env):
    burning = probe() + "\nimport time\nplain = main\ndef main():\n    sum(range(300_000))\n    return plain()\n"
    strategy = {"ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 2, "TargetCPUPercent": 20}
    name = site.deploy(env, burning, strategy=strategy, resources={"requests": {"cpu": "20m"}})
    site.until(lambda: site.read(DEPLOYMENT, own_objects(site, name)).status.get("readyReplicas") == 1)
    with site.steady_calls(name) as answers:
        site.until(lambda: len({answer["worker"] for answer in answers[-10:]}) == 2, "a second worker", timeout=240)
    assert site.read(AUTOSCALER, own_objects(site, name)).status["desiredReplicas"] == 2


def test_an_image_made_for_fission_gets_its_archive_and_pods_of_its_own_for_variables(neighbour, foreign_image):
    site = neighbour
    env = site.environment(runtime={"image": foreign_image}, keeparchive=True)
    plain = site.deploy(env, zipped(app="x"))
    answer = site.call(plain)
    assert (answer["loads"][0]["filepath"], answer["is_file"]) == ("/userfunc/deployarchive", True)
    variable = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "token", "key": "value"}}}
    site.secret("token", value="first")
    name = site.deploy(env, env=[variable])
    assert site.call(name)["variables"]["TOKEN"] == "first"
    with site.steady_calls(name) as answers:
        site.patch(SECRET, "token", data={"value": encoded("second")})
        site.until(lambda: answers[-1]["variables"]["TOKEN"] == "second")
    assert "TOKEN" not in site.call(site.deploy(env))["variables"]


@pytest.mark.long
def test_an_image_that_cannot_be_pulled_is_named_and_the_old_revision_serves(prod, neighbour):
    site = neighbour
    env = site.environment()
    name = site.deploy(env)
    missing = f"{prod.cluster.images.repository}:never-pushed"
    with site.steady_calls(name):
        site.patch(ENVIRONMENT, env, spec={"runtime": {"image": missing}})
        assert "never-pushed" in site.reports(name, "Loaded", "False", "WorkerUnavailable").message
        site.reports(env, "Ready", "False", kind=ENVIRONMENT)
    for pod in site.workers(name):
        site.api.delete(POD, site.namespace, pod)
    go_cold(site, name)
    assert site.call(name)["version"] == "one"


@pytest.mark.long
def test_an_unsafe_environment_is_accepted_with_the_webhook_down_and_never_runs(prod, neighbour):
    site = neighbour
    podspec = {"containers": [], "volumes": [{"name": "root", "hostPath": {"path": "/"}}]}
    with prod.stopped("webhook"):
        env = site.environment(runtime={"image": "builtin:python", "podspec": podspec})
        name = site.deploy(env, wait=False)
        assert "hostPath" in site.reports(name, "Ready", "False", "Refused").message
        site.reports(env, "Ready", "False", "Refused", kind=ENVIRONMENT)
        assert site.call(site.deploy(site.environment()))["version"] == "one"
    assert not site.workers(labels={names.ENVIRONMENT_NAME: env})


def test_only_a_listed_service_account_is_given_and_it_brings_no_token(site):
    code = "import os\ndef main(): return {'token': os.path.exists('/var/run/secrets/kubernetes.io')}"
    name = site.deploy(site.environment({"annotations": {SERVICE_ACCOUNT_ANNOTATION: "app"}}), code)
    assert site.call(name) == {"token": False}
    (pod,) = site.until(lambda: site.workers(name))
    assert site.read(POD, pod).spec["serviceAccountName"] == "app"
    unlisted = site.environment({"annotations": {SERVICE_ACCOUNT_ANNOTATION: "deployer"}})
    assert "deployer" in site.reports(site.deploy(unlisted, wait=False), "Loaded", "False").message
    assert not site.spares(unlisted)
