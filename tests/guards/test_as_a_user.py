"""Guards on a real node, set and used through the CLI."""

import json
from pathlib import Path

import pytest

from fissile.model.kinds import API_KEY, HTTP_TRIGGER
from tests.support.issuer import AUDIENCE, issuer  # noqa: F401
from tests.support.waiting import wait_for

WHO = """
from flask import request

def main():
    return {name.lower(): value for name, value in request.headers}
"""


@pytest.fixture
def fissile(fissile, node, monkeypatch):
    monkeypatch.setenv("FISSILE_HOME", str(node.home.root))
    Path("who.py").write_text(WHO)
    return fissile


def project(name, settings):
    Path(name).mkdir(exist_ok=True)
    Path(name, "main.py").write_text(WHO)
    Path(name, "fissile.toml").write_text(settings)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_a_key_is_shown_once_limits_its_holder_and_ends_with_its_deletion(fissile, node):
    said = fissile("deploy who.py --name keyed --auth apikey --rate-limit 3/h").err
    assert "fissile apikey create --name keyed-key --route keyed" in said
    first, second = (fissile(f"apikey create --name {name} --route keyed").out.strip() for name in ("ci", "cron"))
    assert node.call("/keyed").status == 401

    seen = node.call("/keyed", headers={"X-API-Key": first, "X-Fissile-Caller": "apikey:root"}).json()
    assert seen["x-fissile-caller"] == "apikey:ci"
    assert first not in json.dumps(seen)
    assert [node.call("/keyed/a", headers=bearer(first)).status for _ in range(3)] == [200, 200, 429]
    assert 1100 < int(node.call("/keyed", headers=bearer(first)).headers["Retry-After"]) <= 1200
    assert node.call("/keyed", headers=bearer(second)).status == 200

    assert [line.split()[:2] for line in fissile("apikey list --route keyed").out.splitlines()[1:]] == [
        ["ci", "keyed"],
        ["cron", "keyed"],
    ]
    fissile("apikey delete --name cron")
    wait_for(lambda: node.call("/keyed", headers=bearer(second)).status == 401, "the revocation", timeout=5)
    stored = b"".join(file.read_bytes() for file in node.home.root.iterdir() if file.is_file())
    assert node.read(API_KEY, "ci").spec.hash.encode() in stored
    assert first.encode() not in stored


def test_an_async_call_keeps_its_caller_and_only_that_caller_gets_the_result(fissile, node):
    fissile("deploy who.py --name later --auth apikey")
    own, other = (fissile(f"apikey create --name {name} --route later").out.strip() for name in ("own", "other"))
    asks = {"Prefer": "respond-async", "X-Fission-Dedup-Key": "same", "X-Fissile-Delay": "0.3"}
    assert node.call("/later", "POST", headers=asks).status == 401
    location, others = (
        node.call("/later", "POST", headers=asks | bearer(key)).headers["Location"] for key in (own, other)
    )

    assert node.call(f"{location}/result?wait=30", headers=bearer(own)).json()["x-fissile-caller"] == "apikey:own"
    assert node.call(f"{others}/result?wait=30", headers=bearer(other)).json()["x-fissile-caller"] == "apikey:other"
    for method, path in (("GET", location), ("GET", f"{location}/result"), ("DELETE", location)):
        assert [node.call(path, method, headers=one).status for one in ({}, bearer(other))] == [401, 404]
    fissile("route update --name later --host later.test")  # so that no guard stands before the old Location
    assert node.call(location).status == 404


def test_only_none_takes_a_guard_away(fissile, node):
    project("kept", 'auth = "apikey"\nrate_limit = "100 / Minute"\n')
    fissile("deploy kept")
    fissile("route update --name kept --method GET")
    fissile("deploy kept --prefix /moved")
    project("kept", "")
    assert 'To remove it, set auth = "none"' in fissile("deploy kept").err
    assert (node.call("/moved").status, node.read(HTTP_TRIGGER, "kept").spec.rate_limit) == (401, "100/m")
    assert "apikey, jwt or none" in fissile.run("deploy kept --auth ''").err

    # As Fission's CLI writes it back.
    with pytest.raises(Exception, match="this update leaves out auth"):
        node.api.update(HTTP_TRIGGER, "default", "kept", lambda raw: raw["spec"].pop("auth"))
    project("kept", 'auth = "none"\nrate_limit = "none"\n')
    fissile("deploy kept")
    assert node.call("/moved").status == 200
    assert node.read(HTTP_TRIGGER, "kept").status.condition("Guarded") is None


def test_a_new_guard_comes_before_the_new_code_and_other_ways_in_are_named(fissile, node):
    fissile("deploy who.py --name early")
    fissile("route create --name side --function early --url /side")
    Path("who.py").write_text("raise ValueError('no')")
    assert "The route has its new auth already." in fissile.run("deploy who.py --name early --auth apikey").err
    assert node.call("/early").status == 401
    assert "through its open routes: side." in fissile("route update --name early --auth apikey").err


def test_cors_flags_let_a_page_send_its_key_and_read_a_refusal(fissile, node):
    fissile(
        "deploy who.py --name paged --auth apikey --cors-origin https://App.example.com/ --cors-header Content-Type"
    )
    fissile("route update --name paged --cors-max-age 600 --cors-method get,post --cors-credentials")
    page = {"Origin": "https://app.example.com"}
    asked = node.call("/paged", "OPTIONS", headers=page | {"Access-Control-Request-Method": "POST"})
    allowed = [asked.headers[f"Access-Control-{name}"] for name in ("Allow-Headers", "Allow-Methods", "Max-Age")]
    assert (asked.status, allowed) == (204, ["Content-Type, Authorization, X-API-Key", "GET, POST", "600"])
    refused = node.call("/paged", headers=page)
    assert (refused.status, refused.headers["Access-Control-Allow-Origin"]) == (401, page["Origin"])
    fissile("route update --name paged --cors-origin ''")
    assert node.read(HTTP_TRIGGER, "paged").spec.cors_config is None


def test_a_spec_folder_holds_a_guard_and_the_hash_of_a_key(fissile, node):
    fissile("spec init")
    fissile("env create --name specced --image ghcr.io/fission/python-env --spec")
    fissile("fn create --name specced --env specced --code who.py --spec")
    fissile("route create --name specced --function specced --url /specced --auth apikey --spec")
    key = fissile("apikey create --name specced --route specced --spec").out.strip()
    assert not any(key in file.read_text() for file in Path("specs").iterdir())
    fissile("spec apply --wait")
    wait_for(lambda: node.call("/specced", headers=bearer(key)).status == 200, "the key")
    assert node.call("/specced").status == 401


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--auth basic", "apikey, jwt or none"),
        ("--rate-limit 10/d", "such as 5/s, 10/m or 1000/h"),
        ("--rate-limit 0/s", "such as 5/s, 10/m or 1000/h"),
        ("--auth jwt", "needs an issuer"),
        ("--jwt-issuer https://a.example", "needs an audience"),
        ("--jwt-issuer a.example --jwt-audience a", "is not a URL"),
        ("--jwt-issuer https://me:pw@a.example --jwt-audience a", "cannot hold a user"),
        ("--auth apikey --jwt-audience a", "jwt"),
        ("--cors-header X-A", "needs origins"),
        ("--cors-origin a.example", "scheme://host"),
        ("--cors-origin * --cors-credentials", "with the origin *"),
    ],
)
@pytest.mark.parametrize("command", ["deploy who.py --name bad", "route create --name bad --function bad --url /bad"])
def test_a_setting_that_cannot_work_is_refused_before_anything_is_written(fissile, node, command, flags, cause):
    assert cause in fissile.refuses(f"{command} {flags}")
    assert node.read(HTTP_TRIGGER, "bad") is None


@pytest.mark.full
def test_tokens_of_a_real_issuer_through_its_rotation_and_its_outage(fissile, node, issuer):  # noqa: F811
    fissile(f"deploy who.py --name oidc --auth jwt --jwt-issuer {issuer.url} --jwt-audience {AUDIENCE}")
    first = issuer.token()
    seen = node.call("/oidc", headers=bearer(first)).json()
    assert (seen["x-fissile-caller"], json.loads(seen["x-fissile-claims"])["scope"]) == ("jwt:alice", "read")
    assert "authorization" not in seen
    assert node.call("/oidc").status == 401
    assert "another audience" in node.call("/oidc", headers=bearer(issuer.token(audience="https://other.test"))).text

    issuer.rotate()
    second = issuer.token("bob")
    assert [node.call("/oidc", headers=bearer(one)).status for one in (second, first)] == [200, 200]
    issuer.rotate(keeps_old=False)
    third = issuer.token()
    assert [node.call("/oidc", headers=bearer(one)).status for one in (third, first)] == [200, 401]

    issuer.stop()
    assert [node.call("/oidc", headers=bearer(one)).status for one in (third, second)] == [200, 503]
    said = fissile.run(f"route update --name oidc --jwt-issuer {issuer.url}/typo --wait-timeout 1s").err
    assert "cannot be reached" in said
    assert node.call("/oidc", headers=bearer(third)).status == 503
