"""The Ingress that a trigger amounts to. tests/cluster/test_ingress.py puts it to a real API server."""

import pytest

from fissile.model.kinds import HTTP_TRIGGER
from fissile.router.ingress import build_ingress, ingress_name
from tests.support.routing import trigger_spec


def test_no_two_triggers_share_a_name():
    long = "x" * 252
    triggers = [("default", "a"), ("b", "a"), ("default", "a.b"), ("c", "a.b"), ("b", long + "1"), ("b", long + "2")]
    names = [ingress_name(*trigger) for trigger in triggers]
    assert len(set(names)) == len(triggers)
    assert names[:2] == ["a", "a.b"]
    assert max(map(len, names)) <= 253


@pytest.mark.parametrize(
    ("config", "host", "path", "tls"),
    [
        ({}, "own.example", "/own", None),
        ({"host": "other.example"}, "own.example", "/own", None),
        ({"host": "other.example", "path": "/other"}, "other.example", "/other", None),
        ({"host": "*", "path": "/other", "tls": "cert"}, None, "/other", [{"secretName": "cert"}]),
        ({"tls": "cert"}, "own.example", "/own", [{"secretName": "cert", "hosts": ["own.example"]}]),
    ],
)
def test_host_path_and_tls(config, host, path, tls):
    spec = trigger_spec("/own", host="own.example", createingress=True, ingressconfig=config)
    built = build_ingress(HTTP_TRIGGER.parse(HTTP_TRIGGER.manifest("team", "web", spec=spec)), "fission")["spec"]
    [rule] = built["rules"]
    assert (rule.get("host"), rule["http"]["paths"][0]["path"], built.get("tls")) == (host, path, tls)
