import httpx
import pytest
import uvloop

from fissile.base.errors import UserError
from fissile.model.kinds import FUNCTION, PACKAGE
from fissile.settings.webhook import OWN_FIELDS_PATH, validate_path
from tests.support.certificates import trusting, write_pair
from tests.support.objects import ADMISSION, build
from tests.support.waiting import eventually
from tests.support.webhooks import webhook

FUNCTIONS = "/validate-fission-io-v1-function"


def client(url, certificate):
    return httpx.AsyncClient(base_url=url, verify=trusting(certificate), trust_env=False, timeout=60)


@pytest.fixture
async def http(tmp_path):
    certificate = write_pair(tmp_path)
    async with webhook(tmp_path) as url, client(url, certificate) as http:
        yield http


async def ask(http, path, new, old=None):
    request = {"uid": "call-1", "name": "subject", "object": new, "oldObject": old}
    review = (await http.post(path, json={"request": request})).json()
    assert (review["apiVersion"], review["response"]["uid"]) == ("admission.k8s.io/v1", "call-1")
    return review["response"]


async def test_it_gives_the_admission_verdicts_and_names_the_field(http):
    for row in ADMISSION:
        response = await ask(http, validate_path(row.kind), row.new("team"))
        assert response["allowed"] == (not row.fault), row
        assert not row.fault or f"{row.fault}: " in response["status"]["message"], row


async def test_a_field_that_is_put_back_is_named(http):
    conditions = {"conditions": [{"type": "Ready"}]}
    old = build(FUNCTION, "team", {"spec.tool": {}}) | {"status": conditions | {"latestRevision": "a-1"}}
    (warning,) = (await ask(http, OWN_FIELDS_PATH, build(FUNCTION, "team") | {"status": conditions}, old))["warnings"]
    assert warning.startswith("kept spec.tool,")


async def test_an_unknown_field_earns_one_warning(http):
    raw = build(FUNCTION, "team", {"spec.Concurrency": 2})
    (warning,) = (await ask(http, FUNCTIONS, raw))["warnings"]
    assert warning.endswith("write it as concurrency")
    assert (await ask(http, FUNCTIONS, raw, raw))["warnings"] == []


async def test_old_unknown_fields_do_not_crowd_out_a_new_one(http):
    earlier = {f"spec.a{number}": 1 for number in range(10)}
    old, new = build(FUNCTION, "team", earlier), build(FUNCTION, "team", earlier | {"spec.zebra": 1})
    (warning,) = (await ask(http, FUNCTIONS, new, old))["warnings"]
    assert "zebra" in warning


async def test_fissions_mutating_path_agrees_and_changes_nothing(http):
    response = await ask(http, "/mutate-fission-io-v1-package", build(PACKAGE, "team"))
    assert response == {"uid": "call-1", "allowed": True}


async def test_what_is_no_review_is_refused(http):
    deep = '{"request": {"uid": "1", "object": ' + '{"a":' * 100_000
    for body, code in (("", 400), ("{}", 400), (b'{"request": {"uid": "\xff"}}', 400), (deep, 400), (" " * 2**23, 413)):
        assert (await http.post(FUNCTIONS, content=body)).status_code == code
    assert not (await ask(http, FUNCTIONS, {"spec": 1}))["allowed"]


def test_a_renewed_certificate_is_served_and_a_broken_one_is_not(tmp_path, caplog):
    uvloop.run(renewal(tmp_path, caplog))  # the loop that pods run, which has a TLS layer of its own


async def renewal(tmp_path, caplog):
    async def responds(certificate):
        try:
            async with client(url, certificate) as http:
                return (await ask(http, FUNCTIONS, build(FUNCTION, "team")))["allowed"]
        except httpx.ConnectError:
            return False

    first = write_pair(tmp_path)
    async with webhook(tmp_path) as url:
        (tmp_path / "tls.key").write_text("half written")
        await eventually(lambda: "certificate not reloaded" in caplog.messages)
        assert await responds(first)
        second = write_pair(tmp_path)
        await eventually(lambda: responds(second))
        assert not await responds(first)


async def test_without_a_certificate_it_says_what_to_mount(tmp_path):
    with pytest.raises(UserError, match=r"tls\.crt and tls\.key"):
        async with webhook(tmp_path):
            pass
