"""The pure parts of async calls."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fissile.agent.lineage import with_parent
from fissile.base.errors import UserError
from fissile.base.units import MIB
from fissile.http.heads import RequestHead
from fissile.model.resources.invocation import InvocationConfig, Retry
from fissile.protocol.invocations import Attempt
from fissile.services.router.invocations import locations, retries, sweeper
from fissile.services.router.invocations.backlogs import Backlogs, async_limit
from fissile.services.router.invocations.options import options_of, prefers_async, split_credentials
from fissile.services.router.invocations.retries import Ending
from fissile.settings.invocations import InvocationSettings
from fissile.state.keys import Keyspace
from fissile.state.queue import Backlog
from fissile.state.records import Invocation, Progress, StoredResponse, Terms
from fissile.state.upkeep import Group

QUICK = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def running(**retry):
    policy = retries.policy_of(InvocationConfig(retry=Retry(**retry)))
    about = {"id": "a" * 32, "namespace": "shop", "function": "f", "kind": "async", "state": "running", "due": 0}
    return Invocation(**about, terms=Terms(created=0, policy=policy), progress=Progress(deadline=policy.max_age))


def responded(status, retry_after=0):
    return Ending("responded", "", Attempt(started_at=0), StoredResponse(status=status), retry_after)


def head(*lines):
    return RequestHead("\r\n".join(["POST / HTTP/1.1", "Host: h", *lines, "", ""]).encode())


@pytest.mark.parametrize(
    ("ending", "state", "reason", "failures", "due"),
    [
        (responded(204), "succeeded", "", 0, 0),
        (responded(302), "failed", "http_3xx", 0, 0),
        (responded(400), "failed", "http_4xx", 0, 0),
        (responded(408), "queued", "", 1, 1),
        (responded(429), "queued", "", 0, 1),
        (responded(500), "queued", "", 1, 1),
        (responded(503, 90), "queued", "", 1, 90),
        (responded(503, 7 * 3600), "failed", "expired", 1, 0),
        (Ending("responded", "it timed out", Attempt(started_at=0)), "queued", "", 1, 1),
        (Ending("undelivered"), "queued", "", 0, 1),
        (Ending("interrupted"), "queued", "", 0, 1),
        (Ending("unusable"), "failed", "unusable", 0, 0),
    ],
)
def test_what_follows_an_attempt(ending, state, reason, failures, due):
    retries.apply(call := running(), ending, now=0, draw=0)
    assert (call.state, call.progress.reason, call.progress.failures, call.due) == (state, reason, failures, due)


@pytest.mark.parametrize(("draw", "seconds"), [(0, 127), (1, 63.5)])
def test_the_default_attempts_outlast_a_minute(draw, seconds):
    call = running()
    while not call.is_finished:
        retries.apply(call, responded(500), call.due, draw)
    assert (call.progress.attempts, call.due, call.progress.reason) == (8, seconds, "retries exhausted")


@QUICK
@given(st.lists(st.sampled_from([responded(500), responded(429, 900), Ending("undelivered"), Ending("interrupted")])))
def test_only_failures_use_attempts_and_no_retry_is_past_the_age(endings):
    call, failures = running(max_attempts=3), 0
    for ending in endings:
        failures += ending == responded(500)
        retries.apply(call, ending, call.due, 0.5)
        assert (call.progress.reason == retries.EXHAUSTED) == (failures == 3)
        if call.is_finished:
            break
        assert call.due <= call.progress.deadline


@pytest.mark.parametrize(
    ("value", "seconds"),
    [(None, 0), (b"7", 7), (b"Thu, 01 Jan 1970 00:02:00 GMT", 20), (b"-1", 0), (b"soon", 0), (b"\xb2", 0)],
)
def test_retry_after(value, seconds):
    assert retries.retry_after(value, 100) == seconds


@pytest.mark.parametrize(("capacity", "limit"), [(0, 100), (1, 1), (2, 1), (10, 9), (500, 100)])
def test_a_slot_is_kept_for_synchronous_calls(capacity, limit):
    assert async_limit(capacity, InvocationSettings()) == limit


def start_all(backlogs, *functions):
    """Each has a long backlog, and no call ever ends. Gives what each then holds."""
    for function in functions:
        backlogs.stored.add(function, 10_000, 0)
    while True:
        for function in functions:
            backlogs.on_due(function, 0)
        if not (
            requests := backlogs.take_requests(
                1, sum(n for key, n in backlogs.running.calls.items() if type(key) is str)
            )
        ):
            return [backlogs.running.calls[function] for function in functions]
        for request in requests:
            backlogs.running.add(request.function, request.count, 0)


def test_a_flood_leaves_room_for_every_newcomer():
    backlogs = Backlogs(InvocationSettings(), lambda _key: 100)
    flood = start_all(backlogs, *(("loud", f"f{number}") for number in range(50)))
    assert 400 < sum(flood) <= 512 + 50 and min(flood) > 0
    assert start_all(backlogs, ("quiet", "f")) == [100]
    assert start_all(backlogs, ("loud", "late")) != [0]


@pytest.mark.parametrize(
    ("function", "calls", "size", "words"),
    [
        (("shop", "a"), 1, MIB, ""),
        (("shop", "a"), 2, 0, "the function has 3 unfinished"),
        (("shop", "b"), 3, 0, "the namespace has 4 unfinished"),
        (("shop", "a"), 1, MIB + 1, "function's unfinished async calls would hold over 2 MiB"),
        (("shop", "b"), 1, 2 * MIB, ""),
        (("bank", "a"), 3, 2 * MIB, ""),
    ],
)
def test_limits_count_what_is_stored_and_what_is_arriving(function, calls, size, words):
    limits = {"waiting_per_function": 3, "waiting_per_namespace": 4, "waiting_mib_per_function": 2}
    backlogs = Backlogs(InvocationSettings(**limits, waiting_mib_per_namespace=3), lambda _key: 1)
    backlogs.on_stored(("shop", "a"), MIB, 0)
    backlogs.reserve(("shop", "a"), 1, 0)
    refusal = backlogs.refusal(function, calls, size)
    assert words in refusal and bool(refusal) == bool(words)


def test_a_flood_of_history_evicts_itself():
    quiet, loud = (
        Group("shop", "a", "async", "failed", 10, MIB, 5.0),
        Group("shop", "b", "async", "succeeded", 800, 8 * MIB, 5.0),
    )
    failures, old = (
        Group("bank", "c", "sync", "failed", 1500, 1, 5.0),
        Group("bank", "d", "timer", "failed", 3, 1, -1e9),
    )
    found = sweeper.deletions([quiet, loud, failures, old], InvocationSettings(history_mib_per_namespace=5), 10)
    assert [(one.group, one.count, one.before) for one in found] == [
        (loud, 400, 10),
        (failures, 500, 10),
        (old, 3, 10 - 7 * 86400),
    ]


@pytest.mark.parametrize(
    ("is_retained", "orphaned", "named", "after"),
    [
        (False, 5.0, {("a", "k"): True}, (True, None)),
        (False, None, {}, (False, 1e6)),
        (False, 9e5, {}, (False, 9e5)),
        (False, 5.0, {}, None),
        (True, 5.0, {}, (True, 5.0)),
    ],
)
def test_a_keyspace_goes_a_week_after_its_last_function(is_retained, orphaned, named, after):
    assert sweeper.marked(Keyspace(("a", "k"), is_retained, orphaned), named, 1e6) == (
        after and Keyspace(("a", "k"), *after)
    )


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("1.5", 1.5), ("2h", 7200), ("720h", 30 * 86400)])
def test_a_delay_is_seconds_or_a_duration(text, seconds):
    assert options_of(head(f"X-Fissile-Delay: {text}")).delay == seconds


@QUICK
@given(st.text(st.characters(min_codepoint=33, max_codepoint=255, exclude_characters="\x7f"), min_size=1))
def test_any_other_delay_is_refused_in_words(text):
    try:
        assert 0 <= options_of(head(f"X-Fissile-Delay: {text}")).delay <= 30 * 86400
    except UserError as error:
        assert "X-Fissile-Delay" in str(error)


def test_credentials_are_kept_apart_and_the_preference_is_not_passed_on():
    asked = head("Prefer: wait=5, Respond-Async", "AUTHORIZATION: a", "cookie: b", "X-Author: c", "X-Api-Key: d")
    assert prefers_async(asked) and not prefers_async(head("Prefer: respond-async-not"))
    assert split_credentials(asked.fields) == (
        b"Prefer: wait=5\r\nX-Author: c\r\n",
        b"AUTHORIZATION: a\r\ncookie: b\r\nX-Api-Key: d\r\n",
    )


@QUICK
@given(st.from_regex(rb"(/(_invocations|[a-z%0-9]{0,5})){0,4}", fullmatch=True), st.booleans())
def test_a_location_is_read_back(base, is_result):
    found = locations.parse(locations.make(base, "a" * 32, b"secret") + b"/result" * is_result)
    assert (found.id, found.is_result, found.mac) == ("a" * 32, is_result, locations.mac_of(found.base, b"secret"))


def call_of(request_id, depth):
    return b"X-Fission-Request-Id: %b\r\nX-Fission-Invocation-Depth: %d\r\n" % (request_id.encode(), depth)


NAMESAKES = {"t": call_of("a", 2) + b"X-Fissile-Log-Id: a@1\r\n", "u": call_of("a", 5) + b"X-Fissile-Log-Id: a@2\r\n"}


@pytest.mark.parametrize(
    ("lines", "open_calls", "parent", "depth", "request_id"),
    [
        ([], {}, "", None, None),
        ([], {"t": call_of("a", 2)}, "t", b"2", b"a"),
        ([], {"t": b"Fn-Http-H-X-Fission-Invocation-Depth: 2\r\n"}, "t", b"2", None),
        ([], {"t": call_of("a", 2), "u": call_of("a", 3)}, "u", b"3", b"a"),
        ([], {"t": call_of("a", 2), "u": call_of("b", 5)}, "", b"2", None),
        (["X-Fission-Request-Id: b"], {"t": call_of("a", 2), "u": call_of("b", 5)}, "u", b"5", b"b"),
        (["X-Fission-Request-Id: a"], NAMESAKES, "", b"2", b"a"),
        ([], NAMESAKES, "", b"2", None),
        (["X-Fission-Request-Id: a", "X-Fissile-Log-Id: a@2"], NAMESAKES, "u", b"5", b"a"),
        (["X-Fissile-Call: t"], {"t": call_of("a", 2)}, "t", None, None),
        (["X-Fissile-Call: ended"], {"t": call_of("a", 2)}, "", None, None),
    ],
)
def test_an_agent_finds_the_call_that_asks(lines, open_calls, parent, depth, request_id):
    fields = with_parent(head(*lines), open_calls)
    sent = RequestHead(b"GET / HTTP/1.1\r\nHost: h\r\n%b\r\n" % fields.lines)
    assert (fields.call, sent.get(b"x-fission-invocation-depth"), sent.get(b"x-fission-request-id")) == (
        parent,
        depth,
        request_id,
    )


SIBLINGS = {name: call_of("a", 1) + b"X-Fission-Invocation-Id: id-%b\r\n" % name.encode() for name in "tu"}


@pytest.mark.parametrize(
    ("lines", "open_calls", "parent"),
    [
        (["X-Fissile-Call: t"], SIBLINGS, b"id-t"),
        (["X-Fission-Invocation-Id: id-t"], SIBLINGS, b"id-t"),
        (["X-Fission-Request-Id: a"], SIBLINGS, None),
        (["X-Fission-Invocation-Id: ended"], {"t": SIBLINGS["t"]}, None),
        (["X-Fissile-Call: ended", "X-Fissile-Parent: own"], SIBLINGS, None),
        ([], {"t": b"Fn-Http-H-X-Fissile-History-Id: run\r\n"}, b"run"),
        (["X-Fission-Request-Id: a", "X-Fissile-Log-Id: a@2"], NAMESAKES, b"a@2"),
        (["X-Fission-Request-Id: b"], {"t": call_of("a", 0), "u": call_of("b", 0)}, b"b"),
    ],
)
def test_an_agent_names_a_parent_only_if_no_other_call_fits(lines, open_calls, parent):
    sent = RequestHead(b"GET / HTTP/1.1\r\nHost: h\r\n%b\r\n" % with_parent(head(*lines), open_calls).lines)
    assert sent.get(b"x-fissile-parent") == parent


@pytest.mark.parametrize(("is_seen", "ends_first"), [(True, True), (False, True), (True, False), (False, False)])
def test_a_call_that_is_stored_during_a_poll_counts_once(is_seen, ends_first):
    backlogs, key = Backlogs(InvocationSettings(), lambda _key: 1), ("shop", "a")

    def poll(calls):
        backlogs.on_poll([Backlog(key, False, calls, calls * 10, 0)])

    def store():
        backlogs.on_stored(key, 10, 0)
        backlogs.reserve(key, -1, -10)

    poll(2)
    backlogs.reserve(key, 1, 10)
    backlogs.begin_poll()
    for step in (store, lambda: poll(2 + is_seen))[:: 1 if ends_first else -1]:
        step()
    assert (backlogs.stored.calls[key], backlogs.stored.bytes["shop"]) == (3, 30)
    for by_others in (9, 1):
        poll(by_others)
        assert backlogs.stored.calls["shop"] == by_others
