"""Each row of docs/reference/limits.md holds, at the value that the page gives."""

import json
import re
import resource
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from tests.harness.shell import ROOT
from tests.limits import calls, files, nodes, resources  # noqa: F401
from tests.limits.table import PROBES, amount, rows
from tests.support.marks import long_but

MORE_MEMORY = 400 * 2**20

# Rows with no single amount to send. These tests reach them, most with the limit set lower.
ELSEWHERE = {
    "Public body": "router/test_service.py::test_limits_on_clients",
    "Signed bodies over 64 KiB, together": "router/test_internal.py::test_signed_bodies_are_limited_singly",
    "A request's body for a Lambda handler": "apps/test_lambda.py::test_a_body_is_limited",
    "Time for a request's head": "http/test_server.py::test_a_client_that_drips_is_timed_out",
    "A client that sends under 1 KiB of its body, or reads nothing": "http/test_server.py::test_a_client_that_drips",
    "Time for a TLS handshake": "router/test_tls.py::test_a_handshake_has_a_time_limit",
    "Idle connection": "http/test_server.py::test_an_idle_connection_is_closed",
    "Waiting calls of a function": "router/test_dispatch.py::test_a_full_queue_gives_429",
    "Waiting calls in all": "router/test_dispatch.py::test_a_full_queue_gives_429",
    "Wait for a worker": "router/test_dispatch.py::test_a_call_that_waits_too_long",
    "Wait for a starting router to read its routes": "router/test_service.py::test_until_it_has_synced",
    "Wrong passwords from an address": "router/test_login.py::test_bad_logins",
    "Trusted proxies in a row": "router/test_forwarding.py::test_a_trusted_proxy_tells_of_its_client",
    "Code that runs on after its client left": "agent/test_replies.py::test_code_that_never_ends_costs_its_worker",
    "Such calls on a worker with unlimited slots, while others are open": "agent/test_replies.py::test_with_no_limit",
    "Orderly closes of a worker's connections to another image": "agent/test_replies.py::test_past_a_limit",
    "Fields of a multipart form for PHP, together": "environments/test_php_web.py::test_a_form_that_cannot_be_given",
    "Parts of a multipart form for PHP": "environments/test_php_web.py::test_a_form_that_cannot_be_given",
    "A body in `request.rawBody`, in Node.js": "environments/test_node_apps.py::test_raw_body_has_the_bytes",
    "A URL-encoded form for PHP": "environments/test_php_web.py::test_a_form_that_cannot_be_given",
    "An async call's request, or its response": "invocations/test_limits.py::test_bodies_are_limited",
    "Unfinished async calls of a function": "invocations/test_limits.py::test_too_many_waiting",
    "What they hold": "invocations/test_limits.py::test_bodies_are_limited",
    "Async calls that run at once": "invocations/test_decisions.py::test_a_flood_leaves_room",
    "An async call's delay": "invocations/test_limits.py::test_an_option_past_its_limit",
    "A dedup key": "invocations/test_limits.py::test_an_option_past_its_limit",
    "A chain of calls": "invocations/scenarios.py::test_a_runaway_recursion",
    "A body that the SDK sends or reads": "invocations/test_limits.py::test_state_and_the_sdks_bodies",
    "A key of state": "invocations/test_limits.py::test_state_and_the_sdks_bodies",
    "A value of state": "invocations/test_limits.py::test_state_and_the_sdks_bodies",
    "Keys in a keyspace": "invocations/test_limits.py::test_state_and_the_sdks_bodies",
    "A namespace's state": "invocations/test_limits.py::test_state_and_the_sdks_bodies",
    "A request ID that a caller chooses": "router/test_errors.py::test_a_callers_id_is_kept_on_both_ports",
    "Silence in a call, with `streaming`": "serving/later.py::test_a_limit_is_a_504_before_the_headers",
    "Certificates in one `--tls-cert` folder": "node/test_public_port.py::test_a_folder_may_have_a_thousand",
    "A certificate's or a key's file": "node/test_public_port.py::test_a_bad_pair_is_named",
    "A JWT": "guards/test_issuers.py::test_a_bad_token_is_refused_with_its_cause",
    "An issuer's discovery document or JWKS": "guards/test_issuers.py::test_what_an_issuer_may_not_answer",
    "Requests that wait for an issuer's keys": "guards/test_router.py::test_unknown_keys_cost_few_fetches_and_few_re",
    "Clients that a rate limit remembers": "guards/test_rates.py::test_a_flood_of_addresses_takes_bounded_memory_and",
    "Keys of an issuer": "guards/test_issuers.py::test_only_the_first_hundred_keys_count",
    "Time for an issuer's reply": "guards/test_issuers.py::test_what_an_issuer_may_not_answer",
    "An ApiKey's routes; a route's audiences": "guards/test_router.py::test_the_lists_have_limits",
    "An MCP request": "tools/test_node.py::test_sizes_and_the_functions_timeout",
    "A tool's response": "tools/test_node.py::test_sizes_and_the_functions_timeout",
    "Depth of a structured result": "tools/test_node.py::test_sizes_and_the_functions_timeout",
    "Open calls to a namespace's tools": "tools/test_tokens.py::test_one_namespaces_calls_do_not_shut_out_anothers",
    "MCP messages over 64 KiB, together": "tools/test_tokens.py::test_large_messages_share_a_budget",
    "A tool's schema": "tools/test_schemas.py::test_which_are_accepted",
    "Processor time to check a tool's arguments": "tools/test_schemas.py::test_a_check_has_a_time_limit",
    "A tool's name and description": "tools/test_settings.py::test_a_bad_value_is_refused",
    "Tools in one page of a list": "router/test_mcp.py::test_a_long_list_comes_in_pages",
    "Subscriptions of the callers that see the same namespaces": "router/test_mcp.py::test_subscriptions_are_limited",
    "Life of a token for tools": "tools/test_tokens.py::test_the_login_issues_a_token",
    "Sources in `envFrom`": "executor/test_inputs.py::test_what_a_write_may_hold",
    "Variables from `envFrom`": "executor/test_inputs.py::test_there_is_a_limit_on_how_many",
    "A `mountPath`": "executor/test_inputs.py::test_what_a_write_may_hold",
    "Versions that a function keeps": "versions/test_on_a_node.py::test_what_an_alias_a_trigger",
    "Earlier versions that an alias remembers": "versions/test_decisions.py::test_pruning_never_takes",
    "A route's `hostnames`": "router/test_gateways.py::test_limits",
    "A route's Gateways": "router/test_gateways.py::test_limits",
    "Steps to compare two routes' templates": "router/test_admission.py::test_two_templates_that_take_too_long",
    "Calls that a canary's step needs": "pulumi/test_events.py::test_a_bad_argument_stops_the_preview",
    "A body for an FDK function": "fn/test_calls.py::test_bodies_are_limited_singly",
    "An FDK function's reply": "fn/test_calls.py::test_a_bad_answer_becomes_fns_error",
    "Bodies over 64 KiB for FDK functions, together": "fn/test_calls.py::test_bodies_are_limited_singly",
    "A request to `/v2`": "fn/test_api.py::test_bad_requests",
    "An app's or a function's `config`": "fn/test_api.py::test_bad_fields_are_refused",
    "An image's name": "fn/test_api.py::test_bad_fields_are_refused",
    "A trigger's source": "fn/test_api.py::test_bad_fields_are_refused",
    "A function's answer to a message": "dispatch/test_client.py::test_a_response_past_the_limit_is_truncated",
    "Objects of one watch": "triggers/test_watches.py::test_too_many_objects_are_refused",
    "A namespace's archives": "archives/test_api.py::test_a_quota_counts_each_namespace_apart",
    "The archives' disk": "archives/test_api.py::test_a_disk_with_no_room",
    "Silence during a transfer": "archives/test_api.py::test_an_upload_that_stalls_is_given_up",
    "One build, from the fetch to the zip": "builder/scenarios.py::test_a_new_source_ends_the_running_build",
    "Builds at once in a namespace": "builder/test_pool.py::test_builds_wait_at_the_limit",
    "A Python project's manifest or lock file": "environments/test_python_manifests.py::test_a_manifest_has_a_largest",
    "A build's output": "builder/test_embedded.py::test_a_long_log_keeps_its_end",
    "Preloaded workers' memory": "executor/test_preloading.py::test_the_budget",
    "Preloaded workers' memory in a namespace": "serving/test_preloading.py::test_the_budget_goes_to_the_libraries",
    "Pieces of Secrets that an error is searched for": "base/test_redaction.py::test_a_text_is_withheld",
    "Crashed pods kept in a namespace, for their logs": "workers/test_crashed.py::test_only_the_latest_crashes",
    "Entries in `FN_RUNNER_ADDRESSES`": "multinode/test_options.py::test_refusals",
    "The file of the nodes' secret": "multinode/test_options.py::test_a_secret_in_a_file",
    "Files in a backup": "multinode/test_backup.py::test_no_backup_is_written_that_has_too_many_files",
    "Background work of a worker that is idle or replaced": "agent/test_background.py::test_work_has_the_functions",
    "An ASGI lifespan's part of that": "environments/test_python_apps.py::test_exit_hooks_run_after_a_lifespan",
    "A worker's shutdown, from SIGTERM": "serving/test_commands.py::test_a_server_that_ignores_sigterm",
    "A command that listens only on a web framework's default port": "serving/test_commands.py::test_another_port",
    "A failed command's output in its error": "agent/test_commands.py::test_a_command_that_exits",
    "Workers' memory on a node without Kubernetes": "serving/test_memory_budget.py::test_idle_workers_make_room",
    "Workers on a node without Kubernetes": "workers/test_budget_decisions.py::test_what_a_worker_counts_for",
    "The build cache of a builder's pod, or those of a node": "builder/test_caches.py::test_a_builders_pod_empties",
    "Provisioned workers of a function": "serving/test_provisioned.py::test_the_limits_of_a_function",
    "Provisioned workers in a namespace": "serving/test_provisioned.py::test_the_limits_of_a_function",
    "Statistics by `step`": "state/test_contract.py::test_steps_are_aligned_and_whole_and_too_many_are_refused",
    "A test request": "console/test_access.py::test_requests_and_replies_are_limited",
    "A reply or a result that is shown": "console/test_access.py::test_requests_and_replies_are_limited",
    "Code that is shown": "console/test_decisions.py::test_code_is_shown_up_to_its_limits",
    "Lines of a log that are read at once": "console/test_access.py::test_a_log_gives_its_latest_lines",
}


def test_every_limit_has_a_test():
    assert sorted([*PROBES, *ELSEWHERE]) == sorted(rows())
    for test in ELSEWHERE.values():
        path, name = test.split("::")
        assert f"def {name}" in (ROOT / "tests" / path).read_text(), test


@contextmanager
def memory_capped(pid):
    """The process may take only so much more than it has."""
    has = int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{pid or 'self'}/status").read_text())[1]) * 1024
    before = resource.prlimit(pid, resource.RLIMIT_DATA)
    resource.prlimit(pid, resource.RLIMIT_DATA, (has + MORE_MEMORY, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_DATA, before)


@pytest.fixture(scope="module")
def api(node):
    for name, code in calls.FUNCTIONS.items():
        node.function(name, code)
    url = json.loads(node.home.address.read_text())["api"]
    headers = {"Authorization": f"Bearer {node.home.token.read_text().strip()}"}
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
        yield client


@pytest.mark.full  # the cap needs Linux
@pytest.mark.timeout(300, func_only=True)
@pytest.mark.parametrize("row", long_but(PROBES, *(row for row in PROBES if not row.startswith("Files in"))))
def test_the_limit_passes_and_one_more_is_refused(row, node, api, tmp_path, monkeypatch):
    def attempt(size):
        (folder := tmp_path / str(size)).mkdir()
        rig = SimpleNamespace(node=node, api=api, router=httpx.URL(node.url), folder=folder, patch=monkeypatch)
        with memory_capped(0), memory_capped(node.process.pid):
            return PROBES[row].attempt(rig, size)

    assert attempt(amount(row)) is None
    try:
        refusal = attempt(amount(row) + 1)
    except Exception as error:
        refusal = str(error)
    assert PROBES[row].says in (refusal or "it was taken")
