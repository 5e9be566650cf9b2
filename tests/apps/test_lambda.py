"""Lambda handlers on a real node. Python's and Node's adapters give the same events, and take the same results."""

import json
import re

import httpx
import pytest
import redis

from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.inspect import waiter
from fissile.client.router import call_function
from fissile.model.kinds import HTTP_TRIGGER, QUEUE_TRIGGER
from tests.support.brokers import Redis
from tests.support.issuer import AUDIENCE, issuer  # noqa: F401
from tests.support.waiting import wait_for

# Each returns what `X-Result` holds, and otherwise what it saw. A message's body may ask for failures.
CODE = {
    "python": """
        import json, os
        AT_IMPORT = os.environ["AWS_LAMBDA_FUNCTION_NAME"]

        def lambda_handler(event, context):
            asked = {name.lower(): value for name, value in event.get("headers", {}).items()}.get("x-result")
            record = event.get("Records", [{}])[0]
            if asked == "raise" or record.get("body") == "raise":
                raise ValueError("a private detail")
            if record.get("body") == "twice" and record["attributes"]["ApproximateReceiveCount"] == "1":
                print("failing", record["messageId"])
                return {"batchItemFailures": [{"itemIdentifier": record["messageId"]}]}
            about = [AT_IMPORT, context.invoked_function_arn, context.log_group_name, context.aws_request_id]
            about += [context.memory_limit_in_mb, context.get_remaining_time_in_millis()]
            return json.loads(asked) if asked else {"statusCode": 200, "body": json.dumps([event, about])}
    """,
    "node": """
        const atImport = process.env.AWS_LAMBDA_FUNCTION_NAME;

        exports.handler = async (event, context) => {
          const asked = event.headers?.["x-result"] ?? event.headers?.["X-Result"];
          const record = event.Records?.[0];
          if (asked === "raise" || record?.body === "raise") throw new Error("a private detail");
          if (record?.body === "twice" && record.attributes.ApproximateReceiveCount === "1") {
            console.log("failing", record.messageId);
            return { batchItemFailures: [{ itemIdentifier: record.messageId }] };
          }
          const about = [atImport, context.invokedFunctionArn, context.logGroupName, context.awsRequestId];
          about.push(context.memoryLimitInMB, context.getRemainingTimeInMillis());
          return asked ? JSON.parse(asked) : { statusCode: 200, body: JSON.stringify([event, about]) };
        };
    """,
}
SENT = [("Host", "a.test:81"), ("X-Tag", "a"), ("x-tag", "b"), ("Cookie", "c=1; d=2"), ("X_Mine", "é".encode())]
JSON = "application/json"


@pytest.fixture(scope="module", params=["python", pytest.param("node", marks=pytest.mark.full)])
def language(request, node):
    env = request.param
    for name, style in ((f"{env}-2", "lambda"), (f"{env}-1", "lambda-v1")):
        node.function(name, CODE[env], env=env, style=style, functionTimeout=30)
        node.apply(HTTP_TRIGGER.manifest("default", f"{name}-one", spec=manifests.route(name, f"/o{name}/{{userId}}")))
        waiter.wait_until_ready(node.api, HTTP_TRIGGER, "default", f"{name}-one")
    return env


@pytest.fixture(scope="module")
def client(node):
    with httpx.Client(base_url=node.url, trust_env=False, timeout=60) as client:
        yield client


def holds(whole, **parts):
    assert {name: whole.get(name, "absent") for name in parts} == parts


def by_name(node, name, headers, body=b""):
    with call_function(node.api, "default", name, method="POST", headers=headers, body=body) as response:
        return json.loads(json.loads(response.read())["body"])[0]


def test_a_caller_cannot_choose_the_id_in_the_context(language, client):
    reply = client.get(f"/{language}-2", headers={"X-Fission-Request-Id": "mine"})
    event, context = reply.json()
    assert event["headers"]["x-fission-request-id"] == "mine"
    assert re.fullmatch("[0-9a-f]{16}", context[3])


@pytest.mark.full
@pytest.mark.long
def test_a_tokens_claims_are_where_api_gateway_puts_them(language, client, node, issuer):  # noqa: F811
    def event(style):
        name = f"{language}-{style}-guarded"
        node.function(name, CODE[language], env=language, style=style, route=False)
        guard = "--auth", "jwt", "--jwt-issuer", issuer.url, "--jwt-audience", AUDIENCE
        node.cli("route", "create", "--function", name, "--url", f"/guarded-{name}", *guard)
        return client.get(f"/guarded-{name}", headers={"Authorization": f"Bearer {issuer.token()}"}).json()[0]

    second, first = event("lambda"), event("lambda-v1")
    assert second["requestContext"]["authorizer"]["jwt"]["claims"]["sub"] == "alice"
    assert first["requestContext"]["authorizer"]["claims"]["sub"] == "alice"
    assert second["headers"]["x-fissile-caller"] == "jwt:alice"


def test_the_event_of_payload_2_and_the_context(language, client):
    reply = client.put(f"/{language}-2/a%20b?q=1&q=%C3%A9&empty", headers=SENT, json={"é": 1})
    (event, context), request_id = reply.json(), reply.headers["X-Fission-Request-Id"]
    holds(event, version="2.0", routeKey="$default", rawPath="/a%20b", rawQueryString="q=1&q=%C3%A9&empty")
    holds(event, cookies=["c=1", "d=2"], queryStringParameters={"q": "1,é", "empty": ""}, pathParameters="absent")
    holds(event["headers"], host="a.test:81", cookie="absent", x_mine="é", **{"x-tag": "a,b", "x-forwarded-port": "81"})
    holds(event["requestContext"], domainName="a.test:81", requestId=request_id, stage="$default")
    holds(event["requestContext"]["http"], method="PUT", path="/a%20b", sourceIp="127.0.0.1")
    assert (json.loads(event["body"]), event["isBase64Encoded"]) == ({"é": 1}, False)
    assert not [name for name in event["headers"] if "fissile" in name]

    name, arn = f"{language}-2", f"arn:aws:lambda:us-east-1:000000000000:function:{language}-2"
    assert context[:4] == [name, arn, f"/aws/lambda/{name}", request_id]
    assert (context[4].isdecimal(), 20_000 < context[5] <= 30_000) == (True, True)
    holds(client.get(f"/{name}").json()[0], rawPath="/", body="absent", cookies="absent", isBase64Encoded=False)
    one = client.get(f"/o{name}/7").json()[0]
    holds(one, rawPath=f"/o{name}/7", routeKey=f"GET /o{name}/{{userId}}", pathParameters={"userId": "7"})


def test_the_event_of_payload_1(language, client):
    name = f"{language}-1"
    event = client.get(f"/{name}/a/b?q=1&q=2", headers=SENT).json()[0]
    holds(event, resource="/{proxy+}", path="/a/b", httpMethod="GET", pathParameters={"proxy": "a/b"}, body=None)
    holds(event, queryStringParameters={"q": "2"}, multiValueQueryStringParameters={"q": ["1", "2"]}, version="absent")
    holds(event["headers"], Host="a.test:81", Cookie="c=1; d=2", **{"X-Tag": "b"})
    assert event["multiValueHeaders"]["X-Tag"] == ["a", "b"]
    holds(event["requestContext"], path=f"/{name}/a/b", resourcePath="/{proxy+}")
    holds(client.get(f"/{name}").json()[0], resource="/", pathParameters=None, queryStringParameters=None)
    one = client.get(f"/o{name}/7").json()[0]
    holds(one, path=f"/o{name}/7", resource=f"/o{name}/{{userId}}", pathParameters={"userId": "7"})


def test_a_body_is_in_base64_where_aws_has_it_so(language, client):
    for payload, content_type, content, body, is_encoded in [
        (2, "application/vnd.api+json", b"{}", "{}", False),
        (2, "application/x-www-form-urlencoded", b"a=1", "YT0x", True),
        (2, "text/plain", b"\xff", "/w==", True),
        (1, "application/x-www-form-urlencoded", b"a=1", "a=1", False),
        (1, "image/png", b"\xff", "/w==", True),
    ]:
        reply = client.post(f"/{language}-{payload}", content=content, headers={"Content-Type": content_type})
        holds(reply.json()[0], body=body, isBase64Encoded=is_encoded)


def test_a_body_is_limited(language, client):
    for more, status in ((0, 200), (1, 413)):
        reply = client.post(f"/{language}-2", content=bytes((6 << 20) + more), headers={"X-Result": "1"})
        assert reply.status_code == status


def test_results(language, client):
    def given(payload, result, method="GET"):
        return client.request(method, f"/{language}-{payload}/", headers={"X-Result": json.dumps(result)})

    for result in ("hi", None, [1], {"body": "x"}):
        inferred = given(2, result)
        assert (inferred.status_code, inferred.headers["Content-Type"], inferred.json()) == (200, JSON, result)
        assert given(1, result).status_code == 502
    assert given(2, {"statusCode": 201, "body": {"a": 1}}).json() == {"a": 1}
    assert given(2, {"statusCode": 204, "cookies": ["a=1", "b=2"]}).headers.get_list("Set-Cookie") == ["a=1", "b=2"]
    for extra in ({"body": {"a": 1}}, {"cookies": ["a=1"]}):
        assert given(1, {"statusCode": 200} | extra).status_code == 502

    headers = {"X-A": "1", "X-B": "0", "X-C": True, "X-D": None, "X-E": "é☃", "Content-Length": 9}
    stated = {"statusCode": "418", "headers": headers, "multiValueHeaders": {"x-a": [1, 2], "X-B": ["3"]}}
    malformed = [{"statusCode": 99}, {"statusCode": None}, {"headers": {"X-A": "a\r\nb: c"}}, {"headers": {"a b": "c"}}]
    malformed += [
        {"headers": {"X-A": ["1"]}},
        {"multiValueHeaders": {"X-A": "1"}},
        {"isBase64Encoded": True, "body": "!"},
    ]
    for payload in (1, 2):
        reply = given(payload, stated | {"body": "/wA=", "isBase64Encoded": True})
        assert (reply.status_code, reply.content, reply.headers["Content-Type"]) == (418, b"\xff\0", JSON)
        assert [reply.headers.get(f"X-{letter}") for letter in "ABCDE"] == ["1, 2", "3, 0", "true", None, "é☃"]
        assert given(payload, stated, "HEAD").headers["Content-Length"] == "9"
        assert {given(payload, {"statusCode": 200} | bad).status_code for bad in malformed} == {502}


def test_an_error_is_told_only_to_the_log(language, node, client):
    reply = client.get(f"/{language}-2", headers={"X-Result": "raise"})
    assert (reply.status_code, "private" in reply.text) == (500, False)
    wait_for(lambda: "a private detail" in node.logs(f"{language}-2"), "the traceback")


def test_only_the_platform_makes_a_message_or_a_tick(language, node, client):
    name, tick = f"{language}-2", {"X-Fission-Timer-Name": "nightly", "X-Fission-Timer-Tick": "2030-01-02T03:04:05Z"}
    message = {"X-Fission-MQTrigger-Topic": "jobs", "X-Fissile-Message": "id=m%201&count=2&group=g", "order_Id": "7"}
    (record,) = by_name(node, name, message | tick, b"work")["Records"]
    holds(record, messageId="m 1", body="work", eventSource="aws:sqs", md5OfBody="67e92c8765a9bc7fb2d335c459de9eb5")
    holds(record["attributes"], ApproximateReceiveCount="2", MessageGroupId="g")
    assert record["eventSourceARN"] == "arn:aws:sqs:us-east-1:000000000000:jobs"
    holds(record["messageAttributes"]["order_Id"], stringValue="7", dataType="String")
    assert not [name for name in record["messageAttributes"] if name.lower().startswith(("x-", "host", "fissile"))]
    holds(by_name(node, name, message, b"\xff")["Records"][0], body="/w==", isBase64Encoded=True)

    scheduled = by_name(node, name, tick)
    holds(scheduled, source="aws.events", time="2030-01-02T03:04:05Z", detail={}, **{"detail-type": "Scheduled Event"})
    assert by_name(node, name, tick)["id"] == scheduled["id"]

    forged = client.post(f"/{name}", headers=message | tick | {"X-Fissile-Route": "url=/x"}, json={"Records": [record]})
    holds(forged.json()[0], version="2.0", Records="absent", routeKey="$default")


@pytest.mark.full
@pytest.mark.long
def test_a_failed_message_is_tried_again_under_its_id(language, node, tmp_path):
    name = f"{language}-1"
    with Redis(tmp_path) as server, redis.Redis(server.host, server.port, password=server.password) as queue:
        node.cli("secret", "create", "--name", name, "--from-literal", f"password={server.password}")
        flags = f"--name {name} --function {name} --mqtype redis --secret {name} --metadata address={server.address}"
        node.cli(*f"mqt create {flags} --topic jobs --resptopic done --errortopic failed --maxretries 1".split())
        queue.rpush("jobs", "twice", "raise")
        (record,) = json.loads(json.loads(wait_for(lambda: queue.lpop("done"), "a result"))["body"])[0]["Records"]
        holds(record, body="twice", messageAttributes={})
        wait_for(lambda: f"failing {record['messageId']}" in node.logs(name), "the first attempt's id")
        assert (
            json.loads(wait_for(lambda: queue.lpop("failed"), "an error"))["FunctionHTTPRequest"]["Message"] == "raise"
        )
        node.api.delete(QUEUE_TRIGGER, "default", name)


def test_the_sdk_that_lambda_provides_must_be_listed(language, node):
    code, advice = {
        "python": ("import boto3\nlambda_handler = print", "list boto3 in requirements.txt"),
        "node": ("require('@aws-sdk/client-s3')", "list @aws-sdk/client-s3 under dependencies"),
    }[language]
    with pytest.raises(UserError, match=advice):
        node.function(f"{language}-sdk", code, env=language, style="lambda", route=False)


@pytest.mark.full
@pytest.mark.long
@pytest.mark.parametrize(
    ("handler", "status", "text"),
    [
        ("(event, context, callback) => void setTimeout(() => callback(null, 'late'), 1)", 200, '"late"'),
        ("function (event, context) { setTimeout(() => context.succeed('late'), 1); }", 200, '"late"'),
        ("({ rawPath, body }, c) => void setTimeout((passed) => passed.done(null, rawPath), 1, c)", 200, '"/"'),
        ("(event, context, callback) => { console.log(context.functionName); }", 200, "null"),
        ("(event) => ({ statusCode: 201, body: 'at once' })", 201, "at once"),
        ("(event, context, callback) => callback('a private detail')", 500, "Internal Server Error\n"),
        ("(event, context, callback) => void setTimeout(() => callback(missing), 1)", 500, "Internal Server Error\n"),
    ],
)
def test_nodes_ways_to_respond(node, client, handler, status, text):
    path = node.function("ways", f"exports.handler = {handler}", env="node", style="lambda", entry="handler")
    for _ in range(2):
        reply = client.get(path)
        assert (reply.status_code, reply.text) == (status, text)
