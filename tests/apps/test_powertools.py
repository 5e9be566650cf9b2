"""AWS's Powertools, as real users of a Lambda handler's events and context."""

import json

import httpx
import pytest

from fissile.client.router import call_function
from tests.support.environments import write
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.long, pytest.mark.full, pytest.mark.timeout(900)]

PYTHON = {
    "requirements.txt": "aws-lambda-powertools[parser]==3.20.0\n",
    "lambda_function.py": """
        from decimal import Decimal

        from aws_lambda_powertools import Logger, event_handler
        from aws_lambda_powertools.utilities import batch
        from aws_lambda_powertools.utilities.parser import models

        logger = Logger()
        processor = batch.BatchProcessor(batch.EventType.SQS, models.SqsRecordModel, False)


        def resolver(kind):
            app = kind()
            app.post("/items/<name>")(lambda name: [name, app.current_event.json_body, app.current_event.path])
            return app


        def work(record):
            assert record.body == "good"


        @logger.inject_lambda_context
        def lambda_handler(event, context):
            logger.info("called")
            if "Records" in event:
                return batch.process_partial_response(event, work, processor, context)
            if "detail-type" in event:
                return {"source": models.EventBridgeModel(**event).source, "count": Decimal(1)}
            if "version" not in event:
                models.APIGatewayProxyEventModel(**event)
                return resolver(event_handler.APIGatewayRestResolver).resolve(event, context)
            models.LambdaFunctionUrlModel(**event)
            kinds = event_handler.LambdaFunctionUrlResolver, event_handler.APIGatewayHttpResolver
            by_url, by_api = (resolver(kind).resolve(event, context) for kind in kinds)
            assert by_url == by_api
            return by_url
    """,
}
NODE = {
    "package.json": json.dumps(
        {
            "dependencies": {
                "@aws-lambda-powertools/parser": "2.28.1",
                "@aws-lambda-powertools/logger": "2.28.1",
                "zod": "4.1.12",
            }
        }
    ),
    "index.mjs": """
        import { Logger } from "@aws-lambda-powertools/logger";
        import * as schemas from "@aws-lambda-powertools/parser/schemas";

        const logger = new Logger();

        export const handler = async (event, context) => {
          logger.addContext(context);
          logger.info("called");
          if (event.Records) {
            const failed = schemas.SqsSchema.parse(event).Records.filter((record) => record.body !== "good");
            return { batchItemFailures: failed.map((record) => ({ itemIdentifier: record.messageId })) };
          }
          if (event["detail-type"]) return { source: schemas.EventBridgeSchema.parse(event).source, count: 1 };
          const schema = event.version ? schemas.LambdaFunctionUrlSchema : schemas.APIGatewayProxyEventSchema;
          const { rawPath, path = rawPath, body } = schema.parse(event);
          return { statusCode: 200, body: JSON.stringify([path.split("/")[2], JSON.parse(body), path]) };
        };
    """,
}


@pytest.mark.parametrize(("name", "files"), [("tools-py", PYTHON), ("tools-js", NODE)], ids=["python", "node"])
def test_powertools_takes_each_event(node, tmp_path, name, files):
    def trigger(headers, body=b""):
        with call_function(node.api, "default", name, method="POST", headers=headers, body=body) as response:
            return response.status, response.read()

    project = write(tmp_path / name, files)
    for style in ("lambda", "lambda-v1"):
        url = node.cli("deploy", "--style", style, cwd=project, timeout=600).stdout.strip()
        reply = httpx.post(
            f"{url}/items/pen?a=1", json={"b": 2}, headers={"Cookie": "c=3"}, trust_env=False, timeout=60
        )
        assert reply.text.replace(" ", "") == '["pen",{"b":2},"/items/pen"]', node.logs(name)
    logged = f'"function_request_id":"{reply.headers["X-Fission-Request-Id"]}"'
    wait_for(lambda: logged in node.logs(name), "the context in the log")

    message = {"X-Fission-MQTrigger-Topic": "jobs"}
    assert (trigger(message, b"good"), trigger(message, b"bad")[0]) == ((200, b""), 502)
    assert json.loads(trigger({"X-Fission-Timer-Name": "nightly"})[1]) == {"source": "aws.events", "count": 1}
