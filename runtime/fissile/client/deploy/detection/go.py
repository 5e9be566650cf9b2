"""A Go project: a plugin with a handler, or a server that the build puts in bin/."""

import posixpath
import re
import shlex

from fissile.base.errors import UserError
from fissile.client.deploy.detection.sources import Hints, Sources, Start, joined, listing

_PACKAGE = re.compile(r"^package main\b", re.MULTILINE)
_MAIN = re.compile(r"^func main\(\) *\{(?!\s*\})", re.MULTILINE)
_HANDLER = re.compile(
    r"^(?:func ([A-Z]\w*)\([^\n]{0,200}http\.ResponseWriter|(?:var |\t)(Handler)\b[^:\n]*=)", re.MULTILINE
)
_IGNORED = re.compile(r"^//(go:build| \+build) (ignore|tools)\b", re.MULTILINE)
_GO_RUN = re.compile(r"\bgo run((?: +(?:[\w./*-]+\.go|\.[\w./-]*)(?!\S))+)")
_USUAL_COMMANDS = ("server", "web", "api", "app")


def find(sources: Sources, hints: Hints) -> Start:
    packages = _main_packages(sources)
    top = packages.get("", "")
    handlers = [function or variable for function, variable in _HANDLER.findall(top)]
    mains = [folder for folder, text in packages.items() if _MAIN.search(text)]
    # A handler may come with a `main` for trying it on a fixed port.
    is_plugin = "PORT" not in top or (hints.earlier and not hints.earlier.command)
    if "Handler" in handlers and (is_plugin or "" not in mains or hints.style == ""):
        return Start()
    if any("aws-lambda-go/lambda" in packages[folder] for folder in mains[:1]):
        raise UserError(f"{sources.path} is a Lambda function in Go.", "Those run only in Python and Node.")
    if mains:
        usual = [
            folder
            for name in ("", *_USUAL_COMMANDS, _program(sources, ""))
            for folder in mains
            if posixpath.basename(folder) == name
        ]
        commands = [shlex.quote(f"bin/{_program(sources, folder)}") for folder in usual[:1] or mains]
        if len(commands) > 1:
            raise sources.several("programs", commands, "--command")
        return Start(style="app", command=commands[0])
    if len(handlers) > 1:
        raise sources.several("handlers", handlers)
    if handlers:
        return Start(handlers[0])
    if top or sources.is_lone:
        return Start()  # The build or the load says what is wrong.
    others = listing(sources.search(".go")) or "none"
    raise sources.nothing_to_serve(f"no `package main` among its Go files ({others})", "NAME")


def built(sources: Sources, command: str) -> str:
    """A worker has no Go, so `go run` becomes the program that the build made."""

    def program(match: re.Match[str]) -> str:
        path = joined(match[1].split()[0])
        return shlex.quote(f"bin/{_program(sources, posixpath.dirname(path) if path.endswith('.go') else path)}")

    return _GO_RUN.sub(program, command)


def _main_packages(sources: Sources) -> dict[str, str]:
    """Each one's text, by its folder."""
    packages: dict[str, str] = {}
    for file in sources.search(".go"):
        text = sources.code(file) or ""
        if _PACKAGE.search(text) and not _IGNORED.search(text) and not file.endswith("_test.go"):
            folder = posixpath.dirname(file)
            packages[folder] = f"{packages.get(folder, '')}\n{text}"
    return packages


def _program(sources: Sources, folder: str) -> str:
    """As `go install` names it."""
    module = re.search(r'^\s*module\s+"?([^\s"]+)', sources.text("go.mod"), re.MULTILINE)
    return posixpath.basename(folder or re.sub(r"/v\d+$", "", module[1] if module else "function"))
