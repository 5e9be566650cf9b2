"""Turns a function's response into the result of a tool call. No I/O."""

import base64
import codecs
from contextlib import suppress
from email.message import Message

import msgspec
from mcp.types import (
    AudioContent,
    BlobResourceContents,
    CallToolResult,
    EmbeddedResource,
    ImageContent,
    TextContent,
)

from fissile.http.heads import Response

# JSON lines: any number of `{"progress": ...}`, and then the result as MCP has it, or `{"bytes": BASE64}`.
LINES_TYPE = "application/vnd.fissile.tool+jsonl"
ERROR_BYTES = 512
FAILED = "function invocation failed"
_BINARY = "application/octet-stream"


class BadLine(Exception): ...


class Progress(msgspec.Struct):
    progress: float
    total: float | None = None
    message: str | None = None


def error(text: str) -> CallToolResult:
    return CallToolResult(content=[TextContent(text=text)], is_error=True)


def failed(response: Response | None, why: str = "") -> CallToolResult:
    """With the id by which the function's log and history find the call."""
    request_id = (response and response.get(b"x-fission-request-id")) or b""
    return error(FAILED + f": {why}" * bool(why) + f" (request {request_id.decode('latin-1')})" * bool(request_id))


def content_type(response: Response) -> tuple[str, str]:
    """The media type and the character set."""
    header = Message()
    header["Content-Type"] = (response.get(b"content-type") or b"").decode("latin-1")
    return header.get_content_type(), header.get_content_charset("utf-8")


def of_response(response: Response, body: bytes, expects_json: bool) -> CallToolResult:
    if response.get(b"x-fissile-error"):  # the platform's own, whose text says nothing of the function's code
        with suppress(ValueError, LookupError, TypeError):
            return failed(response, str(msgspec.json.decode(body)["error"]))
    if 400 <= response.status < 500:
        text = codecs.getincrementaldecoder("utf-8")("replace").decode(body[:ERROR_BYTES])
        return error(f"function returned {response.status}: {text}")
    if not 200 <= response.status < 300:
        return failed(response)
    media_type, charset = content_type(response)
    if not media_type.startswith(("image/", "audio/")):
        with suppress(ValueError, LookupError):
            return _of_text(body.decode(charset), expects_json or media_type.endswith(("/json", "+json")))
        media_type = _image_type(body) or (_BINARY if media_type.startswith("text/") else media_type)
    return _of_bytes(body, media_type)


def of_line(line: bytes) -> Progress | CallToolResult:
    try:
        parsed = msgspec.json.decode(line, type=dict)
        if "bytes" in parsed:
            body = msgspec.convert(parsed["bytes"], bytes)
            return _of_bytes(body, _image_type(body) or _BINARY)
        return msgspec.convert(parsed, Progress) if "progress" in parsed else CallToolResult.model_validate(parsed)
    except (ValueError, RecursionError):
        raise BadLine from None


def _of_text(text: str, may_be_json: bool) -> CallToolResult:
    text.encode()  # some character sets decode to lone surrogates
    parsed = None
    with suppress(ValueError, RecursionError):
        parsed = msgspec.json.decode(text.removeprefix("\ufeff"), type=dict) if may_be_json else None
    return CallToolResult(content=[TextContent(text=text)], structured_content=parsed)


def _of_bytes(body: bytes, media_type: str) -> CallToolResult:
    data = base64.b64encode(body).decode()
    if media_type.startswith("image/"):
        return CallToolResult(content=[ImageContent(data=data, mime_type=media_type)])
    if media_type.startswith("audio/"):
        return CallToolResult(content=[AudioContent(data=data, mime_type=media_type)])
    blob = BlobResourceContents(uri="fissile:result", blob=data, mime_type=media_type)
    return CallToolResult(content=[EmbeddedResource(resource=blob)])


def _image_type(body: bytes) -> str:
    """Frameworks call any bytes that a handler returns HTML."""
    starts = {b"\x89PNG\r\n": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}
    is_webp = body[:4] == b"RIFF" and body[8:12] == b"WEBP"
    return "image/webp" if is_webp else next((name for start, name in starts.items() if body.startswith(start)), "")
