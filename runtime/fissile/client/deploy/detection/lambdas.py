"""AWS Lambda functions: those that a SAM template or a serverless.yml declares, and the payload that code expects."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fissile.base.errors import UserError
from fissile.client.deploy.detection.javascript import SUFFIXES
from fissile.client.deploy.detection.sources import Sources, field, joined, listing, text_field
from fissile.model.resources.function import Style
from fissile.model.schema.fields import Json
from fissile.model.schema.shapes import Shape

_SAM_FUNCTION = "AWS::Serverless::Function"
_YAML = "tag:yaml.org,2002:"
_REFERENCE = re.compile(r"\$\{|\{\{resolve:")
_RUNTIMES = {"python": "python", "nodejs": "node"}
_V1 = re.compile(r"\b(APIGatewayRestResolver|httpMethod|APIGatewayProxy(Event|Handler)|multiValue[A-Z]\w+|awsgi)\b")
_V2 = re.compile(r"\b(APIGatewayHttpResolver|LambdaFunctionUrl\w*|APIGatewayProxy\w+V2|rawPath|rawQueryString)\b")
_READS_EVENT = re.compile(
    r"""["']aws\.(event|context)["']|\.(apiGateway|requestContext|awsLambda)\b|getCurrentInvoke"""
)


class Settings(NamedTuple):
    file: Path | None = None
    variables: Mapping[str, object] = {}
    timeout: object = None
    runtime: str = ""


class Declared(NamedTuple):
    name: str
    folder: str
    handler: str
    style: Style | None  # None where no HTTP event says
    settings: Settings
    notes: tuple[str, ...] = ()

    @property
    def language(self) -> str:
        """Empty for a runtime that has no Lambda style here."""
        return next((name for start, name in _RUNTIMES.items() if self.settings.runtime.startswith(start)), "")

    @property
    def entrypoint(self) -> str:
        handler = self.handler.removeprefix("./")
        return handler.replace("/", ".") if self.language == "python" else handler


def style_in(code: str) -> Style:
    """Format 2.0, unless the code reads what only 1.0 has."""
    return "lambda-v1" if _V1.search(code) and not _V2.search(code) else "lambda"


def is_needed(sources: Sources, language: str) -> bool:
    """Whether an app reads the event that its Lambda adapter, such as Mangum, hands on."""
    suffixes = {"python": (".py",), "node": SUFFIXES}.get(language, ())
    return any(_READS_EVENT.search(sources.code(file) or "") for file in sources.search(*suffixes))


def find(sources: Sources, entrypoint: str | None, *, unless: Callable[[], bool]) -> Declared | None:
    """The template's function. A declared entry point chooses among several. `unless` is what outranks it."""
    if not (file := _template(sources)) or unless():
        return None
    from fissile.client.deploy.documents import documents_in

    functions: list[Declared] = []
    for document in documents_in(file):
        _keep_text(document.node)
        document.read(Shape("any", partial=True))
        functions += [*_of_sam(file, document.raw), *_of_serverless(file, document.raw)]
    usable = [one for one in functions if one.handler and one.language]
    if entrypoint is not None:
        usable = [one for one in usable if entrypoint in (one.handler, one.entrypoint, one.name)]
    if not (chosen := [one for one in usable if one.style is not None] or usable):
        return None
    if len({(one.folder, one.handler) for one in chosen}) > 1:
        names = listing(f"{one.name} ({one.handler})" for one in chosen)
        raise UserError(f"{file} has several functions: {names}.", "Deploy each with --entry NAME and its own --name.")
    function = chosen[0]
    if "${" in function.handler:
        raise UserError(f"{file}: the handler of {function.name} has a variable in it.", "Give it with --entry.")
    if function.folder and not sources.has_folder(function.folder):
        raise UserError(
            f"{file}: the code of {function.name} is in {function.folder}, which is no folder of files to send.",
            "Deploy the folder that has its code.",
        )
    return _with_plain_settings(function, file.name)


def _with_plain_settings(function: Declared, file: str) -> Declared:
    """A reference has a value only in AWS."""
    settings = function.settings
    variables = {name: value for name, value in settings.variables.items() if _is_plain(value)}
    timeout = settings.timeout if _is_plain(settings.timeout) else None
    unknown = [name for name in settings.variables if name not in variables]
    notes = [f"{file} gives the handler, variables and timeout of {function.name}. Its other resources are not made."]
    if unknown := unknown + ["the timeout"] * (timeout != settings.timeout):
        notes.append(f"These are references in {file}, so they are set only if you give them: {listing(unknown)}.")
    return function._replace(settings=settings._replace(variables=variables, timeout=timeout), notes=tuple(notes))


def _is_plain(value: object) -> bool:
    return isinstance(value, str | bool) and not _REFERENCE.search(str(value))


def _keep_text(node: Any) -> None:
    """Keeps `007` and `no` as they are written, and makes a reference of a tag, as in `!Ref Table`."""
    if not isinstance(node.value, str):
        for item in node.value:
            _keep_text(item[1] if isinstance(item, tuple) else item)
    elif not node.tag.startswith(_YAML):
        node.tag, node.value = f"{_YAML}str", f"${{{node.value}}}"
    elif node.tag != f"{_YAML}null" and node.value.lower() not in ("true", "false"):
        node.tag = f"{_YAML}str"


def _template(sources: Sources) -> Path | None:
    for name in ("template.yaml", "template.yml"):  # Other tools use these names too.
        if (file := sources.manifest(name)) and _SAM_FUNCTION in (sources.code(file.name) or ""):
            return file
    return sources.manifest("serverless.yml") or sources.manifest("serverless.yaml")


def _of_sam(file: Path, template: Json) -> Iterator[Declared]:
    shared = _mapping(field(template, "Globals", "Function"))
    for name, resource in _mapping(field(template, "Resources")).items():
        if text_field(resource, "Type") != _SAM_FUNCTION:
            continue
        own = shared | _mapping(field(resource, "Properties"))
        variables = _mapping(field(shared, "Environment", "Variables"))
        variables = variables | _mapping(field(own, "Environment", "Variables"))
        settings = Settings(file, variables, field(own, "Timeout"), text_field(own, "Runtime").lower())
        style: Style | None = "lambda" if field(own, "FunctionUrlConfig") else None
        for event in _mapping(field(own, "Events")).values():
            if not re.fullmatch("[a-z0-9]+", kind := text_field(event, "Type").lower()):
                raise UserError(f"{file}: an event of {name} has no valid Type.", "Give one such as Api or HttpApi.")
            if kind in ("api", "httpapi"):
                is_v1 = kind == "api" or _is_v1(field(event, "Properties", "PayloadFormatVersion"))
                style = "lambda-v1" if is_v1 else "lambda"
        folder = joined(text_field(own, "CodeUri").replace("\\", "/"))
        yield Declared(name, folder, text_field(own, "Handler"), style, settings)


def _of_serverless(file: Path, service: Json) -> Iterator[Declared]:
    provider = field(service, "provider")
    if (text_field(provider, "name") or text_field(service, "provider") or "aws").lower() != "aws":
        return
    for name, own in _mapping(field(service, "functions")).items():
        events = listed if isinstance(listed := field(own, "events"), list) else []
        style: Style | None = "lambda" if field(own, "url") else None
        if any(field(event, "http") for event in events):
            style = "lambda-v1"
        elif any(field(event, "httpApi") for event in events):
            payload = field(own, "httpApi", "payload") or field(provider, "httpApi", "payload")
            style = "lambda-v1" if _is_v1(payload) else "lambda"
        handler = text_field(own, "handler")
        # The plugin serverless-wsgi makes this handler when it packs, around an ordinary app.
        if handler in ("wsgi_handler.handler", "wsgi.handler") and (
            app := text_field(service, "custom", "wsgi", "app")
        ):
            handler, style = app, "app"
        runtime = text_field(own, "runtime") or text_field(provider, "runtime") or "nodejs"
        variables = _mapping(field(provider, "environment")) | _mapping(field(own, "environment"))
        timeout = field(own, "timeout") or field(provider, "timeout")
        yield Declared(name, "", handler, style, Settings(file, variables, timeout, runtime.lower()))


def _is_v1(version: object) -> bool:
    return version in ("1", "1.0")


def _mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}
