"""The Ingress that a trigger amounts to. tests/cluster/test_ingress.py puts it to a real API server."""

import pytest

from fissile.model.kinds import HTTP_TRIGGER
from fissile.model.routes.ingress import Grants, how_to_grant, needs_of, rule_of
from fissile.services.router.controller.exposure import object_name
from fissile.services.router.controller.ingress import build_ingress
from tests.support.routing import trigger_spec


def trigger(path, **more):
    spec = trigger_spec(path, createingress=True, **more)
    return HTTP_TRIGGER.parse(HTTP_TRIGGER.manifest("team", "web", spec=spec))


def test_no_two_triggers_share_a_name():
    long = "x" * 252
    triggers = [("default", "a"), ("b", "a"), ("default", "a.b"), ("c", "a.b"), ("b", long + "1"), ("b", long + "2")]
    names = [object_name(*trigger) for trigger in triggers]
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
    built = build_ingress(trigger("/own", host="own.example", ingressconfig=config), "fission", Grants())["spec"]
    [rule] = built["rules"]
    assert (rule.get("host"), rule["http"]["paths"][0]["path"], built.get("tls")) == (host, path, tls)


@pytest.mark.parametrize("as_clients_write_it", [False, True])
@pytest.mark.parametrize(
    ("route", "prefix", "path", "path_type"),
    [
        ("/a", False, "/a", "Exact"),
        ("/v1.0/a.json", False, "/v1.0/a.json", "Exact"),
        ("/a", True, "/a", "Prefix"),
        ("/a/", True, "/a/", "Prefix"),
        ("/items/{id}", False, "/items/", "Prefix"),
        ("/a/b/{id}/c", True, "/a/b/", "Prefix"),
        ("/files/{path:[a/]{2}.+}", False, "/files/", "Prefix"),
        ("/a/v{version}/b", False, "/a/", "Prefix"),
        ("/a/{1}", False, "/a/", "Prefix"),
        ("/", True, "/", "Prefix"),
        ("/{name}.json", False, "/", "Prefix"),
        ("/jobs/all:stop", False, "/jobs/all:stop", "ImplementationSpecific"),
        ("/jobs/a*/b", True, "/jobs/", "Prefix"),
        ("/a/b c", False, "/a/", "Prefix"),
    ],
)
def test_a_routes_own_path(route, prefix, path, path_type, as_clients_write_it):
    config = {"host": "*", "path": route} if as_clients_write_it else {}
    assert rule_of(trigger(route, prefix=prefix, ingressconfig=config).spec)[1:3] == (path, path_type)


@pytest.mark.parametrize(
    ("given", "path", "path_type"),
    [
        ("/", "/", "Prefix"),
        ("/items", "/items", "Prefix"),
        ("/items/*", "/items/*", "ImplementationSpecific"),
        (r"/items(/|$)([0-9]{1,3}\.x)", r"/items(/|$)([0-9]{1,3}\.x)", "ImplementationSpecific"),
        ("/items/{other}", "/items/", "Prefix"),
        ("/items/a`b", "/items/", "Prefix"),
        ('/items/a"b', "/items/", "Prefix"),
        ("/items/a\nb", "/items/", "Prefix"),
        ("/items/a\\", "/items/", "Prefix"),
    ],
)
def test_a_path_for_the_controller(given, path, path_type):
    assert rule_of(trigger("/items/{id}", ingressconfig={"host": "a.test", "path": given}).spec)[1:3] == (
        path,
        path_type,
    )


def test_the_class_yields_to_an_annotation_that_names_one():
    def class_of(class_name, **annotations):
        one = trigger("/a", ingressconfig={"annotations": annotations})
        return build_ingress(one, "fission", Grants(), class_name)["spec"].get("ingressClassName")

    assert [class_of(None), class_of("a"), class_of("a", **{"kubernetes.io/ingress.class": "b"})] == [None, "a", None]


GRANTED = Grants.decode('{"hosts": ["*.team.test", "shop.test"], "annotations": ["a/*", "b"], "tlsSecrets": ["ours"]}')


@pytest.mark.parametrize(
    ("host", "config", "lacking"),
    [
        ("a.team.test", {"tls": "ours", "annotations": {"a/x": "", "b": ""}}, ""),
        ("a.b.team.test", {}, ""),
        ("", {"host": "*.team.test", "path": "/a"}, ""),
        ("team.test", {}, '{"hosts":["team.test"]}'),
        ("other-team.test", {}, '{"hosts":["other-team.test"]}'),
        ("", {"host": "*.shop.test", "path": "/a"}, '{"hosts":["*.shop.test"]}'),
        ("", {}, '{"hosts":["*"]}'),
        ("shop.test", {"host": "*", "path": "/a"}, '{"hosts":["*"]}'),
        ("", {"host": "shop.test", "tls": "ours"}, '{"hosts":["*"]}'),
        ("shop.test", {"host": "other.test", "tls": "ours"}, '{"hosts":["other.test"]}'),
        ("shop.test", {"tls": "theirs", "annotations": {"bb": ""}}, '{"annotations":["bb"],"tlsSecrets":["theirs"]}'),
    ],
)
def test_what_a_route_lacks(host, config, lacking):
    assert needs_of(trigger("/a", host=host, ingressconfig=config).spec).beyond(GRANTED).encode() == lacking


@pytest.mark.parametrize("text", ["", "*", "[]", '{"hosts": "*"}'])
def test_grants_that_cannot_be_read_grant_nothing(text):
    assert not Grants.decode(text)


def test_the_advice_is_short_however_much_is_lacking():
    advice = how_to_grant(Grants(hosts=frozenset("*"), annotations=frozenset(map(str, range(5000)))), "ingress")
    assert advice.startswith("add '*' to ingress.hosts, and '0', '1', ")
    assert "and more to ingress.annotations. An Ingress with no host" in advice
    assert len(advice) < 300
