"""The layout of SAM's hello-world: a template, the code in a folder of its own, and tests and events beside it."""

from tests.support.environments import write

LANGUAGE = "python"
FILES = {
    "template.yaml": """
        AWSTemplateFormatVersion: '2010-09-09'
        Transform: AWS::Serverless-2016-10-31
        Resources:
          GreeterFunction:
            Type: AWS::Serverless::Function
            Properties:
              CodeUri: hello_world/
              Handler: app.lambda_handler
              Runtime: python3.11
              Events:
                Greet:
                  Type: Api
                  Properties: {Path: /hello, Method: get}
        Outputs:
          GreeterArn:
            Value: !GetAtt GreeterFunction.Arn
    """,
    "__init__.py": "",
    "events/event.json": '{"httpMethod": "GET"}',
    "hello_world/__init__.py": "",
    "hello_world/requirements.txt": "cowsay==6.1\n",
    "hello_world/greeting.txt": "hello",
    "hello_world/app.py": """
        import json

        import cowsay


        def lambda_handler(event, context):
            if event["path"] != "/hello":
                return {"statusCode": 302, "headers": {"Location": "/hello", "Set-Cookie": "seen=1; Path=/"}}
            with open("greeting.txt") as file:
                message = f"{file.read()} {(event['queryStringParameters'] or {}).get('name', cowsay.char_names[0])}"
            return {"statusCode": 200, "body": json.dumps({"message": message, "cookie": event["headers"]["Cookie"]})}
    """,
    "tests/requirements.txt": "pytest\nboto3\n",
    "tests/unit/test_handler.py": "from hello_world import app\n",
}


def create(folder):
    return write(folder / "sam-app", FILES)


def check(browser, url):
    assert browser.open(url).url == f"{url}/hello"
    assert browser.open(f"{url}/hello?name=Ann").response.json() == {"message": "hello Ann", "cookie": "seen=1"}
