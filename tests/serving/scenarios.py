"""What the executor promises on both targets. A subclass supplies the fixtures `site`, `neighbour` and `env`."""

import io
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from fissile.model import names
from fissile.model.kinds import CONFIG_MAP, ENVIRONMENT, FUNCTION, REVISION, SECRET
from tests.support.site import encoded, probe

BROKEN = "import os\n\nraise KeyError('no such setting')\n"
REPEAT = "from flask import request\n\ndef main():\n    return request.args['word'] * int(request.args['times'])\n"


def go_cold(site, name):
    site.until(lambda: not site.workers(name), "its workers to stop")


def zipped(**files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, text in files.items():
            writer.writestr(f"{name}.py", text)
    return archive.getvalue()


class Scaling:
    def test_a_cold_burst_takes_as_many_workers_as_its_calls_fill(self, site, env):
        name = site.deploy(env, requestsPerPod=3, idletimeout=2)
        site.idle_out(name)
        with site.gate() as gate:
            replies = gate.send(name, 7)
            held = gate.wait_for(7)
            assert sorted(held.count(worker) for worker in set(held)) in ([1, 3, 3], [2, 2, 3])
            site.until(lambda: len(site.workers(name)) == 3, "three workers and no more")
            assert {reply.status_code for reply in gate.drain(replies)[0]} == {200}
        go_cold(site, name)

    def test_calls_beyond_concurrency_wait_for_a_slot(self, site, env):
        name = site.deploy(env, concurrency=2)
        with site.gate() as gate:
            waiting = gate.send(name, 8)
            gate.wait_for(2)
            replies, most = gate.drain(waiting)
        assert most == 2
        assert len({reply.json()["worker"] for reply in replies}) == 2

    def test_overlapping_calls_to_one_worker_each_get_their_own_reply(self, site, env):
        """On a cluster, all but the first few share one connection."""
        name = site.deploy(env, REPEAT, requestsPerPod=8, concurrency=1)

        def is_own(number):
            word, times = f"<{number}>", 200_000 if number == 50 else number
            return site.get(name, word=word, times=times).text == word * times

        with ThreadPoolExecutor(8) as threads:
            assert all(threads.map(is_own, range(80)))

    def test_the_idle_timer_spares_a_busy_worker(self, site, env):
        busy, clock = site.deploy(env, idletimeout=1), site.deploy(env, idletimeout=3)
        with site.gate() as gate:
            (reply,) = gate.send(busy)
            (worker,) = gate.wait_for(1)
            site.idle_out(clock)
            assert gate.holding() == [worker]
            gate.release()
            assert reply.result().json()["worker"] == worker
        go_cold(site, busy)

    def test_retained_workers_outlast_the_idle_timer(self, site, env):
        name = site.deploy(env, idletimeout=1, retainPods=1)
        (first,) = site.until(lambda: site.workers(name))
        with site.gate() as gate:
            replies = gate.send(name, 2)
            gate.wait_for(2)
            site.until(lambda: len(site.workers(name)) == 2)
            gate.drain(replies)
        site.until(lambda: site.workers(name) == {first}, "all but the retained worker to stop")

    def test_once_only_gives_each_call_a_new_worker(self, site, env):
        name = site.deploy(env, onceOnly=True, concurrency=1)
        assert len({site.call(name, router)["worker"] for router in range(3)}) == 3
        go_cold(site, name)

    def test_functions_share_an_infinite_worker(self, site):
        env = site.environment(allowedFunctionsPerContainer="infinite")
        code = (
            "import sys, uuid\ndef main(): return {{'name': {!r}, 'process': vars(sys).setdefault('id', uuid.uuid4())}}"
        )
        first, second = (site.deploy(env, code.format(name)) for name in ("first", "second"))
        answers = site.call(first), site.call(second)
        assert [answer["name"] for answer in answers] == ["first", "second"]
        assert answers[0]["process"] == answers[1]["process"]
        site.set_code(first, code.format("third"))
        site.loaded(first)
        site.until(lambda: site.call(first)["name"] == "third")
        assert site.call(second) == answers[1]

    def test_a_pool_follows_its_size_and_works_with_none(self, site):
        env = site.environment(poolsize=2)
        site.until(lambda: len(site.spares(env)) == 2)
        site.reports(env, "Ready", "True", kind=ENVIRONMENT)
        site.patch(ENVIRONMENT, env, spec={"poolsize": 0})
        site.until(lambda: not site.spares(env))
        assert site.call(site.deploy(env, wait=False))["version"] == "one"
        site.until(lambda: not site.spares(env))

    @pytest.mark.parametrize("version", [1, 2])
    def test_older_interface_versions(self, site, version):
        env = site.environment(version=version)
        code, entry = (probe(), "") if version == 1 else (zipped(app=probe()), "app.main")
        name = site.deploy(env, code, wait=False)
        site.patch(FUNCTION, name, spec={"package": {"functionName": entry}})
        site.loaded(name)
        assert site.call(name)["version"] == "one"


class Revisions:
    def test_an_update_fails_no_call_and_never_goes_back(self, site, env):
        name = site.deploy(env)
        with site.gate() as gate, site.steady_calls(name) as answers:
            (slow,) = gate.send(name)
            gate.wait_for(1)
            site.set_code(name, probe("two"))
            site.loaded(name)
            site.until(lambda: answers[-1]["version"] == "two")
            gate.release()
            assert slow.result().json()["version"] == "one"
        assert [site.call(name, router)["version"] for router in range(2)] == ["two", "two"]

    def test_a_failed_update_leaves_the_last_good_revision_serving(self, site, env):
        name = site.deploy(env, idletimeout=2)
        good = site.latest(name)
        with site.steady_calls(name) as answers:
            site.set_code(name, BROKEN)
            failure = site.reports(name, "Loaded", "False", "LoadFailed")
        status = site.status(name)
        error = status.load_error
        assert (error.revision, error.type, error.line) == (site.latest(name), "KeyError", 3)
        assert error.file
        assert "no such setting" in failure.message
        assert (status.serving_revision, status.condition("Ready").status) == (good, "True")
        assert {answer["version"] for answer in answers} == {"one"}
        site.idle_out(name)
        assert site.call(name)["version"] == "one"
        site.set_code(name, probe("mended"))
        site.loaded(name)
        assert not site.status(name).load_error.type

    def test_code_that_crashes_at_load_backs_off_and_spares_the_pool(self, site):
        env = site.environment(poolsize=3)
        site.reports(env, "Ready", "True", kind=ENVIRONMENT)
        spares = site.until(lambda: len(site.spares(env)) == 3 and site.spares(env))
        name = site.deploy(env, "import os\nos._exit(7)\n", wait=False)
        with site.gate() as gate:
            replies, _ = gate.drain(gate.send(name, 30))
        assert {reply.status_code for reply in replies} == {503}
        site.reports(name, "Ready", "False", "LoadFailed")
        assert site.spares(env) & spares

    def test_a_pin_serves_an_earlier_revision_until_there_is_new_code(self, site, env):
        name = site.deploy(env)
        first = site.latest(name)
        site.set_code(name, probe("two"))
        second = site.loaded(name)
        site.until(lambda: [site.read(REVISION, each).sequence for each in (first, second)] == [1, 2])
        site.patch(FUNCTION, name, metadata={"annotations": {names.PINNED_REVISION: names.pin(first, second)}})
        site.until(lambda: site.status(name).serving_revision == first)
        site.until(lambda: site.call(name)["version"] == "one")
        site.set_code(name, probe("three"))
        site.loaded(name)
        site.until(lambda: site.call(name)["version"] == "three")

    def test_an_idle_function_meets_its_changed_environment_on_the_next_call(self, site):
        env = site.environment()
        name = site.deploy(env, idletimeout=1)
        site.idle_out(name)
        container = {"name": env, "env": [{"name": "EDITION", "value": "second"}]}
        site.patch(ENVIRONMENT, env, spec={"runtime": {"container": container}})
        site.reports(name, "Loaded", "Unknown", "Deferred")
        assert not site.workers(name)
        assert site.call(name)["variables"]["EDITION"] == "second"
        site.loaded(name)

    def test_a_deleted_function_leaves_nothing(self, site, env):
        name = site.deploy(env)
        revision = site.latest(name)
        site.until(lambda: names.FINALIZER in site.read(FUNCTION, name).metadata.finalizers)
        site.api.delete(FUNCTION, site.namespace, name)
        site.until(lambda: not (site.read(FUNCTION, name) or site.read(REVISION, revision) or site.workers(name)))

    def test_a_deleted_environment_takes_its_workers_along(self, site):
        env = site.environment()
        name = site.deploy(env)
        site.api.delete(ENVIRONMENT, site.namespace, env)
        site.reports(name, "Ready", "False", "EnvironmentNotFound")
        site.until(lambda: not site.workers(labels={names.ENVIRONMENT_NAME: env}))
        site.until(lambda: site.get(name).status_code == 503)


class Inputs:
    @pytest.mark.parametrize("executor", ["poolmgr", "newdeploy"])
    def test_new_secret_values_arrive_with_no_failed_call(self, site, env, executor):
        secret, config = site.secret(f"db-{executor}", url="first"), f"settings-{executor}"
        site.create(CONFIG_MAP, config, data={"colour": "red"})
        name = site.deploy(
            env,
            strategy={"ExecutorType": executor, "MinScale": 1, "MaxScale": 1},
            secrets=[secret],
            configmaps=[secret | {"name": config}],
            env=[
                {"name": "URL", "valueFrom": {"secretKeyRef": {"name": secret["name"], "key": "url"}}},
                {"name": "PLAIN", "value": "$(URL) & 'text'"},
            ],
        )

        def sees(url, colour):
            files = {f"{site.namespace}/{secret['name']}/url": url, f"{site.namespace}/{config}/colour": colour}
            site.until(lambda: all(each["files"] == files for each in answers[-4:]), f"{url} and {colour}")
            assert answers[-1]["variables"].items() >= {"URL": url, "PLAIN": "$(URL) & 'text'"}.items()

        with site.steady_calls(name) as answers:
            sees("first", "red")
            site.patch(SECRET, secret["name"], data={"url": encoded("second")})
            sees("second", "red")
            site.patch(CONFIG_MAP, config, data={"colour": "blue"})
            sees("second", "blue")
            site.api.delete(SECRET, site.namespace, secret["name"])
            site.reports(name, "Loaded", "False", "SecretNotFound")
            site.secret(secret["name"], url="third")
            sees("third", "blue")
        site.reports(name, "Loaded", "True")

    @pytest.mark.long
    @pytest.mark.parametrize("executor", ["poolmgr", "newdeploy"])
    def test_what_is_deleted_stops_serving_though_its_worker_is_warm(self, site, env, executor):
        secret, config = site.secret(f"gone-{executor}", url="first"), f"gone-settings-{executor}"
        site.create(CONFIG_MAP, config, data={"colour": "red"})
        variable = {"name": "COLOUR", "valueFrom": {"configMapKeyRef": {"name": config, "key": "colour"}}}
        strategy = {"ExecutorType": executor, "MinScale": 1, "MaxScale": 1}
        names_ = [site.deploy(env, strategy=strategy, **uses) for uses in ({"secrets": [secret]}, {"env": [variable]})]
        assert [site.get(name).status_code for name in names_] == [200, 200]
        site.api.delete(SECRET, site.namespace, secret["name"])
        site.patch(CONFIG_MAP, config, data={"colour": None})
        for name, reason in zip(names_, ("SecretNotFound", "KeyNotFound"), strict=True):
            site.until(lambda name=name: site.get(name).status_code == 503, "calls to be refused")
            site.reports(name, "Ready", "False", reason)
            site.until(lambda name=name: not site.workers(name), "its workers to go")
        site.secret(secret["name"], url="second")
        site.until(lambda: site.get(names_[0]).status_code == 200, "it to serve again")

    def test_a_deleted_key_stops_serving_though_the_code_cannot_load_without_it(self, site, env):
        code = "import glob, os\n(KEY,) = glob.glob(os.environ.get('FISSILE_SECRETS_DIR', '/secrets') + '/*/*/key')\n"
        name = site.deploy(env, f"{code}main = lambda: open(KEY).read()\n", secrets=[site.secret("revoked", key="k")])
        assert site.get(name).text == "k"
        site.patch(SECRET, "revoked", data={"key": None})
        site.until(lambda: site.get(name).status_code == 503, "calls to be refused")

    @pytest.mark.long
    def test_a_secret_that_the_environment_names_is_masked_and_missed(self, site):
        variable = {"name": "SHARED", "valueFrom": {"secretKeyRef": {"name": "shared", "key": "token"}}}
        site.secret("shared", token="of-the-environment")
        env = site.environment(runtime={"image": "builtin:python", "container": {"name": "main", "env": [variable]}})
        broken = site.deploy(env, "import os\nraise ValueError(os.environ['SHARED'])\n", wait=False)
        site.reports(broken, "Loaded", "False", "LoadFailed")
        assert site.status(broken).load_error.message == "***"
        name = site.deploy(env)
        site.api.delete(SECRET, site.namespace, "shared")
        site.reports(name, "Ready", "False", "SecretNotFound")
        go_cold(site, name)
        site.secret("shared", token="again")
        site.reports(name, "Ready", "True")

    def test_namesakes_in_two_namespaces_share_nothing(self, site, neighbour, env):
        for each, pool in ((site, env), (neighbour, neighbour.environment())):
            secret = each.secret("namesake", owner=each.namespace)
            each.deploy(pool, name="namesake", path=f"in-{each.namespace}", secrets=[secret], concurrency=1)
        with site.gate() as gate:
            (held,) = gate.send(f"in-{site.namespace}")
            gate.wait_for(1)
            theirs = neighbour.call(f"in-{neighbour.namespace}")
            gate.release()
        assert theirs["files"] == {f"{neighbour.namespace}/namesake/owner": neighbour.namespace}
        assert held.result().json()["files"] == {f"{site.namespace}/namesake/owner": site.namespace}

    def test_a_function_waits_for_its_secret_and_a_correction_revives_it(self, site, env):
        code = "import os\nPORT = int(os.environ['LISTEN'])\ndef main(): return {'port': PORT}"
        variable = {"name": "LISTEN", "valueFrom": {"secretKeyRef": {"name": "late", "key": "port"}}}
        name = site.deploy(env, code, env=[variable], wait=False)
        assert "late" in site.reports(name, "Ready", "False", "SecretNotFound").message
        assert site.get(name).status_code == 503
        site.secret("late", port="eighty")
        assert "with base 10: '***'" in site.reports(name, "Loaded", "False", "LoadFailed").message
        assert "eighty" not in str(site.status(name))
        site.patch(SECRET, "late", data={"port": encoded("80")})
        site.loaded(name)
        assert site.call(name) == {"port": 80}


class Failures:
    def test_code_that_timed_out_is_ended_after_the_other_calls(self, site, env):
        name = site.deploy(env, functionTimeout=6, requestsPerPod=2)
        clock = site.deploy(env, functionTimeout=3)
        with site.gate() as gate, site.gate() as timer:
            (late,) = gate.send(name)
            (worker,) = gate.wait_for(1)
            assert timer.send(clock)[0].result().status_code == 504
            (other,) = gate.send(name)
            assert gate.wait_for(2) == [worker, worker]
            assert late.result().status_code == 504
            gate.release(1)
            assert other.result().json()["worker"] == worker
            gate.wait_for(0)
        assert site.call(name)["worker"] != worker

    @pytest.mark.parametrize(("how", "why"), [("crash", "3"), ("hoard", "memory")])
    def test_a_dying_worker_costs_only_its_own_calls_and_says_why(self, site, env, how, why):
        name = site.deploy(env, resources={"limits": {"memory": "160Mi"}})
        with site.gate() as gate:
            (bystander,) = gate.send(name)
            gate.wait_for(1)
            assert site.get(name, **{how: 1}).status_code == 502
            gate.release()
            assert bystander.result().status_code == 200
        assert why in site.reports(name, "WorkersStable", "False", "WorkerEnded").message
        site.until(lambda: len(site.workers(name)) == 1, "the dead worker to go")
        assert site.call(name)["version"] == "one"


class OwnWorkers:
    def test_newdeploy_keeps_its_minimum_through_an_update(self, site, env):
        name = site.deploy(env, strategy={"ExecutorType": "newdeploy", "MinScale": 2, "MaxScale": 2}, idletimeout=1)

        def two_serve(version):
            workers = {answer["worker"] for answer in answers[-10:] if answer["version"] == version}
            return len(workers) == len(site.workers(name)) == 2

        with site.steady_calls(name) as answers:
            site.until(lambda: two_serve("one"))
            site.set_code(name, probe("two"))
            site.until(lambda: two_serve("two"))

    def test_newdeploy_goes_to_zero_and_back(self, site):
        env = site.environment(poolsize=0)
        name = site.deploy(env, strategy={"ExecutorType": "newdeploy", "MaxScale": 1}, idletimeout=2)
        first = site.call(name)["worker"]
        go_cold(site, name)
        assert site.call(name)["worker"] != first
        go_cold(site, name)

    def test_a_function_changes_its_executor_with_no_failed_call(self, site, env):
        name = site.deploy(env)

        def runs_only_on(executor, **strategy):
            change = {"ExecutionStrategy": {"ExecutorType": executor, **strategy}}
            site.patch(FUNCTION, name, spec={"InvokeStrategy": change})
            site.loaded(name)
            labels = {names.FUNCTION_NAME: name, names.EXECUTOR_TYPE: executor}
            site.until(lambda: site.workers(name) and site.workers(name) == site.workers(labels=labels))

        with site.steady_calls(name):
            runs_only_on("newdeploy", MinScale=1, MaxScale=1)
            runs_only_on("poolmgr")


class Scenarios(Scaling, Revisions, Inputs, Failures, OwnWorkers):
    pass
