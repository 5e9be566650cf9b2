"""The options of `fissile start`, read from its flags and from Fn's environment variables. No I/O."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple, get_args
from urllib.parse import urlsplit

from fissile.base.errors import UserError
from fissile.base.units import parse_quantity
from fissile.http.proxies import is_loopback
from fissile.model.schema.rules import quoted
from fissile.settings.role import NodeType

SECRET = "FISSILE_NODE_SECRET"
TRUST_CODE = "FISSILE_TRUST_CODE"
MEMORY = "FISSILE_MEMORY_BUDGET"
LEAST_SECRET_CHARACTERS = 16
MAX_RUNNER_NAMES = 256
LEAST_MEMORY_BYTES = 16 * 1024 * 1024
FN_PORT, RUNNER_PORT = 8080, 9190

_LOG_LEVELS = {"trace": "debug", "warn": "warning", "fatal": "error", "panic": "error"} | {
    level: level for level in ("debug", "info", "warning", "error")
}
_WITHOUT_EFFECT = re.compile(
    r"FN_(PLACER|ENABLE_NB_RESOURCE_TRACKER|HOT_\w+|FREEZE_\w+|DOCKER_\w+|IOFS_\w+|MAX_(TOTAL_CPU|FS|HDR|LOG)_\w+"
    r"|API_CORS_\w+|ZIPKIN_URL|JAEGER_URL|LOG_(DEST|FORMAT|PREFIX))"
)
_RUNNER = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?))(?::([0-9]{1,5}))?", re.ASCII)


class Port(NamedTuple):
    number: int  # 0 is any free one
    option: str  # what sets it


@dataclass(frozen=True, kw_only=True)
class Options:
    """`calls` is the port for function calls, and `management` the one for the API or for metrics."""

    type: NodeType = "all"
    host: str = "127.0.0.1"
    calls: Port | None = None
    management: Port | None = None
    secret: str = field(default="", repr=False)
    secret_file: str = ""
    public_url: str = ""
    api_url: str = ""
    runners: tuple[tuple[str, int], ...] = ()
    memory_cap: int | None = None
    certificate: str = ""
    certificate_key: str = ""
    ca_file: str = ""
    tls: tuple[tuple[Path, Path | None], ...] = ()  # for `calls`: a certificate and its key, or a folder of them
    mounts: tuple[str, ...] = ()
    trusts_code: bool = False
    log_level: str = ""
    request_bytes: int | None = None
    response_bytes: int | None = None
    without_effect: tuple[str, ...] = ()

    @property
    def off_loopback(self) -> str:
        """An address of this node or of its peers that is not this machine's alone, if there is one."""
        peers = [urlsplit(self.api_url).hostname or ""] if self.api_url else []
        hosts = [self.host or "0.0.0.0", *peers, *(host for host, _ in self.runners)]
        return next((host for host in hosts if not is_loopback(host)), "")


def read(
    variables: Mapping[str, str],
    port: int | None,
    api_port: int | None,
    host: str | None,
    mounts: Sequence[str] = (),
    trusts_code: bool | None = None,
    memory: str | None = None,
) -> Options:
    """A flag that was given wins over its variable. Variables that the node's type has no use for are not checked."""
    given = {name: text for name, value in variables.items() if (text := _cleaned(value))}
    type_ = _type(given.get("FN_NODE_TYPE", "all"))
    calls, management = _ports(type_, given, port, api_port)
    is_lb, is_runner, has_store = type_ == "lb", type_ == "pure-runner", type_ in ("all", "api")
    needed = {"api": ["FN_PUBLIC_LB_URL"], "lb": ["FN_RUNNER_API_URL", "FN_RUNNER_ADDRESSES"]}.get(type_, [])
    if missing := [name for name in needed if name not in given]:
        hints = " ".join(_HINTS[name] for name in missing)
        raise UserError(f"A node of type {type_} needs {' and '.join(missing)}. {hints}")
    if has_store and "FN_DB_URL" in given:
        raise UserError(
            "FN_DB_URL is not supported: the database is SQLite, in FISSILE_HOME.", "Set that in its place."
        )
    level = given.get("FN_LOG_LEVEL", "").lower()
    if level and level not in _LOG_LEVELS:
        raise UserError(f"FN_LOG_LEVEL is {quoted(level)}.", "Choose from: debug, info, warning, error.")
    unused = [name for name in given if _WITHOUT_EFFECT.fullmatch(name)]
    if type_ == "all":
        unused += given.keys() & {"FN_MAX_TOTAL_MEMORY_BYTES", "FN_RUNNER_ADDRESSES", "FN_RUNNER_API_URL"}
    memory_cap = None
    if type_ not in ("all", "pure-runner"):
        unused += ["--memory-budget"] if memory else []
    elif memory is not None or MEMORY in given:
        memory_cap = _memory(MEMORY, given[MEMORY]) if memory is None else _memory("--memory-budget", memory)
    elif is_runner:
        memory_cap = _bytes(given, "FN_MAX_TOTAL_MEMORY_BYTES", LEAST_MEMORY_BYTES)
    options = Options(
        type=type_,
        host=given.get("FISSILE_HOST", "127.0.0.1") if host is None else host,
        calls=calls,
        management=management,
        secret=given.get(SECRET, ""),
        secret_file=given.get(f"{SECRET}_FILE", ""),
        public_url=_url(given, "FN_PUBLIC_LB_URL", keeps_path=True) if has_store else "",
        api_url=_url(given, "FN_RUNNER_API_URL", keeps_path=False) if is_lb else "",
        runners=_runners(given["FN_RUNNER_ADDRESSES"]) if is_lb else (),
        memory_cap=memory_cap,
        certificate=given.get("FN_NODE_CERT", ""),
        certificate_key=given.get("FN_NODE_CERT_KEY", ""),
        ca_file=given.get("FN_NODE_CERT_AUTHORITY", ""),
        mounts=tuple(mounts or filter(None, map(str.strip, given.get("FISSILE_MOUNTS", "").split(",")))),
        trusts_code=_switch(given, TRUST_CODE) if trusts_code is None else trusts_code,
        log_level=_LOG_LEVELS.get(level, ""),
        request_bytes=_bytes(given, "FN_MAX_REQUEST_SIZE", 1),
        response_bytes=_bytes(given, "FN_MAX_RESPONSE_SIZE", 1),
        without_effect=tuple(sorted(unused)),
    )
    _check_trust(options)
    return options


def with_tls(options: Options, certificates: Sequence[Path], keys: Sequence[Path]) -> Options:
    if keys and len(keys) != len(certificates):
        raise UserError(
            f"There are {len(certificates)} of --tls-cert and {len(keys)} of --tls-key.",
            "Give a key for each certificate, or give folders and no key.",
        )
    if certificates and options.type != "all":
        raise UserError(f"A node of type {options.type} takes no --tls-cert.", "End TLS in a proxy in front of it.")
    return replace(options, tls=tuple(zip_longest(certificates, keys)))


_HINTS = {
    "FN_PUBLIC_LB_URL": "Set FN_PUBLIC_LB_URL to where callers reach the load balancers, such as http://lb:8080.",
    "FN_RUNNER_API_URL": "Set FN_RUNNER_API_URL to the api node's address, such as http://api:8080.",
    "FN_RUNNER_ADDRESSES": "Set FN_RUNNER_ADDRESSES to the runners, such as runner1:9190,runner2:9190.",
}


def _cleaned(value: str) -> str:
    """A file of variables may leave a carriage return, and Docker's leaves the quotes."""
    text = value.strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _switch(given: Mapping[str, str], name: str) -> bool:
    if (text := given.get(name, "false").lower()) not in ("true", "1", "false", "0"):
        raise UserError(f"{name} is {quoted(given[name])}.", "Give true or false.")
    return text in ("true", "1")


def _type(text: str) -> NodeType:
    types: dict[str, NodeType] = {name: name for name in get_args(NodeType)}
    if text.lower() not in types:
        raise UserError(f"FN_NODE_TYPE is {quoted(text)}.", f"Choose from: {', '.join(types)}.")
    return types[text.lower()]


def _ports(
    type_: NodeType, given: Mapping[str, str], port: int | None, api_port: int | None
) -> tuple[Port | None, Port | None]:
    def chosen(flag: str, value: int | None, variable: str, default: int | None) -> Port | None:
        if value is not None:
            return Port(value, flag)
        if variable in given:
            if not re.fullmatch(r"[0-9]{1,5}", given[variable]) or int(given[variable]) > 65535:
                raise UserError(f"{variable} is {quoted(given[variable])}.", "Give a port from 0 to 65535.")
            return Port(int(given[variable]), variable)
        return None if default is None else Port(default, flag if type_ == "all" else variable)

    variable, default = {"lb": ("FN_PORT", FN_PORT), "pure-runner": ("FN_GRPC_PORT", RUNNER_PORT)}.get(
        type_, ("", 8888)
    )
    calls = None if type_ == "api" else chosen("--port", port, variable, default)
    if type_ == "lb":
        management = chosen("--api-port", api_port, "FISSILE_METRICS_PORT", None)
    else:
        management = chosen("--api-port", api_port, "FN_PORT", FN_PORT)
    if calls and management and calls.number == management.number != 0:
        raise UserError(f"{calls.option} and {management.option} are both {calls.number}.", "Give each its own.")
    return calls, management


def _url(given: Mapping[str, str], name: str, *, keeps_path: bool) -> str:
    if name not in given:
        return ""
    text = given[name]
    try:
        parts = urlsplit(text)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_whole = False
    if not is_whole or not re.fullmatch(r"[!-~]{1,256}", text) or "@" in parts.netloc or parts.query or parts.fragment:
        raise UserError(f"{name} is not a plain http:// or https:// URL. {_HINTS[name]}")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/') if keeps_path else ''}"


def _runners(text: str) -> tuple[tuple[str, int], ...]:
    found: dict[tuple[str, int], None] = {}
    for word in text.replace(",", " ").split() or [text]:
        match = _RUNNER.fullmatch(word) if len(word) < 262 else None
        if not match or not 0 < int(match[3] or RUNNER_PORT) <= 65535:
            raise UserError(
                f"FN_RUNNER_ADDRESSES has {quoted(word)}, which is not HOST:PORT. {_HINTS['FN_RUNNER_ADDRESSES']}"
            )
        found[(match[1] or match[2]).lower(), int(match[3] or RUNNER_PORT)] = None
    if len(found) > MAX_RUNNER_NAMES:
        raise UserError(
            f"FN_RUNNER_ADDRESSES has over {MAX_RUNNER_NAMES} entries.", "Use a name with several addresses."
        )
    return tuple(found)


def _bytes(given: Mapping[str, str], name: str, least: int) -> int | None:
    """As in Fn, 0 is as good as unset."""
    text = given.get(name, "0")
    if not re.fullmatch(r"[0-9]{1,18}", text) or 0 < int(text) < least:
        raise UserError(f"{name} is {quoted(text)}.", f"Give a whole number of bytes, {least} or more.")
    return int(text) or None


def _memory(option: str, text: str) -> int:
    with suppress(UserError):
        if LEAST_MEMORY_BYTES <= (size := parse_quantity(text)) < 2**63:
            return int(size)
    raise UserError(f"{option} is {quoted(text)}.", "Give a size of 16Mi or more, such as 512Mi or 4Gi.")


def _check_trust(options: Options) -> None:
    if bool(options.certificate) != bool(options.certificate_key):
        lacking = "FN_NODE_CERT_KEY" if options.certificate else "FN_NODE_CERT"
        raise UserError(f"{lacking} is not set. TLS needs both FN_NODE_CERT and FN_NODE_CERT_KEY.")
    if options.type == "all":
        return
    if options.secret and options.secret_file:
        raise UserError(f"Both {SECRET} and {SECRET}_FILE are set.", "Keep one.")
    if not (options.secret or options.secret_file) and (host := options.off_loopback):
        raise UserError(
            f"{host} is not a loopback address, so this {options.type} node needs {SECRET}.",
            "Give every node the same long random value, such as from `openssl rand -hex 32`.",
        )
