"""Async calls and the SDK on `prod`: two routers, the component's PostgreSQL, and bodies in S3."""

import pytest

from fissile.model import names
from fissile.model.kinds import POD
from tests.faults.pods import is_back, kill
from tests.harness.shell import ROOT, run
from tests.invocations import scenarios
from tests.invocations.jobs import Jobs, job
from tests.invocations.numbered import ECHO, Numbered


@pytest.fixture
def site(prod):
    with prod.site(prod.tenant) as site:
        yield site


@pytest.fixture(scope="module")
def env(prod):
    with prod.site(prod.tenant) as site:
        yield site.environment(poolsize=2)


class TestOnPostgres(scenarios.Delivery, scenarios.Sdk):
    pass


@pytest.mark.long
class TestTheRestOnPostgres(scenarios.Queueing, scenarios.Recursion, scenarios.History):
    pass


def test_the_routers_user_owns_its_database_and_no_more(prod):
    def psql(text):
        return prod.cluster.kubectl("exec", f"--namespace={prod.namespace}", "postgres-0", "--", "psql", "-Atc", text)

    assert psql("SELECT rolsuper OR rolcreatedb OR rolcreaterole FROM pg_roles WHERE rolname = 'fissile'") == "f\n"
    assert psql("SELECT DISTINCT tableowner FROM pg_tables WHERE tablename LIKE 'fissile%'") == "fissile\n"


def test_the_manuals_dump_restores_state(prod, site, env, tmp_path):
    def follow(command):
        line = next(
            line for line in (ROOT / "docs/operate/backup.md").read_text().splitlines() if f"-- {command}" in line
        )
        run("sh", "-c", f"mkdir -p backup && {line}", cwd=tmp_path, env={"KUBECONFIG": str(prod.cluster.kubeconfig)})

    name = (jobs := Jobs(site, env)).deploy()
    jobs.run(name, "return sdk.state.set('k', 'saved')")
    follow("pg_dump")
    jobs.run(name, "return sdk.state.set('k', 'later')")
    follow("pg_restore")
    assert jobs.accept(name, job("return sdk.state.get('k')")).value() == "saved"


def test_postgresql_recovers_from_a_crash(prod, site, env):
    name = (jobs := Jobs(site, env)).deploy()
    call = jobs.accept(name, job("return 'kept'"), {"X-Fissile-Delay": "2s"})
    kill(prod, pod := prod.pods("postgres")[0])
    site.until(lambda: is_back(prod, "postgres", pod))
    for router in site.routers:
        site.until(lambda router=router: site.http.get(router + call.reply.headers["Location"]).status_code == 200)
    assert call.value() == "kept"


@pytest.mark.long
@pytest.mark.timeout(1500, func_only=True)
def test_every_call_gets_its_result_through_kills_and_an_upgrade(prod, site, env):
    name = Jobs(site, env).deploy(ECHO, requestsPerPod=10, concurrency=3)
    calls, before = Numbered(lambda: prod.url, name), {pod["metadata"]["uid"] for pod in prod.pods("router")}
    with calls.sending():
        calls.reach(1000)
        kill(prod, prod.pods("router")[0])
        calls.reach(2500)
        for pod in prod.workers(site.namespace, **{names.FUNCTION_NAME: name}):
            kill(prod, pod)
        calls.reach(4000)
        kill(prod, *prod.pods("postgres"))
        calls.reach(5500)
        prod.api.delete(POD.path(prod.namespace, "postgres-0"))
        calls.reach(7000)
        with calls.trickling():  # every pod of the platform is replaced, PostgreSQL's too
            prod.up({"pods": {"annotations": {"example.com/release": name}}})
    assert before.isdisjoint(pod["metadata"]["uid"] for pod in prod.pods("router"))
    calls.check()
