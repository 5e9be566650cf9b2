import msgspec
import pytest

from fissile.base.errors import UserError
from fissile.base.units import parse_duration
from fissile.model.resources.httptrigger import HTTPTriggerSpec, route_error


def error_of(**changes):
    spec = {"functionref": {"type": "name", "name": "f"}, "relativeurl": "/a", "methods": ["GET"]}
    return route_error(msgspec.convert(spec | changes, HTTPTriggerSpec))


def weights(**weights):
    return {"functionref": {"type": "function-weights", "name": "", "functionweights": weights}}


def cors(**config):
    return {"corsConfig": config}


def ingress(**config):
    return {"createingress": True, "ingressconfig": config}


@pytest.mark.parametrize(
    "changes",
    [
        {"relativeurl": "/a/{id:[0-9]{1,8}}/{rest:(x|y).*}"},
        {"methods": [], "method": "GET"},
        weights(a=0, b=7),
        cors(allowOrigins=["*"], maxAge="1h30m"),
        cors(allowOrigins=["https://a.example:8443", "http://[::1]"], allowCredentials=True, allowHeaders=["A, B"]),
        ingress(host="*.example.com", path="/a(/|$)(.*)", tls="cert", annotations={"example.com/My_key": "x"}),
        {"relativeurl": r"/{n:\d+}"} | ingress(host="*", path=r"/{n:\d+}"),
        {"ingressconfig": {"path": "/("}},
    ],
)
def test_good_routes(changes):
    assert error_of(**changes) is None


@pytest.mark.parametrize(
    ("changes", "reason", "words"),
    [
        ({"relativeurl": "/{a"}, "MuxBuildFailed", "braces"),
        ({"relativeurl": "/a}{"}, "MuxBuildFailed", "braces"),
        ({"relativeurl": "/{}"}, "MuxBuildFailed", "needs a name"),
        ({"relativeurl": "/{a b}"}, "MuxBuildFailed", "needs a name"),
        ({"relativeurl": "/{a:}"}, "MuxBuildFailed", "no regex"),
        ({"relativeurl": "/{id}/{ID}"}, "MuxBuildFailed", "one header"),
        ({"relativeurl": "/{a:(?=x)}"}, "MuxBuildFailed", "RE2"),
        ({"relativeurl": "/{a:x)|(y}"}, "MuxBuildFailed", "RE2"),
        ({"relativeurl": r"/{a:\Qx}/{b:\Qy\E}"}, "MuxBuildFailed", "beyond its braces"),
        ({"relativeurl": "/{a:.{900}}"}, "MuxBuildFailed", "instructions"),
        ({"relativeurl": "/{a}" + "\U0001f600" * 1500}, "MuxBuildFailed", "instructions"),
        ({"relativeurl": "/{a:(?P<fissile1>x)}/{b}"}, "MuxBuildFailed", "names a group"),
        ({"relativeurl": "/a//b"}, "MuxBuildFailed", "cleaned"),
        ({"methods": []}, "NoMethods", "GET"),
        (weights(a=0), "InvalidWeights", "above 0"),
        (weights(a=-1, b=5), "InvalidWeights", "negative"),
        (weights(), "InvalidWeights", "above 0"),
        (cors(allowOrigins=["https://a.example/"]), "InvalidCorsConfig", "no path"),
        (cors(allowOrigins=["a.example"]), "InvalidCorsConfig", "scheme"),
        (cors(allowOrigins=["https://me@a.example"]), "InvalidCorsConfig", "scheme"),
        (cors(allowOrigins=["*"], allowCredentials=True), "InvalidCorsConfig", "credentials"),
        (cors(allowHeaders=["A\r\nB: c"]), "InvalidCorsConfig", "header"),
        (cors(maxAge="600"), "InvalidCorsConfig", "unit"),
        (cors(maxAge="-1s"), "InvalidCorsConfig", "negative"),
        (ingress(path="/("), "InvalidIngressConfig", "POSIX"),
        (ingress(tls="fission-internal-auth"), "InvalidIngressConfig", "TLS Secret"),
        (ingress(annotations={"a b": ""}), "InvalidIngressConfig", "annotation key"),
        (ingress(annotations={"a": "x" * 256 * 1024}), "InvalidIngressConfig", "exceed"),
    ],
)
def test_bad_routes(changes, reason, words):
    found = error_of(**changes)
    assert found.reason == reason
    assert words in found.message


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("10m", 600), ("1h30m", 5400), ("-1.5s", -1.5), ("+.5h", 1800), ("1m5ms", 60.005), ("2\u00b5s", 2e-6)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["", "-", "5", "s", "1d", "1 s", "1s ", "1.2.3s", "--1s", "9" * 400 + "h"])
def test_bad_durations(text):
    with pytest.raises(UserError, match="duration"):
        parse_duration(text)
