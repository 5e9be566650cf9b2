"""What a node makes of its variables, and what it refuses at start."""

import pytest

from fissile.base.errors import UserError
from fissile.cli.main import main
from fissile.node import options, standalone, trust
from fissile.settings.router import RouterSettings
from tests.support.certificates import write_pair

API = {"FN_NODE_TYPE": "api", "FN_PUBLIC_LB_URL": "https://fn.example/base/"}
LB = {"FN_NODE_TYPE": "lb", "FN_RUNNER_API_URL": "http://localhost:8080/v2", "FN_RUNNER_ADDRESSES": "127.0.0.1:9190"}
RUNNER = {"FN_NODE_TYPE": "pure-runner"}
SECRET = {"FISSILE_NODE_SECRET": "sixteen letters!"}


def read(variables, port=None, api_port=None, host=None):
    return options.read(variables, port, api_port, host)


@pytest.mark.parametrize(
    ("variables", "flags", "calls", "management"),
    [
        ({}, {}, 8888, 8080),
        ({"FN_NODE_TYPE": "", "FN_PORT": "81"}, {}, 8888, 81),
        (API, {}, None, 8080),
        (LB, {}, 8080, None),
        (LB | {"FN_PORT": "81", "FISSILE_METRICS_PORT": "82"}, {}, 81, 82),
        (LB | {"FN_PORT": "81"}, {"port": 0}, 0, None),
        (RUNNER, {}, 9190, 8080),
        ({"FN_NODE_TYPE": ' "Pure-Runner"\r', "FN_GRPC_PORT": "1\r", "FN_PORT": "'2'"}, {}, 1, 2),
    ],
)
def test_ports(variables, flags, calls, management):
    found = read(variables, **flags)
    assert [port and port.number for port in (found.calls, found.management)] == [calls, management]


def test_addresses():
    found = read(LB | SECRET | {"FN_RUNNER_ADDRESSES": "Runners.local, 10.0.0.1:1,[::1]:2,,10.0.0.1:1,"})
    assert found.runners == (("runners.local", 9190), ("10.0.0.1", 1), ("::1", 2))
    assert found.api_url == "http://localhost:8080"
    assert read(API).public_url == "https://fn.example/base"


def test_the_memory_budget():
    given = {"FISSILE_MEMORY_BUDGET": "1Gi\r", "FN_MAX_TOTAL_MEMORY_BYTES": str(2**31)}
    assert [read(each).memory_cap for each in ({}, given, RUNNER | given)] == [None, 2**30, 2**30]
    assert options.read(given, None, None, None, memory="512Mi").memory_cap == 2**29


def test_variables_that_do_nothing_here_are_named():
    variables = {"FN_PLACER": "ch", "FN_REGISTRY": "of the CLI", "FN_MAX_TOTAL_MEMORY_BYTES": "1"}
    assert read(variables).without_effect == ("FN_MAX_TOTAL_MEMORY_BYTES", "FN_PLACER")


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"FN_NODE_TYPE": "runner"}, "FN_NODE_TYPE is .runner.. Choose from: all, api, lb, pure-runner"),
        ({"FN_NODE_TYPE": "api"}, "needs FN_PUBLIC_LB_URL"),
        ({"FN_NODE_TYPE": "lb"}, "needs FN_RUNNER_API_URL and FN_RUNNER_ADDRESSES"),
        (LB | {"FN_RUNNER_ADDRESSES": " "}, "needs FN_RUNNER_ADDRESSES"),
        *[
            (LB | {"FN_RUNNER_ADDRESSES": bad}, "not HOST:PORT")
            for bad in (",", "http://a:1", "a:0", "a:99999", "a..b")
        ],
        (LB | {"FN_RUNNER_ADDRESSES": ",".join(f"r{n}" for n in range(257))}, "over 256 entries"),
        *[
            (LB | {"FN_RUNNER_API_URL": bad}, "FN_RUNNER_API_URL is not a plain")
            for bad in ("api:8080", "http://", "http://a:b", "http://[", "http://u:p@a", "http://a b")
        ],
        (RUNNER | {"FN_PORT": "http"}, "FN_PORT is .http."),
        (RUNNER | {"FN_PORT": "9190"}, "FN_GRPC_PORT and FN_PORT are both 9190"),
        (RUNNER | {"FN_MAX_TOTAL_MEMORY_BYTES": "4G"}, "whole number of bytes"),
        (RUNNER | {"FN_MAX_TOTAL_MEMORY_BYTES": "4096"}, "16777216 or more"),
        *[({"FISSILE_MEMORY_BUDGET": bad}, "BUDGET is .*such as 512Mi") for bad in ("lots", "4096", "-1Gi", "1e99")],
        (API | {"FN_DB_URL": "postgres://db/fn"}, "FN_DB_URL is not supported"),
        ({"FN_LOG_LEVEL": "loud"}, "FN_LOG_LEVEL"),
        (RUNNER | {"FN_NODE_CERT": "cert.pem"}, "FN_NODE_CERT_KEY is not set"),
        (RUNNER | SECRET | {"FISSILE_NODE_SECRET_FILE": "secret"}, "Keep one"),
        *[(kind | {"FISSILE_HOST": "0.0.0.0"}, "needs FISSILE_NODE_SECRET") for kind in (API, LB, RUNNER)],
        (LB | {"FN_RUNNER_ADDRESSES": "127.0.0.1,runner"}, "runner is not a loopback address"),
        (LB | {"FN_RUNNER_API_URL": "http://api"}, "api is not a loopback address"),
    ],
)
def test_refusals(variables, words):
    with pytest.raises(UserError, match=words):
        read(variables)


def test_fns_limits_reach_the_router_beside_its_own(monkeypatch):
    monkeypatch.setenv(RouterSettings.variable, '{"limits": {"bodyBytes": 7}}')
    settings = standalone.role_settings(read({"FN_MAX_REQUEST_SIZE": "8", "FN_MAX_RESPONSE_SIZE": "9"}))
    limits = settings[RouterSettings].limits
    assert (limits.body_bytes, limits.fdk_request_bytes, limits.fdk_response_bytes) == (7, 8, 9)


def test_an_empty_host_is_every_address():
    with pytest.raises(UserError, match="needs FISSILE_NODE_SECRET"):
        read(RUNNER, host="")


def test_the_command_stops_with_the_message(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("FISSILE_HOME", str(tmp_path))
    monkeypatch.setenv("FN_NODE_TYPE", "gateway")
    assert main(["start"]) == 1
    assert "FN_NODE_TYPE" in capsys.readouterr().err


def test_a_secret_in_a_file_as_people_save_it_is_the_same_secret(tmp_path):
    (file := tmp_path / "secret").write_bytes(b"\xef\xbb\xbfsixteen letters!\r\n")
    from_file = RUNNER | {"FISSILE_NODE_SECRET_FILE": str(file)}
    assert trust.shared_keys(read(from_file)) == trust.shared_keys(read(RUNNER | SECRET))
    for content, words in ((b"short", "fewer than 16"), (bytes(4097), "over 4096 bytes")):
        file.write_bytes(content)
        with pytest.raises(UserError, match=words):
            trust.shared_keys(read(from_file))


def test_on_loopback_one_users_nodes_share_a_secret_that_others_cannot_read(tmp_path):
    assert trust.secret_of_this_user(tmp_path) == trust.secret_of_this_user(tmp_path)
    (folder,) = tmp_path.iterdir()
    folder.chmod(0o755)
    with pytest.raises(UserError, match="not yours alone"):
        trust.secret_of_this_user(tmp_path)


def test_certificates_that_cannot_be_used_are_named(tmp_path):
    write_pair(tmp_path)
    certificate, key = str(tmp_path / "tls.crt"), str(tmp_path / "tls.key")
    with pytest.raises(UserError, match="FN_NODE_CERT_KEY names: No such file"):
        trust.server_tls(read(RUNNER | {"FN_NODE_CERT": certificate, "FN_NODE_CERT_KEY": f"{key}.lost"}))
    with pytest.raises(UserError, match="a certificate and its key"):
        trust.server_tls(read(RUNNER | {"FN_NODE_CERT": key, "FN_NODE_CERT_KEY": certificate}))
    with pytest.raises(UserError, match="FN_NODE_CERT_AUTHORITY must name"):
        trust.client_tls(read(LB | {"FN_NODE_CERT_AUTHORITY": key}))
