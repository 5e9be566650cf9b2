"""`fissile support`."""

import base64
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from fissile import __version__
from fissile.base.errors import UserError
from fissile.base.redaction import Redactor
from fissile.cli.framework import output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.client.api import Api
from fissile.client.deploy.apply import list_visible
from fissile.client.inspect import logs
from fissile.client.inspect.redaction import redacted, scrubbed
from fissile.client.router import find_install
from fissile.model import kinds, names

LOG_LINES = 2000

commands = Commands()


@commands.add(
    "dump",
    "Gather versions, resources, workers and the platform's logs for a bug report, and print the file's path.\n"
    "It holds no Secret, no code, no variable's value and no function's output.",
    Flag("output/-o", "The folder to write in", Path, default="fission-dump"),
    Flag("nozip", "Write plain files", values.switch),
)
def dump(call: Invocation) -> None:
    api, files = call.api, {}
    install = find_install(api)
    named = set(_secret_values(api, [call.namespace, install.namespace]))
    secrets = {
        text for _, one in named for text in (one.decode(errors="replace").strip(), base64.b64encode(one).decode())
    }
    in_message = cache(Redactor(named))
    for name, gather in _parts(api, call.namespace, install.namespace):
        try:
            found = gather()
        except UserError as error:
            found = f"# Not gathered: {error}\n"
        clean = scrubbed(redacted(found), secrets, in_message)
        files[name] = clean if isinstance(clean, str) else output.as_yaml(clean)
    path: Path = call["output"] / f"fission-dump_{int(time.time())}{'' if call['nozip'] else '.zip'}"
    path.parent.mkdir(parents=True, exist_ok=True)
    if call["nozip"]:
        path.mkdir(exist_ok=True)
        for name, text in files.items():
            (path / name).write_text(text, encoding="utf-8")
    else:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, text in files.items():
                archive.writestr(name, text)
    print(path)


def _parts(api: Api, namespace: str, install_namespace: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    def text(path: str) -> str:
        with api.open("GET", path) as reply:
            content = reply.read()
        if reply.status != 200:
            raise api.error_in(reply.status, content)
        return content.decode(errors="replace")

    def workers() -> list[Any]:
        pods = list_visible(api, kinds.POD, [namespace])
        return [pod for pod in pods if names.EXECUTOR_TYPE in pod["metadata"].get("labels", {})]

    yield "versions.yaml", lambda: {"client": __version__, "server": find_install(api).version}
    for kind in kinds.CUSTOM_KINDS:
        yield f"{kind.plural}.yaml", partial(list_visible, api, kind, [namespace])
    yield "workers.yaml", workers
    if not api.target.is_cluster:
        yield "metrics.txt", partial(text, "/metrics")
        return
    yield "kubernetes.yaml", lambda: api.request("GET", "/version")
    yield "nodes.yaml", lambda: api.request("GET", "/api/v1/nodes")["items"]
    for core in (kinds.DEPLOYMENT, kinds.SERVICE, kinds.POD):
        yield f"platform-{core.plural}.yaml", partial(api.list, core, install_namespace)
    with suppress(UserError):
        for pod in api.list(kinds.POD, install_namespace):
            if "svc" in pod["metadata"].get("labels", {}):
                yield f"{pod['metadata']['name']}.log", partial(text, logs.path_of(pod, tailLines=LOG_LINES))


def _secret_values(api: Api, namespaces: list[str]) -> Iterator[tuple[str, bytes]]:
    """Read only to strike them out, wherever an error message may have repeated one."""
    with suppress(UserError):
        for function in list_visible(api, kinds.FUNCTION, namespaces[:1]):
            namespaces.append(function["metadata"]["namespace"])
            yield from ((one["name"], (one.get("value") or "").encode()) for one in function["spec"].get("env") or [])
    for namespace in set(namespaces):
        with suppress(UserError):
            for secret in api.list(kinds.SECRET, namespace):
                yield from ((key, base64.b64decode(text)) for key, text in (secret.get("data") or {}).items())
