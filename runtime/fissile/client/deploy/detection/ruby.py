"""A Ruby project: Rails, another Rack app, Sinatra, a server of its own, or a handler."""

import re
import shlex

from fissile.base.errors import UserError
from fissile.client.deploy.detection.sources import Hints, Sources, Start
from fissile.model.resources.function import Style

_RAILS = "bundle exec rails server -b 0.0.0.0 -p $PORT"
_METHOD = re.compile(r"^def (\w+)", re.MULTILINE)
_HANDLER = re.compile(r"^def (self\.)?handler\b|define_method\W{1,3}handler", re.MULTILINE)
_LAMBDA = re.compile(r"^[ \t]*def [\w.]+[ (]event:, *context:", re.MULTILINE)
_SINATRA = re.compile(r"""^[ \t]*require[ (]+["']sinatra(/base)?["']""", re.MULTILINE)
_RUNS = re.compile(r"^[ \t]*(\w+\.)?run![ \t]*$", re.MULTILINE)
_SERVES = re.compile(r"\b(TCPServer|WEBrick::HTTPServer)\.new\b")
_USUAL = ("app.rb", "main.rb", "server.rb", "web.rb")


def find(sources: Sources, hints: Hints) -> Start:
    if "bin/rails" in sources and "config.ru" in sources:
        return Start(style="app", command=_RAILS)
    if "config.ru" in sources or (sources.is_lone and sources.path.suffix == ".ru"):
        return Start(style="app")
    texts = {file: sources.code(file) or "" for file in sources.search(".rb")}
    if any(_LAMBDA.search(text) for text in texts.values()):
        raise UserError(f"{sources.path} is a Lambda function in Ruby.", "Those run only in Python and Node.")
    if any(_HANDLER.search(text) for text in texts.values()):
        return Start()
    servers = [
        file for file, text in texts.items() if "/" not in file and (_SINATRA.search(text) or _SERVES.search(text))
    ]
    if len(servers := [file for file in _USUAL if file in servers][:1] or servers) > 1:
        raise sources.several("apps", servers)
    for file in servers:
        if _SINATRA.search(texts[file]) and not _RUNS.search(texts[file]):
            return Start("" if sources.is_lone else file, "app")
        return Start(style="app", command="bundle exec " * ("Gemfile" in sources) + shlex.join(["ruby", file]))
    if any("handler" in (sources.code(file) or "handler") for file in sources.files if file.endswith(".rb")):
        return Start()  # The load says whether it has one.
    methods = [name for text in texts.values() for name in _METHOD.findall(text)]
    raise sources.nothing_to_serve("no config.ru, Sinatra app or method `handler`", "METHOD", methods)


def style_of(sources: Sources, entrypoint: str) -> Style:
    if not entrypoint:
        return "app" if "config.ru" in sources or sources.path.suffix == ".ru" else ""
    return "app" if entrypoint.endswith((".ru", ".rb")) or entrypoint[0].isupper() else ""
