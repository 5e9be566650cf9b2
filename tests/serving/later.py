"""envFrom, mountPath and streaming, on every target. A subclass supplies the fixtures `site` and `env`."""

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from fissile.client.invocations import RouterApi
from fissile.model.kinds import CONFIG_MAP, SECRET
from tests.support.site import encoded

SLOW = """
import time
from flask import Response, request

time.sleep({load})

def main():
    time.sleep(float(request.args.get("before", 0)))
    pauses = [float(pause) for pause in request.args.get("pauses", "0").split()]
    return Response(f"data: {{time.sleep(pause) or pause}}\\n\\n" for pause in pauses)
"""
SHOUT = "def main(ws, clients):\n    while (message := ws.receive()) is not None:\n        ws.send(message.upper())\n"


class WholeSources:
    @pytest.mark.parametrize("executor", ["poolmgr", pytest.param("newdeploy", marks=pytest.mark.long)])
    def test_whole_sources_and_moved_files_arrive_and_follow_their_changes(self, site, executor):
        own = [{"name": "OF_RUNTIME", "value": "runtime"}, {"name": "OF_ENV", "value": "runtime"}]
        env = site.environment(runtime={"image": "builtin:python", "container": {"name": "main", "env": own}})
        keys = "OF_ENV", "OF_RUNTIME", "OF_LATER", "OF_FIRST", "PYTHONPATH", "FISSILE_SECRETS_DIR"
        secret, config = site.secret(f"whole-{executor}", **dict.fromkeys(keys, "$(first)")), f"whole-{executor}"
        site.create(CONFIG_MAP, config, data={"LATER": "later"})
        name = site.deploy(
            env,
            strategy={"ExecutorType": executor, "MinScale": 1, "MaxScale": 1},
            env=[{"name": "OF_ENV", "value": "env"}],
            envFrom=[
                {"secretRef": {"name": secret["name"]}},
                {"configMapRef": {"name": config}, "prefix": "OF_"},
                {"secretRef": {"name": "absent", "optional": True}},
            ],
            configmaps=[secret | {"name": config, "mountPath": "app/./settings/"}],
        )
        seen = site.call(name)
        assert {key: value for key, value in seen["variables"].items() if key.startswith("OF_")} == {
            "OF_ENV": "env",
            "OF_RUNTIME": "runtime",
            "OF_LATER": "later",
            "OF_FIRST": "$(first)",
        }
        assert "$(first)" not in (seen["variables"].get("PYTHONPATH"), seen["variables"]["FISSILE_SECRETS_DIR"])
        assert seen["files"] == {"app/settings/LATER": "later"}
        told = site.reports(name, "SettingsHonoured", "False").message
        assert "have reserved names: FISSILE_SECRETS_DIR, PYTHONPATH." in told

        with site.steady_calls(name) as answers:
            site.patch(SECRET, secret["name"], data={"OF_FIRST": None, "OF_NEW": encoded("new"), "LD_PRELOAD": "eA=="})
            site.until(lambda: all(each["variables"].get("OF_NEW") == "new" for each in answers[-4:]), "the new key")
        assert not {"OF_FIRST", "LD_PRELOAD"} & answers[-1]["variables"].keys()


class Streams:
    def test_a_stream_has_its_own_limits_and_a_cold_start_is_not_idle_time(self, site, env):
        streaming = {"protocol": "sse", "idleTimeoutSeconds": 1}
        name = site.deploy(
            env, SLOW.format(load=1.5), streaming=streaming, functionTimeout=1, onceOnly=True, wait=False
        )
        url, pauses = f"{site.routers[0]}/{name}", "0 0.3 0.3 0.3 0.3 0.3"
        reply = site.http.get(url, params={"pauses": pauses}, headers={"Accept": "text/event-stream"})
        assert (reply.status_code, reply.text.count("data: ")) == (200, 6)
        assert [reply.headers[name] for name in ("Content-Type", "Cache-Control", "X-Accel-Buffering")] == [
            "text/event-stream",
            "no-cache",
            "no",
        ]
        with pytest.raises(InvalidStatus, match="400"):
            connect(url.replace("http", "ws", 1), proxy=None)

    @pytest.mark.parametrize(
        ("limits", "reason"),
        [
            ({"idleTimeoutSeconds": 1}, "stream_idle"),
            pytest.param({"maxDurationSeconds": 1}, "stream_max_duration", marks=pytest.mark.long),
        ],
    )
    def test_a_limit_is_a_504_before_the_headers_and_a_cut_after_them(self, site, env, limits, reason):
        name = site.deploy(env, SLOW.format(load=0), streaming=limits)
        assert all(site.get(name).is_success for _ in range(6)), "a remote link is multiplexed from here on"
        with pytest.raises(httpx.RemoteProtocolError, match="incomplete chunked read"):
            site.get(name, pauses="0 60")
        late = site.get(name, before=60)
        assert (late.status_code, late.headers["X-Fission-Component"], late.json()["reason"]) == (
            504,
            "timeout",
            reason,
        )

        def recorded():
            errors = [one.error for one in RouterApi(site.api, site.namespace).invocations(10, function=name)]
            assert errors == [late.json()["error"]] * 2
            return errors

        site.until(recorded, "both in the history")

    def test_a_silent_websocket_is_closed_and_nothing_else_is_let_in(self, site, env):
        name = site.deploy(env, SHOUT, streaming={"protocol": "websocket", "idleTimeoutSeconds": 1}, concurrency=1)
        refused = site.get(name)
        assert (refused.status_code, refused.json()["reason"]) == (426, "protocol_mismatch")
        url = f"{site.routers[0]}/{name}".replace("http", "ws", 1)
        with connect(url, proxy=None, ping_interval=None) as silent:
            with pytest.raises(ConnectionClosed):
                silent.recv(60)
            with connect(url, proxy=None) as next_:  # which needs the only slot
                next_.send("hello")
                assert next_.recv(60) == "HELLO"
