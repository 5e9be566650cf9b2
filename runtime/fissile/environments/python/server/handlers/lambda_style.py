"""Calls an AWS Lambda handler, as `handler(event, context)`."""

import asyncio
import contextlib
import inspect
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from .. import replies
from ..connection import Connection, Request
from ..loading.spec import Spec
from ..serving.blocking import send
from . import lambda_events as events
from . import lambda_results as results
from .wsgi import body_stream

MAX_BODY_BYTES = 6 << 20  # as on Lambda
_PROVIDED = ("boto3", "botocore", "s3transfer", "jmespath", "dateutil", "urllib3", "six")  # boto3, and what it needs
_STREAM = f"{time.strftime('%Y/%m/%d', time.gmtime())}/[$LATEST]{uuid.uuid4().hex}"


@contextlib.contextmanager
def loading(spec: Spec) -> Iterator[None]:
    """Around the handler's import, at which libraries read Lambda's variables."""
    context, region = LambdaContext(spec, ""), _region("")
    variables = {
        "AWS_LAMBDA_FUNCTION_NAME": context.function_name,
        "AWS_LAMBDA_FUNCTION_VERSION": context.function_version,
        "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": context.memory_limit_in_mb,
        "AWS_LAMBDA_LOG_GROUP_NAME": context.log_group_name,
        "AWS_LAMBDA_LOG_STREAM_NAME": context.log_stream_name,
        "AWS_LAMBDA_INITIALIZATION_TYPE": "on-demand",
        "AWS_EXECUTION_ENV": "AWS_Lambda_python{}.{}".format(*sys.version_info),
        "LAMBDA_TASK_ROOT": str(spec.working_folder),
        "_HANDLER": spec.entry_point,
        # A guessed region would send the code's requests to the wrong one.
        "AWS_REGION": region,
        "AWS_DEFAULT_REGION": region,
        # There is no X-Ray daemon.
        "AWS_XRAY_SDK_ENABLED": "false",
        "POWERTOOLS_TRACE_DISABLED": "true",
    }
    os.environ.update({name: value for name, value in variables.items() if value and name not in os.environ})
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name in _PROVIDED:
            error.msg += (
                ". Lambda provides boto3 and Fissile does not: list boto3 in requirements.txt or pyproject.toml"
            )
        raise


class LambdaContext:
    function_version = "$LATEST"
    log_stream_name = _STREAM
    client_context = tenant_id = None

    def __init__(self, spec: Spec, request_id: str) -> None:
        self.aws_request_id = request_id
        self.function_name = name = spec.metadata.get("name", "function")
        self.invoked_function_arn = f"arn:aws:lambda:{_region()}:{events.ACCOUNT}:function:{name}"
        self.memory_limit_in_mb = str(spec.memory >> 20 or 128)
        self.log_group_name = f"/aws/lambda/{name}"
        self.identity = SimpleNamespace(cognito_identity_id=None, cognito_identity_pool_id=None)
        self._deadline = time.monotonic() + (spec.timeout or 60)

    def get_remaining_time_in_millis(self) -> int:
        return max(int((self._deadline - time.monotonic()) * 1000), 0)

    def log(self, message: object) -> None:
        sys.stdout.write(str(message))


def serve(handler: Callable[..., Any], spec: Spec, connection: Connection, request: Request) -> None:
    is_message = bool(request.header(events.TOPIC.encode()))  # whose size its broker limits
    body = body_stream(connection, request).read(-1 if is_message else MAX_BODY_BYTES + 1)
    if len(body) > MAX_BODY_BYTES and not is_message:
        reason = b"the body exceeds %d bytes, the limit for a Lambda handler\n" % MAX_BODY_BYTES
        send(connection, replies.whole(request, 413, replies.TEXT, reason))
        return
    call = events.Invocation(request.method, request.target, request.headers, body)
    context = LambdaContext(spec, call.id)
    if is_message:
        event, respond = events.queue_event(call, _region()), results.event_response
    elif events.TIMER in call.header:
        event, respond = events.scheduled_event(call, _region()), results.event_response
    elif spec.style == "lambda-v1":
        event, respond = events.rest_event(call, context.function_name), results.rest_response
    else:
        event, respond = events.http_event(call, context.function_name), results.http_response
    result = handler(event, context)
    try:
        status, headers, body = respond(asyncio.run(result) if inspect.iscoroutine(result) else result)
    except results.BadResult as error:
        print(f"Request {call.id} failed: {error}", file=sys.__stderr__)
        send(connection, replies.whole(request, 502, replies.JSON, b'{"message":"Internal server error"}'))
        return
    if request.method != b"HEAD":
        headers = [pair for pair in headers if pair[0].lower() != b"content-length"]
    send(connection, replies.Reply(request, replies.status_line(status), headers).part(body, last=True))


def _region(default: str = "us-east-1") -> str:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or default
