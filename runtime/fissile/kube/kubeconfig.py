"""The kubeconfig reader, with kubectl's rules.

The official package takes a second to import, which every command would pay. The tests compare the two.
"""

import binascii
import os
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from fissile.base.errors import UserError, extra_hint, with_full_stop
from fissile.model.schema.fields import without_nulls

SERVICE_ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")
RENEW_EARLY_SECONDS = 10
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"

Authorization = Callable[[], str | None]


class ClusterConfig(NamedTuple):
    """An API server, and the credentials for it."""

    url: str
    authorization: Authorization  # may block, while it renews a token
    tls: ssl.SSLContext | None = None
    server_name: str | None = None
    proxy: str | None = None
    context: str = ""
    namespace: str = "default"


class _Server(msgspec.Struct, rename="kebab"):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[dict[str, Any]] = []


class _Variable(msgspec.Struct):
    name: str
    value: str


class _ExecConfig(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class _User(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: _ExecConfig | None = None
    auth_provider: dict[str, Any] | None = None
    impersonate: str = msgspec.field(default="", name="as")


class _Context(msgspec.Struct):
    cluster: str
    user: str = ""
    namespace: str = ""


class _ExecCredentialStatus(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: str = ""


class _Entry(msgspec.Struct):
    """Only the entries that are used are checked further."""

    name: str
    cluster: Any = {}
    user: Any = {}
    context: Any = {}


class _File(msgspec.Struct, rename="kebab"):
    current_context: str = ""
    clusters: list[_Entry] = []
    users: list[_Entry] = []
    contexts: list[_Entry] = []


Sources = Sequence[tuple[Path | None, _File]]


def default_paths() -> str:
    return os.environ.get("KUBECONFIG") or "~/.kube/config"


def files_in(paths: str) -> list[Path]:
    # Path.expanduser raises for a user who does not exist, as in the slip `~.kube/config`.
    listed = (Path(os.path.expanduser(path)).absolute() for path in paths.split(os.pathsep) if path)  # noqa: PTH111
    return [path for path in listed if path.is_file()]


def from_files(paths: str, context: str | None = None) -> ClusterConfig:
    if not (files := files_in(paths)):
        raise UserError(f"There is no kubeconfig at {paths}.", "Set KUBECONFIG to your cluster's.")
    return _read(paths, ((path, _parse(path.read_bytes())) for path in files), context)


def from_text(text: str, context: str | None = None) -> ClusterConfig:
    return _read("text", ((None, _parse(one.encode())) for one in [text]), context)


def in_cluster(folder: Path = SERVICE_ACCOUNT_DIR) -> ClusterConfig:
    """For a pod, with the service account that is mounted in `folder`."""
    if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        hint = "Outside a cluster, use a kubeconfig."
        raise UserError("KUBERNETES_SERVICE_HOST is not set, so this is not a pod.", hint)
    authorization, named = token_in(folder / "token"), folder / "namespace"
    try:
        tls = trusting((folder / "ca.crt").read_bytes())
        namespace = named.read_text().strip() if named.exists() else "default"
        authorization()
    except OSError as error:
        raise UserError(
            f"Cannot read the service account in {folder}: {error}.", "Set automountServiceAccountToken on the pod."
        ) from None
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return ClusterConfig(url, authorization, tls, namespace=namespace)


def trusting(ca_data: bytes | None) -> ssl.SSLContext:
    tls = ssl.create_default_context(cadata=ca_data.decode("ascii", "ignore") if ca_data else None)
    # Python 3.13 turned this on, and many clusters' own CA certificates do not pass it.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return tls


def token_in(path: Path) -> Authorization:
    """Read each time, as whoever wrote the file renews it."""
    return lambda: f"Bearer {path.read_text().strip()}"


def _read(name: str, sources: Iterator[tuple[Path | None, _File]], context: str | None) -> ClusterConfig:
    try:
        return _cluster(list(sources), context)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        cause = with_full_stop(" ".join(str(error).split()))
        raise UserError(f"Cannot use the kubeconfig {name}: {cause}", "Correct it, or name another.") from None


def _parse(content: bytes) -> _File:
    try:
        raw = msgspec.json.decode(content)
    except (msgspec.DecodeError, UnicodeError):
        import yaml

        try:
            raw = yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except yaml.YAMLError:
            raise ValueError("it is not YAML") from None  # its message would quote the text, credentials and all
    return msgspec.convert(without_nulls(raw or {}), _File)


def _cluster(sources: Sources, name: str | None) -> ClusterConfig:
    name = name or next(filter(None, (file.current_context for _, file in sources)), None)
    known = [entry.name for _, file in sources for entry in file.contexts]
    if name is None or name not in known:
        cause = f"There is no kube context {name!r}" if name else "No kube context is current"
        raise UserError(f"{cause}.", f"Run `fissile start`, or pass --kube-context with one of: {', '.join(known)}.")
    context, _ = _find(sources, "context", name, _Context)
    server, folder = _find(sources, "cluster", context.cluster, _Server)
    ca_data = _content(server.certificate_authority_data, server.certificate_authority, folder)
    tls = trusting(ca_data)
    if server.insecure_skip_tls_verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    user, folder = _find(sources, "user", context.user, _User) if context.user else (_User(), folder)
    if user.impersonate:
        raise ValueError(f"user {context.user!r} acts as another, which Fissile does not do")
    if certificate := _content(user.client_certificate_data, user.client_certificate, folder):
        _load_client_certificate(tls, certificate, _content(user.client_key_data, user.client_key, folder))

    authorization: Authorization
    if user.token_file:
        authorization = token_in(folder / user.token_file)
    elif user.exec and not user.token:
        authorization = _ExecPlugin(user.exec, folder, tls, _cluster_info(server, ca_data))
    elif user.auth_provider and not user.token:
        authorization = _by_provider([path for path, _ in sources if path], name)
    else:
        authorization = _static(user)
    authorization()  # an exec plugin may bring the certificate, which the first connection needs
    url = server.server if "://" in server.server else f"https://{server.server}"
    namespace, server_name = context.namespace or "default", server.tls_server_name or None
    return ClusterConfig(url.rstrip("/"), authorization, tls, server_name, server.proxy_url or None, name, namespace)


def _find(sources: Sources, what: str, name: str, shape: Any) -> tuple[Any, Path]:
    """The first file that has it decides, and its paths start from that file's folder."""
    for path, file in sources:
        for entry in getattr(file, f"{what}s"):
            if entry.name == name:
                return msgspec.convert(getattr(entry, what), shape), path.parent if path else Path.cwd()
    raise ValueError(f"it has no {what} {name!r}")


def _content(encoded: str, path: str, folder: Path) -> bytes:
    return binascii.a2b_base64(encoded) if encoded else (folder / path).read_bytes() if path else b""


def _load_client_certificate(tls: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    import tempfile

    with tempfile.NamedTemporaryFile() as pair:  # OpenSSL takes only a path. The file is its owner's alone.
        pair.write(certificate + b"\n" + key)
        pair.flush()
        tls.load_cert_chain(pair.name)


def _static(user: _User) -> Authorization:
    basic = binascii.b2a_base64(f"{user.username}:{user.password}".encode(), newline=False).decode()
    header = f"Bearer {user.token.strip()}" if user.token else f"Basic {basic}" if user.username else None
    if header and not (header.isascii() and header.isprintable()):
        raise ValueError("its token has a line break or another character that no token has")
    return lambda: header


def _cluster_info(server: _Server, ca_data: bytes) -> dict[str, Any]:
    info = {
        "server": server.server,
        "tls-server-name": server.tls_server_name,
        "insecure-skip-tls-verify": server.insecure_skip_tls_verify,
        "certificate-authority-data": binascii.b2a_base64(ca_data, newline=False).decode(),
        "proxy-url": server.proxy_url,
        "config": next((one.get("extension") for one in server.extensions if one.get("name") == _EXEC_EXTENSION), None),
    }
    return {key: value for key, value in info.items() if value}


class _ExecPlugin:
    """An exec credential plugin, such as `aws eks get-token`. Its credential is kept until it expires."""

    def __init__(self, config: _ExecConfig, folder: Path, tls: ssl.SSLContext, cluster: dict[str, Any]) -> None:
        self._config, self._folder, self._tls, self._cluster = config, folder, tls, cluster
        self._header: str | None = None
        self._expires, self._lock = 0.0, threading.Lock()

    def __call__(self) -> str | None:
        from datetime import datetime

        with self._lock:
            if time.time() >= self._expires - RENEW_EARLY_SECONDS:
                try:
                    status = msgspec.convert(msgspec.json.decode(self._run())["status"], _ExecCredentialStatus)
                    ends = status.expiration_timestamp
                    self._expires = datetime.fromisoformat(ends).timestamp() if ends else float("inf")
                    if status.client_certificate_data:
                        _load_client_certificate(
                            self._tls, status.client_certificate_data.encode(), status.client_key_data.encode()
                        )
                    self._header = _static(_User(status.token))()
                except (ValueError, LookupError, TypeError, ssl.SSLError, msgspec.DecodeError):
                    raise self._failed("did not print an ExecCredential") from None
            return self._header

    def _run(self) -> bytes:
        import subprocess

        config = self._config
        interactive = config.interactive_mode != "Never" and os.isatty(0) and os.isatty(2)
        spec = {"interactive": interactive, **({"cluster": self._cluster} if config.provide_cluster_info else {})}
        request = msgspec.json.encode({"apiVersion": config.api_version, "kind": "ExecCredential", "spec": spec})
        variables = {**os.environ, **{one.name: one.value for one in config.env}}
        try:
            done = subprocess.run(
                [self._folder / config.command if os.sep in config.command else config.command, *config.args],
                env=variables | {"KUBERNETES_EXEC_INFO": request.decode()},
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if os.isatty(2) else subprocess.PIPE,  # it may show a link to log in at
            )
        except OSError as error:
            raise self._failed(f"cannot be run: {error.strerror}. {config.install_hint}") from None
        if done.returncode:
            raise self._failed(f"exited {done.returncode}. {(done.stderr or b'')[-500:].decode(errors='replace')}")
        return done.stdout

    def _failed(self, how: str) -> UserError:
        how = with_full_stop(" ".join(how.split()))
        return UserError(
            f"The kubeconfig's credential program {self._config.command} {how}", "Log in to the cluster again."
        )


def _by_provider(files: Sequence[Path], context: str) -> Authorization:
    """The older way to use OIDC, which writes renewed tokens back to the file. That is left to the official package."""
    if not files:
        raise ValueError("an auth-provider needs a file to keep its tokens in; give the kubeconfig's path")
    try:
        from kubernetes import client, config
    except ModuleNotFoundError:
        raise UserError("A kubeconfig with an auth-provider needs an extra.", f"{extra_hint('oidc')}.") from None
    settings = client.Configuration()
    try:
        config.load_kube_config(os.pathsep.join(map(str, files)), context, client_configuration=settings)
    except Exception as error:  # the package lets through whatever its libraries raise
        raise ValueError(f"its auth-provider failed: {error}") from None
    return lambda: next((one["value"] for one in settings.auth_settings().values()), None)
