"""Apps, functions and triggers as Fn's API shows them, and how a request makes or changes one."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType, structs

from fissile.base.errors import UserError
from fissile.model.fn import ids
from fissile.model.path_templates import MAX_VARIABLES
from fissile.model.schema.fields import Json
from fissile.model.schema.rules import quoted

INVOKE_ENDPOINT = "fnproject.io/fn/invokeEndpoint"
HTTP_ENDPOINT = "fnproject.io/trigger/httpEndpoint"

MAX_NAME_BYTES = 255
MAX_IMAGE_LENGTH = 512
MAX_SOURCE_BYTES = 1024
MAX_ANNOTATIONS = 100
MAX_ANNOTATION_BYTES = 512
MAX_CONFIG_KEYS = 400
MAX_CONFIG_BYTES = 64 * 1024  # as JSON
RANGES = {"memory": (128, 8192, "MiB"), "timeout": (30, 300, "s"), "idle_timeout": (30, 3600, "s")}  # default, most
SHAPES = ("GENERIC_X86", "GENERIC_ARM", "GENERIC_X86_ARM")

_SYSLOG_SCHEMES = ("tcp", "udp", "unix", "unixgram", "tcp+tls")
_CONFIG_KEY = re.compile(r"[-._a-zA-Z][-._a-zA-Z0-9]{0,252}")
_IMAGE = re.compile(r"[A-Za-z0-9][-\w.:/@]*", re.ASCII)

T = TypeVar("T")


class FnApiError(UserError):
    """An error of Fn's API, with its HTTP status."""

    def __init__(self, message: str, hint: str = "", *, status: int = 400, field: str = "") -> None:
        super().__init__(message, hint)
        self.status, self.field = status, field


class FnObject(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An app, function or trigger. It is also a request's body, in which zero and empty mean "not given"."""

    noun: ClassVar[str]
    changeable: ClassVar[tuple[str, ...]] = ()

    id: str = ""
    name: str = ""
    annotations: dict[str, Any] = {}
    created_at: str = ""
    updated_at: str = ""

    @classmethod
    def parse(cls, body: Json) -> Self:
        """As Go would read it: any case in a field's name, and null for what is unset."""
        given = {key.lower(): value for key, value in body.items() if value is not None}
        if isinstance(config := given.get("config"), dict):
            given["config"] = {key: "" if value is None else value for key, value in config.items()}
        if isinstance(annotations := given.get("annotations"), dict):
            # Clients send back what they were shown.
            given["annotations"] = {k: v for k, v in annotations.items() if k not in (INVOKE_ENDPOINT, HTTP_ENDPOINT)}
        for field in ("created_at", "updated_at"):
            if str(given.get(field)).startswith("0001-01-01T"):
                del given[field]
        try:
            return msgspec.convert(given, cls)
        except msgspec.ValidationError as error:
            where = re.search(r"`\$\.(\w+)", str(error))
            raise FnApiError(f"The {cls.noun} is not valid: {error}.", field=where[1] if where else "") from None

    def created(self, namespace: str) -> Self:
        if self.id:
            raise FnApiError(f"A new {self.noun} cannot have an id.", "Leave it out.")
        moment = now()
        made = structs.replace(self._with_defaults(), id=ids.new_id(namespace), created_at=moment, updated_at=moment)
        made.check()
        return made

    def merged(self, change: Self) -> Self:
        """Itself, if nothing changes."""
        if change.id not in ("", self.id):
            raise FnApiError(f"The body's id {quoted(change.id)} is not the path's.", "Leave it out.")
        merged = structs.replace(self, **self._changes(change))
        merged.check()
        # In Python, `true` equals 1.
        same = msgspec.json.encode(merged, order="sorted") == msgspec.json.encode(self, order="sorted")
        return self if same else structs.replace(merged, updated_at=now())

    def check(self) -> None:
        if not self.name:
            raise FnApiError(f"The {self.noun} has no name.", "Give it one.")
        if len(self.name.encode()) > MAX_NAME_BYTES:
            raise FnApiError(f"The {self.noun}'s name is over {MAX_NAME_BYTES} bytes.", "Shorten it.")
        self._check_name()
        _check_annotations(self.annotations)

    def _check_name(self) -> None:
        if not all(letter.isalnum() or letter in "_-" for letter in self.name):
            raise FnApiError(
                f"{quoted(self.name)} is not a valid {self.noun} name.", "Use letters, digits, '_' and '-'."
            )

    def _with_defaults(self) -> Self:
        return self

    def _changes(self, change: Self) -> Json:
        found = {field: value for field in self.changeable if (value := getattr(change, field))}
        return found | {"annotations": _overlaid(self.annotations, change.annotations)}


class App(FnObject, frozen=True, kw_only=True):
    noun: ClassVar[str] = "app"

    config: dict[str, str] = {}
    syslog_url: str | UnsetType = UNSET
    shape: str = ""

    def check(self) -> None:
        super().check()
        _check_config(self.config)
        if self.shape not in ("", *SHAPES):
            raise FnApiError(f"{quoted(self.shape)} is not a shape.", f"Choose from {', '.join(SHAPES)}.")
        if self.syslog_url:
            scheme, colon, _ = self.syslog_url.strip().partition(":")
            if not colon or scheme.lower() not in _SYSLOG_SCHEMES or len(self.syslog_url) > MAX_SOURCE_BYTES:
                raise FnApiError(f"syslog_url must be a URL with one of the schemes {', '.join(_SYSLOG_SCHEMES)}.")

    def _with_defaults(self) -> Self:
        return structs.replace(self, syslog_url=self.syslog_url or UNSET)

    def _changes(self, change: Self) -> Json:
        if change.name not in ("", self.name):
            raise FnApiError("An app's name cannot change.", "Create another app.", status=409)
        url = self.syslog_url if change.syslog_url is UNSET else change.syslog_url or UNSET
        return super()._changes(change) | {"config": _overlaid(self.config, change.config), "syslog_url": url}


class Fn(FnObject, frozen=True, kw_only=True):
    noun: ClassVar[str] = "function"
    changeable: ClassVar[tuple[str, ...]] = ("image", *RANGES)

    app_id: str = ""
    image: str = ""
    memory: int = 0
    timeout: int = 0
    idle_timeout: int = 0
    config: dict[str, str] = {}
    shape: str = ""

    def check(self) -> None:
        super().check()
        _require(self, "app_id", "image")
        if len(self.image) > MAX_IMAGE_LENGTH or not _IMAGE.fullmatch(self.image):
            raise FnApiError(
                f"{quoted(self.image)} is not an image's name.", "Write it like registry.example/hello:0.0.1."
            )
        for field, (_, most, unit) in RANGES.items():
            if not 0 < getattr(self, field) <= most:
                raise FnApiError(f"{field} is {getattr(self, field)}.", f"Choose from 1 to {most} {unit}.", field=field)
        _check_config(self.config)

    def within(self, app: App) -> Self:
        return structs.replace(self, shape=app.shape)

    def _check_name(self) -> None:
        if not re.fullmatch(r"[-\w.~$&+=:@]+", self.name, re.ASCII):
            raise FnApiError(
                f"{quoted(self.name)} is not a valid function name.", "Use ASCII letters, digits and -_.~$&+=:@"
            )

    def _with_defaults(self) -> Self:
        return structs.replace(self, **{field: getattr(self, field) or RANGES[field][0] for field in RANGES})

    def _changes(self, change: Self) -> Json:
        return super()._changes(change) | {"config": _overlaid(self.config, change.config)}


class Trigger(FnObject, frozen=True, kw_only=True):
    noun: ClassVar[str] = "trigger"
    changeable: ClassVar[tuple[str, ...]] = ("name", "fn_id", "source")

    app_id: str = ""
    fn_id: str = ""
    type: str = ""
    source: str = ""

    def check(self) -> None:
        super().check()
        _require(self, "app_id", "fn_id", "type", "source")
        if self.type != "http":
            raise FnApiError(f"{quoted(self.type)} is not a trigger type.", "The only one is http.")
        if not self.source.startswith("/"):
            raise FnApiError(f"The source {quoted(self.source)} must start with /.")
        if len(self.source.encode()) > MAX_SOURCE_BYTES or not self.source.isprintable():
            raise FnApiError(f"A source must be at most {MAX_SOURCE_BYTES} bytes of printable text.")
        if self.source.count("{") + self.source.count("}") > MAX_VARIABLES:
            raise FnApiError(f"A source may have {MAX_VARIABLES} braces.", "They are plain text in it, so remove some.")
        if re.search(r"//|/\.\.?(/|\Z)", self.source):
            raise FnApiError(
                f"No request reaches {quoted(self.source)}, as paths are cleaned.", "Remove the //, /. or /.."
            )

    def check_among(self, siblings: Iterable["Trigger"]) -> None:
        """`siblings` are its app's triggers."""
        conflict = partial(FnApiError, hint="Choose another.", status=409)
        for other in siblings:
            if other.id != self.id and (other.fn_id, other.name) == (self.fn_id, self.name):
                raise conflict(f"The function already has a trigger named {quoted(self.name)}.")
            if other.id != self.id and other.source == self.source:
                raise conflict(f"The trigger {other.name} has the source {quoted(self.source)}.")

    def _with_defaults(self) -> Self:
        if self.created_at or self.updated_at:
            raise FnApiError("A new trigger cannot have created_at or updated_at.", "Leave them out.")
        return self

    def _changes(self, change: Self) -> Json:
        if change.app_id not in ("", self.app_id):
            raise FnApiError("A trigger cannot move to another app.", "Create another trigger.")
        return super()._changes(change)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _overlaid(values: Mapping[str, T], change: Mapping[str, T]) -> dict[str, T]:
    return {key: value for key, value in {**values, **change}.items() if key not in change or value not in ("", None)}


def _require(given: FnObject, *fields: str) -> None:
    for field in fields:
        if not getattr(given, field):
            raise FnApiError(f"The {given.noun} has no {field}.", "Give it one.")


def _check_annotations(annotations: Mapping[str, Any]) -> None:
    if len(annotations) > MAX_ANNOTATIONS:
        raise FnApiError(f"There are {len(annotations)} annotations.", f"The most is {MAX_ANNOTATIONS}.")
    for key, value in annotations.items():
        if not re.fullmatch("[!-~]{1,128}", key):
            raise FnApiError(f"{quoted(key)} is not an annotation's key.", "Use 1 to 128 visible ASCII characters.")
        if value in ("", None):
            raise FnApiError(f"The annotation {quoted(key)} is empty.", "Give it a value, or leave it out.")
        if len(msgspec.json.encode(value)) > MAX_ANNOTATION_BYTES:
            raise FnApiError(
                f"The annotation {quoted(key)} is over {MAX_ANNOTATION_BYTES} bytes as JSON.", "Shorten it."
            )


def _check_config(config: Mapping[str, str]) -> None:
    if len(config) > MAX_CONFIG_KEYS or len(msgspec.json.encode(config)) > MAX_CONFIG_BYTES:
        raise FnApiError(
            f"config may have {MAX_CONFIG_KEYS} keys, and {MAX_CONFIG_BYTES} bytes as JSON.", "Remove some."
        )
    for key, value in config.items():
        if not _CONFIG_KEY.fullmatch(key):
            advice = "Use letters, digits, '_', '-' and '.', and do not start with a digit."
            raise FnApiError(f"The config key {quoted(key)} cannot be a variable's name.", advice)
        if "\0" in value:
            raise FnApiError(f"The config value of {key} has a NUL, which a variable cannot hold.", "Encode it.")
