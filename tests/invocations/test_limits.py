"""The limits of async calls, history and state, on a node that sets them low."""

import os

import pytest

from tests.invocations.jobs import ASYNC, Jobs, job, with_settings
from tests.support.node import Node
from tests.support.site import Site
from tests.support.waiting import wait_for

LATER = {"X-Fissile-Delay": "1h"}
LOW = {"bodyMib": 1, "waitingPerFunction": 4, "waitingPerNamespace": 6, "waitingMibPerFunction": 2}
LOW |= {"stateMibPerNamespace": 1, "historyHours": 0.001}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("home"), with_settings(**LOW)) as running:
        yield running


@pytest.fixture
def jobs(node, request):
    with Site(node.api, [node.url], namespace=f"n{abs(hash(request.node.name))}") as site:
        yield Jobs(site, site.environment())


def test_too_many_waiting_calls_get_429_until_one_goes(jobs):
    one, other = jobs.deploy(), jobs.deploy()
    waiting = [jobs.accept(name, None, LATER) for name in [one] * 4 + [other] * 2]
    for name, whose in ((one, "function has 4"), (other, "namespace has 6")):
        reply = jobs.post(name, None, ASYNC)
        assert (reply.status_code, whose in reply.text, reply.headers["Retry-After"]) == (429, True, "5")
    waiting[0].cancel()
    wait_for(lambda: jobs.post(one, None, ASYNC).status_code == 202)


def test_bodies_are_limited_singly_and_together(jobs):
    name = jobs.deploy()

    def status(content):
        return jobs.site.http.post(f"{jobs.url}/{name}", content=content, headers=ASYNC | LATER).status_code

    assert [status(bytes(2**20 + 1)), status(iter([bytes(2**19)] * 3))] == [413, 413]
    assert [status(bytes(2**20)), status(iter([bytes(900_000)])), status(bytes(200_000))] == [202, 202, 429]
    call = jobs.accept(name, job("return 'x' * (2**20 + 1)"))
    assert (call.result().status_code, call.status()["error"]) == (502, "the response exceeds 1 MiB")


@pytest.mark.parametrize(
    ("header", "most", "more"), [("X-Fissile-Delay", "720h", "721h"), ("X-Fission-Dedup-Key", "k" * 1024, "k" * 1025)]
)
def test_an_option_past_its_limit_is_named(jobs, header, most, more):
    name = jobs.deploy()
    jobs.accept(name, None, {header: most})
    reply = jobs.post(name, None, ASYNC | {header: more})
    assert (reply.status_code, header in reply.text) == (400, True)


def test_finished_calls_expire_with_their_payloads(jobs, node):
    call = jobs.accept(jobs.deploy(), job("return 'x' * 100_000", padding=os.urandom(50_000).hex()))
    call.value()
    files = f"archives/_payloads/{call.id[-32:]}*"
    assert list(node.home.root.glob(files))
    wait_for(lambda: call.status().get("code") == "not_found" and not list(node.home.root.glob(files)))


def test_state_and_the_sdks_bodies_are_limited(jobs):
    code = """
    def code_of(action, *arguments):
        try:
            action(*arguments)
        except sdk.Error as error:
            return error.code
    put = sdk.state.set
    return [
        code_of(put, "k" * 1024, "x" * (256 * 1024 - 2)), code_of(put, "k" * 1025, 1),
        code_of(put, "a", "x" * 256 * 1024),
        *(code_of(put, key, "x" * 250_000) for key in "abcd"), code_of(put, "e", 1), code_of(put, "f", 1),
        code_of(sdk.call, me, bytes(2**24)), code_of(sdk.call, me, bytes(2**24 + 1)),
        code_of(sdk.call, me, {"code": "return 'x' * (2**24 + 1)"}),
    ]
    """
    assert jobs.run(jobs.deploy(state={"maxKeys": 5}), code) == [
        *(None, "bad_request", "quota_value_bytes"),
        *(None, None, None, "quota_bytes", None, "quota_keys"),
        *(None, "too_large", "too_large"),
    ]


def test_a_flood_of_failures_is_sampled_and_all_are_counted(jobs):
    name = jobs.deploy("def main():\n    return 'down', 500\n")
    for _ in range(500):
        jobs.post(name)
    assert 0 < len(jobs.failures(name)) < 500
    assert [one.errors for one in jobs.api.statistics(0, name)] == [500]
