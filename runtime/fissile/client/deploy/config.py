"""A project's settings, as a project file, flags or arguments declare them, and the parsers of their values.

Each parser raises ValueError with the words that finish "KEY takes ...".
"""

import math
import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, cast

from fissile.base.errors import UserError
from fissile.base.units import parse_duration
from fissile.client import manifests
from fissile.client.deploy import guarding, scalars, tools
from fissile.client.deploy.projects import STYLES, Choices, Project
from fissile.model.resources.httptrigger import ROUTE_METHODS
from fissile.model.resources.invocation import MAX_AGE_SECONDS, MAX_ATTEMPTS
from fissile.model.resources.provisioned import MAX_WINDOWS, Window, check_start, window_seconds
from fissile.model.resources.route_config import PARENT_FORM, parse_parent
from fissile.model.resources.versioning import MAX_RETAIN, MOST_MIN_CALLS
from fissile.model.schema.objectmeta import is_dns_label, is_dns_subdomain

MEBIBYTES = range(16, 1024**2 + 1)
VARIABLE_NAME = re.compile(r"(?!\.\.|\.\Z)[-._a-zA-Z][-._a-zA-Z0-9]{0,252}")  # it is a Secret's key too
VARIABLE_ADVICE = "letters, digits, `_`, `-` and `.`, with no digit first"
_OF_ROUTE = ("prefix", "host", "methods", "ingress", "ingress_tls", "gateway", "invocation_mode", *guarding.KEYS)


class SecretKey(NamedTuple):
    secret: str
    key: str


class Scale(NamedTuple):
    min: int | None = None  # workers
    max: int | None = None
    calls: int | None = None  # at once on one worker


class Config(NamedTuple):
    """None means undeclared. An empty value, which only a flag or an argument gives, asks for the default."""

    name: str | None = None
    environment: str | None = None
    entry: str | None = None
    command: str | None = None
    style: str | None = None
    build: bool | None = None
    variables: Mapping[str, str | SecretKey | None] = {}  # None removes one
    secrets: tuple[str, ...] = ()  # those that it gets as files
    env_file: Path | str | None = None
    timeout: int | None = None  # seconds
    memory: int | None = None  # MiB
    scale: Scale = Scale()
    provisioned_concurrency: int | None = None
    provisioned_schedule: tuple[Window, ...] | None = None
    async_retry_max_attempts: int | None = None
    async_max_age: int | None = None  # seconds
    async_on_success: str | None = None
    async_on_failure: str | None = None
    versioning: str | None = None
    retain_versions: int | None = None
    canary: bool | None = None
    canary_step: int | None = None  # percent
    canary_interval: int | None = None  # seconds
    canary_threshold: int | None = None  # percent
    canary_min_calls: int | None = None
    invocation_mode: str | None = None  # of its route
    route: bool | str | None = None  # whether it has one, or its one path
    prefix: str | None = None
    host: str | None = None
    methods: tuple[str, ...] | None = None
    ingress: bool | None = None
    ingress_tls: str | None = None
    gateway: bool | str | None = None  # True is the install's default
    auth: str | None = None
    jwt_issuer: str | None = None
    jwt_audience: tuple[str, ...] | None = None
    jwks_url: str | None = None
    rate_limit: str | None = None
    cors_origins: tuple[str, ...] | None = None
    cors_methods: tuple[str, ...] | None = None
    cors_headers: tuple[str, ...] | None = None
    cors_expose_headers: tuple[str, ...] | None = None
    cors_credentials: bool | None = None
    cors_max_age: str | None = None
    schedule: str | None = None
    expose_as_mcp: bool | None = None
    tool_name: str | None = None
    tool_description: str | None = None
    tool_alias: str | None = None
    tool_input_schema: Path | str | Mapping[str, Any] | None = None
    tool_output_schema: Path | str | Mapping[str, Any] | None = None

    @property
    def choices(self) -> Choices:
        return Choices(self.environment, self.entry, self.build, self.style, self.command)

    @property
    def routing(self) -> list[str]:
        """The keys that ask for a route."""
        return [key for key in ("route", *_OF_ROUTE) if getattr(self, key)]

    def over(self, weaker: "Config") -> "Config":
        if self.route is False:
            weaker = weaker._replace(**dict.fromkeys(_OF_ROUTE, cast("Any", None)))
        elif self.host == "" or self.ingress is False:
            weaker = weaker._replace(ingress=None, ingress_tls=None)
        if self.host == "" or self.ingress or self.ingress_tls:
            weaker = weaker._replace(gateway=None)
        if self.gateway:
            weaker = weaker._replace(ingress=None, ingress_tls=None)
        if self.auth not in (None, "jwt"):
            weaker = weaker._replace(**dict.fromkeys(guarding.JWT, cast("Any", None)))
        elif self.jwt_issuer:
            weaker = weaker._replace(auth=None)
        if self.cors_origins == ():
            weaker = weaker._replace(**dict.fromkeys(guarding.CORS, cast("Any", None)))
        if self.prefix or isinstance(self.route, str) or (self.routing and weaker.route is False):
            weaker = weaker._replace(route=None, prefix=None)
        choices = self.choices.over(weaker.choices)
        return weaker._replace(**_declared(self))._replace(
            entry=choices.entrypoint,
            command=choices.command,
            style=choices.style,
            variables={**weaker.variables, **self.variables},
            secrets=(*weaker.secrets, *self.secrets),
            scale=weaker.scale._replace(**_declared(self.scale)),
        )


class Invalid(ValueError):
    """`path` leads to the key that is at fault."""

    def __init__(self, path: tuple[str, ...], message: str, hint: str = "") -> None:
        super().__init__(message)
        self.path, self.error = path, UserError(message, hint)


def parse(settings: Mapping[str, object]) -> Config:
    """From a project file's table, or from arguments of the same names. Raises Invalid."""
    found: dict[str, Any] = {}
    written: dict[str, str] = {}
    for spelling, value in settings.items():
        key = _known((spelling,), [*PARSERS, *_ALIASES])
        parsed = _parsed((spelling,), PARSERS.get(key) or _ALIASES[key][1], value)
        key = _ALIASES[key][0] if key in _ALIASES else key
        if key in written:
            raise Invalid((spelling,), f"{spelling} repeats {written[key]}.", "Keep one.")
        found[key], written[key] = parsed, spelling
    if "secrets" in found:
        found["secrets"], entries = found["secrets"]
        if twice := sorted(entries.keys() & found.get("variables", {})):
            raise Invalid((written["secrets"], twice[0]), f"{twice[0]} is in both variables and secrets.", "Keep one.")
        found["variables"] = found.get("variables", {}) | entries
    config = Config(**found)
    if clash := conflict(config):
        first, second = (written[key] for key in clash)
        raise Invalid((second,), f"{first} and {second} do not go together.", "Keep one.")
    return config


def of_template(project: Project) -> Config:
    """What its Lambda template declares, which everything else outranks."""
    file, variables, timeout, _ = project.template
    try:
        return parse({"variables": variables} | ({"timeout": timeout} if timeout else {}))
    except Invalid as invalid:
        raise UserError(f"{file}: {invalid.error.message}", invalid.error.hint) from None


def conflict(config: Config) -> tuple[str, str] | None:
    """Two keys that cannot both hold."""
    if config.entry and config.command:
        return "entry", "command"
    if config.command and config.style not in (None, "app"):
        return "command", "style"
    if config.auth not in (None, "jwt") and (of_jwt := [key for key in guarding.JWT if getattr(config, key)]):
        return "auth", of_jwt[0]
    if config.gateway and (config.ingress or config.ingress_tls):
        return "gateway", "ingress" if config.ingress else "ingress_tls"
    if config.route is False and config.routing:
        return "route", config.routing[0]
    return ("route", "prefix") if config.prefix and config.route and config.route is not True else None


def seconds(value: object) -> int:
    with suppress(UserError):
        text = scalars.normalized(value)
        amount = float(text) if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text) else parse_duration(text)
        if 1 <= amount <= scalars.MAX_NUMBER:
            return math.ceil(round(amount, 6))
    raise ValueError("seconds such as 300, or a duration such as 5m, of 1 second or more")


def mebibytes(value: object) -> int:
    """M and G count in 1024s however they are spelled, as for Docker and Lambda."""
    if parts := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,6})?)(?:([mg])i?b?)?", scalars.normalized(value)):
        amount = math.ceil(Decimal(parts[1]) * (1024 if parts[2] == "g" else 1))
        if amount in MEBIBYTES:
            return amount
    raise ValueError("MiB such as 512, or a size such as 512Mi or 1G, from 16Mi to 1024G")


def scale(value: object) -> Scale:
    wanted = "MIN-MAX workers such as 0-10, or any of min, max and calls with a number each"
    if isinstance(value, str):
        text = re.sub(r"^([0-9]+)-([0-9]+)", r"min=\1,max=\2", scalars.normalized(value))
        pairs = [part.split("=") for part in text.split(",")]
        if not all(len(pair) == 2 and pair[0] in Scale._fields for pair in pairs):
            raise ValueError(wanted)
        value = dict(pairs)
    if not isinstance(value, Mapping):
        raise ValueError(wanted)
    numbers = {}
    for spelling, number in value.items():
        key = _known((str(spelling),), Scale._fields)
        numbers[key] = _parsed((spelling,), scalars.whole(0 if key == "min" else 1), number)
    if numbers.get("min", 0) > numbers.get("max", scalars.MAX_NUMBER):
        raise ValueError("a min that is not above its max")
    return Scale(**numbers)


def secrets(value: object) -> tuple[tuple[str, ...], dict[str, SecretKey]]:
    """The Secrets to give as files, and the variables to read from Secrets. An error repeats no value."""
    if isinstance(value, Mapping):
        return (), {_variable(name): _parsed((name,), _secret_key, one, shown=False) for name, one in value.items()}
    names, entries = [], {}
    for item in value if isinstance(value, list | tuple) else [value]:
        name, equals, source = item.partition("=") if isinstance(item, str) else ("", "", "")
        if equals:
            entries[_variable(name)] = _secret_key(source)
        elif is_dns_label(name):
            names.append(name)
        else:
            raise ValueError("names of Secrets, or VARIABLE=SECRET:KEY")
    return tuple(dict.fromkeys(names)), entries


def host(value: object) -> str:
    if isinstance(value, str) and is_dns_subdomain(name := value.strip().lower().removesuffix(".")):
        return name
    raise ValueError("a host name such as shop.example.com, with no scheme, port or path")


def schedule(value: object) -> str:
    from fissile.model.cron import parse_cron  # it loads the time zone machinery

    try:
        parse_cron(text := scalars.string(value).strip())
    except UserError as error:
        raise ValueError(f"a cron expression such as '0 3 * * *' ({error.message.rstrip('.')})") from None
    return text


def windows(value: object) -> tuple[Window, ...]:
    """Each is a table, or text such as `start=0 8 * * *;duration=10h;target=5`. One with no name is numbered."""
    items = value if isinstance(value, list | tuple) else [value]
    found = tuple(_window(item, f"window-{number}") for number, item in enumerate(items, 1))
    if len(found) > MAX_WINDOWS or len({one.name for one in found}) < len(found):
        raise ValueError(f"up to {MAX_WINDOWS} windows, each with a name of its own")
    return found


def _window(value: object, name: str) -> Window:
    wanted = "windows that each have one start, duration and target, as in 'start=0 8 * * *;duration=10h;target=5'"
    if isinstance(value, str):
        pairs = [part.partition("=")[::2] for part in value.split(";") if part.strip()]
    elif isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        raise ValueError(wanted)
    if not all(given != "" for _, given in pairs):
        raise ValueError(wanted)
    found: dict[str, Any] = {}
    for spelling, given in pairs:
        key = _known((str(spelling).strip(),), _WINDOW_PARSERS)
        found[key] = _parsed((str(spelling).strip(),), _WINDOW_PARSERS[key], given)
    if len(found) < len(pairs) or not found.keys() >= {"start", "duration", "target"}:
        raise ValueError(wanted)
    return Window(name=found.pop("name", name), **found)


def _window_name(value: object) -> str:
    if not (isinstance(value, str) and 0 < len(name := value.strip()) <= 63 and name.isprintable()):
        raise ValueError("a string of 1 to 63 characters")
    return name


def _window_start(value: object) -> str:
    try:
        check_start(text := schedule(value))
    except UserError:
        raise ValueError("a schedule that comes at most once a minute") from None
    return text


def _window_duration(value: object) -> str:
    """A bare number is refused, as 8 may well mean hours."""
    try:
        window_seconds(text := scalars.normalized(value))
    except UserError:
        raise ValueError("a duration such as 10h or 1h30m, from 1s to 8784h") from None
    return text


def variable_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # every number comes from Pulumi as a float
    if not isinstance(value, str | int | float) or "\0" in str(value):
        raise ValueError("a string with no NUL, a number, true or false")
    return str(value)


def _variables(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ValueError('a table such as {MODE = "live"}')
    return {_variable(name): _parsed((name,), variable_text, one, shown=False) for name, one in value.items()}


def _variable(name: object) -> str:
    if not (isinstance(name, str) and VARIABLE_NAME.fullmatch(name)):
        raise Invalid((str(name),), f"{str(name)[:60]!r} cannot be a variable's name.", f"Use {VARIABLE_ADVICE}.")
    return name


def _secret_key(value: object) -> SecretKey:
    secret, _, key = value.partition(":") if isinstance(value, str) else ("", "", "")
    if not (is_dns_subdomain(secret) and re.fullmatch(r"[-._a-zA-Z0-9]+", key)):
        raise ValueError("SECRET:KEY, the name of a Secret and one of its keys")
    return SecretKey(secret, key)


def _file(value: object) -> Path:
    return Path(scalars.string(os.fspath(value) if isinstance(value, os.PathLike) else value))


def _style(value: object) -> str:
    if (word := scalars.normalized(value)) not in STYLES:
        raise ValueError(f"one of {', '.join(STYLES)}")
    return word


def _callee(value: object) -> str:
    """A function's name, with any `:ALIAS` or `:VERSION`."""
    return ":".join(map(scalars.label, value.split(":", 1))) if isinstance(value, str) else scalars.label(value)


def _age(value: object) -> int:
    if (age := seconds(value)) > MAX_AGE_SECONDS:
        raise ValueError("a duration of 168h at most")
    return age


def _path(value: object) -> str:
    return manifests.rooted(scalars.string(value))


def route(value: object) -> bool | str:
    with suppress(ValueError):
        return scalars.switch(value) if scalars.normalized(value) in ("true", "false") else _path(value)
    raise ValueError("true, false or a path")


def gateway(value: object) -> bool | str:
    with suppress(ValueError, UserError):
        if scalars.normalized(value) in ("true", "false"):
            return scalars.switch(value)
        return str(parse_parent(scalars.string(value).strip()))
    raise ValueError(f"true for the install's default, or {PARENT_FORM}")


def _methods(value: object) -> tuple[str, ...]:
    words = [scalars.normalized(one).upper() for one in (value if isinstance(value, list | tuple) else [value])]
    if not words or not set(words) <= set(ROUTE_METHODS):
        raise ValueError(f"a list of {', '.join(ROUTE_METHODS)}")
    return tuple(dict.fromkeys(words))


def _known(path: tuple[str], keys: Collection[str]) -> str:
    """Letter case does not count, and a dash is an underscore."""
    if (key := path[0].lower().replace("-", "_")) in keys:
        return key
    from difflib import get_close_matches

    meant = [one for one in _MEANT.get(key, "").split() if one.split(".")[0] in keys]
    near = meant or get_close_matches(key, keys, n=1)
    hint = f"Did you mean {' or '.join(near)}?" if near else ""
    listed = f"The keys are {', '.join(one for one in keys if one not in _ALIASES)}."
    raise Invalid(path, f"{path[0][:60]!r} is not a key.", hint or listed)


def _parsed(path: tuple[str], read: Callable[[Any], Any], value: object, *, shown: bool = True) -> Any:
    try:
        return read(value)
    except Invalid as inner:
        inner.path = path + inner.path
        raise
    except ValueError as wanted:
        is_plain = shown and read not in (secrets, _variables) and isinstance(value, str | int | float)
        given = f", not {str(value).lower() if isinstance(value, bool) else repr(value)[:60]}" * is_plain
        raise Invalid(path, f"{path[0]} takes {wanted}{given}.") from None


def _declared(values: Config | Scale) -> dict[str, Any]:
    return {key: value for key, value in values._asdict().items() if value is not None}


PARSERS: dict[str, Callable[[Any], Any]] = {
    "name": scalars.label,
    "environment": scalars.label,
    "entry": scalars.string,
    "command": scalars.string,
    "style": _style,
    "build": scalars.switch,
    "variables": _variables,
    "secrets": secrets,
    "env_file": _file,
    "timeout": seconds,
    "memory": mebibytes,
    "scale": scale,
    "provisioned_concurrency": scalars.whole(0),
    "provisioned_schedule": windows,
    "async_retry_max_attempts": scalars.between(1, MAX_ATTEMPTS),
    "async_max_age": _age,
    "async_on_success": _callee,
    "async_on_failure": _callee,
    "versioning": scalars.either("auto", "manual"),
    "retain_versions": scalars.between(1, MAX_RETAIN),
    "canary": scalars.switch,
    "canary_step": scalars.between(1, 100),
    "canary_interval": seconds,
    "canary_threshold": scalars.between(0, 100),
    "canary_min_calls": scalars.between(1, MOST_MIN_CALLS),
    "invocation_mode": scalars.either("async", "sync"),
    "route": route,
    "prefix": _path,
    "host": host,
    "methods": _methods,
    "ingress": scalars.switch,
    "ingress_tls": scalars.label,
    "gateway": gateway,
    **guarding.PARSERS,
    "schedule": schedule,
    "expose_as_mcp": scalars.switch,
    **tools.PARSERS,
}
_WINDOW_PARSERS: dict[str, Callable[[Any], Any]] = {
    "name": _window_name,
    "start": _window_start,
    "duration": _window_duration,
    "target": scalars.whole(0),
}
# The flags that are spelled unlike their keys.
_ALIASES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "entrypoint": ("entry", scalars.string),
    **{key[:-1]: (key, PARSERS[key]) for key in guarding.CORS if key.endswith(("origins", "methods", "headers"))},
    "no_route": ("route", lambda value: not scalars.switch(value)),
}
# Other platforms' words, which no likeness of spelling would lead from.
_MEANT = {
    "env": "variables environment",
    "vars": "variables",
    "runtime": "environment",
    "language": "environment",
    "handler": "entry",
    "main": "entry",
    "cmd": "command",
    "start": "command",
    "cron": "schedule start",
    "domain": "host",
    "url": "route",
    "path": "prefix",
    "concurrency": "scale.calls calls",
    "min_scale": "scale.min min",
    "max_scale": "scale.max max",
    "provisioned": "provisioned_concurrency provisioned_schedule",
    "windows": "provisioned_schedule",
    "workers": "target",
    "async": "invocation_mode",
    "mcp": "expose_as_mcp",
    "tool": "expose_as_mcp",
    "cors": "cors_origins",
    "issuer": "jwt_issuer",
    "audience": "jwt_audience",
    "apikey": "auth",
    "api_key": "auth",
    "retries": "async_retry_max_attempts",
}
