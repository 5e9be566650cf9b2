"""A Node project's command or entry point, its style, and whether it needs a build."""

import posixpath
import re
import shlex
from itertools import pairwise
from pathlib import Path

from fissile.client.deploy.detection import lambdas
from fissile.client.deploy.detection.javascript import FRAMEWORKS, PLAIN, SUFFIXES, TYPED, Kind, Scripts
from fissile.client.deploy.detection.sources import Hints, Sources, Start, field, joined, text_field
from fissile.client.packaging.ignoring import Ignores
from fissile.model.resources.function import Style

_MANIFEST = "package.json"
_LOCKS = ("package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml")
_STEMS = ("index", "main", "server", "app", "handler", "lambda")
_USUAL = [joined(folder, stem) for folder in ("", "src", "api", "server", "app") for stem in _STEMS]
_CALLABLE = {Kind.APP, Kind.LAMBDA, Kind.HANDLER}
_NAMES = ("default", "app", "server", "handler", "lambdaHandler", "main")
_RUNNERS = ("node", "nodemon", "tsx", "ts-node", "ts-node-dev", "babel-node")
_TAKES_A_VALUE = ("-r", "--require", "--import", "--loader", "--watch-path", "--env-file", "-e", "--eval")
_EMULATORS = ("serverless", "sls", "sam", "cdk", "wrangler", "netlify", "vercel", "fission", "fissile", "func")
_SERVES_NOTHING = (*_EMULATORS, "echo", "exit", "true", "jest", "mocha", "tsc", "fastly", "deno", "bun")
_TOOL_SCRIPT = re.compile(
    r"(^|/)(\.|static/|public/|assets/|gulpfile\.|Gruntfile\.)|\.(config|conf|test|spec|d|mix)\.\w+$"
)
_STYLES: dict[Kind, Style] = {Kind.APP: "app", Kind.LAMBDA: "lambda"}


def find(sources: Sources, hints: Hints) -> Start:
    return _Search(sources, hints).run()


def style_of(sources: Sources, entrypoint: str) -> Style:
    search = _Search(sources, Hints())
    file, name = search.locate(entrypoint)
    if not file:
        return "app" if entrypoint.endswith(SUFFIXES) and search.script("build") else ""
    exports = search.scripts.exports(file)
    kind = exports.get(name) if name else next((exports[one] for one in _NAMES[:4] if one in exports), None)
    if kind is None and not name and search.scripts.listens_on_import(file):
        return "app"
    return search.style(file, kind or Kind.UNKNOWN)


def has_start(sources: Sources) -> bool:
    return bool(_Search(sources, Hints()).start_words())


def is_program(sources: Sources) -> bool:
    """Whether its package.json describes something to run, and not only tools or assets."""
    search = _Search(sources, Hints())
    listed = any(field(search.package, "dependencies", name) for name in (*FRAMEWORKS, "next"))
    is_started = any(word in _RUNNERS for word in search.start_words()[:1])
    default, scripts = search.default_script(), search.scripts
    is_handler = bool(default and is_own_script(default) and scripts.exports(default))
    usual = filter(None, map(scripts.resolve, _USUAL))
    serves = any(scripts.listens(file) or not _CALLABLE.isdisjoint(scripts.exports(file).values()) for file in usual)
    return listed or is_started or is_handler or serves


def is_own_script(name: str) -> bool:
    """Not a tool's settings, a test, or what browsers load."""
    return not _TOOL_SCRIPT.search(name)


def needs_build(sources: Sources) -> bool:
    package = sources.json(_MANIFEST)
    if sources.has_folder("node_modules") and not _replaces_modules(sources):
        return False
    lists = ("dependencies", "devDependencies", "optionalDependencies", "workspaces")
    scripts = ("build", "install", "postinstall", "prepare")
    asked = [*(field(package, key) for key in lists), *(field(package, "scripts", key) for key in scripts)]
    return any(asked) or bool(field(package, "engines", "node"))


def notes(sources: Sources, *, is_built: bool) -> tuple[str, ...]:
    if is_built or not sources.has_folder("node_modules"):
        return ()
    return ("node_modules is sent as it is, and nothing is installed. To install, ignore it or give --build.",)


def _replaces_modules(sources: Sources) -> bool:
    """A node_modules that nobody chose to send is a laptop's, and may differ from the lock file."""
    folder = sources.path.resolve()
    if Ignores(folder, Path.cwd().resolve()).is_named(folder / "node_modules"):
        return False
    return any(map(sources.manifest, _LOCKS)) or bool(field(sources.json(_MANIFEST), "scripts", "build"))


class _Search:
    def __init__(self, sources: Sources, hints: Hints) -> None:
        self.sources, self.hints, self.scripts = sources, hints, Scripts(sources)
        self.package = sources.json(_MANIFEST)
        self.top = [name for name in sources.top_names if sources.is_lone or name.endswith(PLAIN)]

    def run(self) -> Start:
        declared = (self._handler, self._npm_start, self._main)
        for step in (*declared, self._earlier, self._usual, self._anywhere, self._last_resort):
            if found := step():
                return found
        files = [file for file in self.sources.search(*SUFFIXES) if is_own_script(file)][:20]
        seen = [self._entry(file, name) for file in files for name in self.scripts.exports(file)]
        raise self.sources.nothing_to_serve("no app, handler or server to start", "FILE.EXPORT", seen)

    def script(self, name: str) -> str:
        return text_field(self.package, "scripts", name)

    def start_words(self) -> list[str]:
        """The last command of `npm start`, from its program on. Nothing if that can serve no call."""
        line, words = self.script("start"), []
        for _ in range(5):
            words = [word.strip("\"'") for word in re.split(r"&&|;", line)[-1].split()]
            while words and ("=" in words[0] or words[0] in ("cross-env", "npx", "exec", "env")):
                del words[0]
            if words[:1] not in (["npm"], ["yarn"], ["pnpm"]) or not (line := self.script(words[-1])):
                break
        return [] if not words or words[0] in _SERVES_NOTHING else words

    def default_script(self, *, or_first: bool = False) -> str | None:
        """The one that the Node environment loads with no entry point."""
        if len(self.top) == 1:
            return self.top[0]
        stems = [joined(text_field(self.package, "main")), "index", "main"]
        names = [stem + suffix for stem in stems if stem for suffix in (*PLAIN, "")] + self.top[:or_first]
        return next((name for name in names if name in self.sources), None)

    def locate(self, entrypoint: str) -> tuple[str | None, str]:
        """Its source file and its export."""
        path, name = entrypoint, ""
        if "." in posixpath.basename(entrypoint) and not entrypoint.endswith(SUFFIXES):
            path, _, name = entrypoint.rpartition(".")
        if self.sources.is_lone:
            return self.top[0], name or (path if path in self.scripts.exports(self.top[0]) else "")
        return self.scripts.source_of(joined(path)) if path else self.default_script(or_first=True), name

    def style(self, file: str, kind: Kind) -> Style:
        if kind is Kind.LAMBDA:
            return lambdas.style_in(" ".join(map(self.scripts.text, self.scripts.reachable(file))))
        return _STYLES.get(kind, "")

    def _handler(self) -> Start | None:
        """A handler in Fission's style stays one, as its start script is at most a way to try it."""
        file = self.default_script()
        if not file or self.scripts.exports(file).get("default") is not Kind.HANDLER or self.hints.style:
            return None
        note = f"{file} exports a handler, so `npm start` is not run. To run it, give --command 'npm start'."
        return Start(notes=(note,) if self.start_words() else ())

    def _npm_start(self) -> Start | None:
        if self.hints.style not in (None, "app") or not (words := self.start_words()):
            return None
        if words == ["nest", "start"] and (built := self.script("start:prod")):  # `nest start` compiles first.
            return Start(style="app", command=built)
        path = self._run_by(words)
        if path is not None and (file := self.scripts.source_of(path)):
            reads_port = self.scripts.mentions(file, r"\bPORT\b")
            if not self.scripts.listens(file):
                found = None if reads_port and not self._has(file, Kind.APP) else self._in(path, or_unknown=True)
                if found or self._has(self.default_script(or_first=True), Kind.HANDLER):
                    return found
            elif not reads_port and self.script("start").split() == words[:2] and (found := self._in(path)):
                return found  # Its port is fixed, and an app is served whatever port it asks for.
        return Start(style="app", command="npm start")

    def _run_by(self, words: list[str]) -> str | None:
        if words[0] not in _RUNNERS:
            return None
        pairs = pairwise(words)
        paths = (word for before, word in pairs if before not in _TAKES_A_VALUE and word[:1] != "-" and word != "watch")
        return joined(next(paths, ".")) or self._declared_main() or "index"

    def _main(self) -> Start | None:
        return self._first_of([main]) if (main := self._declared_main()) else None

    def _earlier(self) -> Start | None:
        if not (earlier := self.hints.earlier) or earlier.command or not (entry := earlier.entrypoint):
            return None
        file, name = self.locate(entry)
        if file and name and (kind := self.scripts.exports(file).get(name)) in _CALLABLE:
            is_there = self.sources.is_lone or self.script("build") or self.scripts.resolve(entry.rpartition(".")[0])
            return Start(entry, self.style(file, kind)) if is_there and self._is_wanted(kind) else None
        return self._in(entry) if file and not name else None

    def _usual(self) -> Start | None:
        only = [name for name in self.top if len(self.top) == 1 and is_own_script(name)]
        return self._first_of(self.top if self.sources.is_lone else [*only, *_USUAL])

    def _first_of(self, paths: list[str]) -> Start | None:
        default = self.default_script()
        return next(filter(None, (self._in(path, or_unknown=self._is_default(path, default)) for path in paths)), None)

    def _anywhere(self) -> Start | None:
        if self._has(self.default_script(or_first=True), Kind.HANDLER) and not self.hints.style:
            return Start()
        files = [file for file in self.sources.search(*SUFFIXES, "bin/www") if is_own_script(file)]
        found = {file: start for file in files if (start := self._in(file))}
        inner = {other for file in found for other in self.scripts.reachable(file)[1:]}
        outer = [start for file, start in found.items() if file not in inner] or list(found.values())
        if len(outer) > 1:
            raise self.sources.several("apps or handlers", (one.entrypoint or one.command for one in outer))
        return outer[0] if outer else None

    def _last_resort(self) -> Start | None:
        """Where reading cannot tell, the environment says what is wrong."""
        if self.hints.style is not None:
            return _Search(self.sources, Hints()).run()
        main = self._declared_main()
        if "/" in main and self.script("build") and not self.scripts.source_of(main):
            return Start(main, "app")
        if not (file := self.default_script(or_first=True)) or not (self.sources.is_lone or is_own_script(file)):
            return None
        exports, text = self.scripts.exports(file), self.scripts.text(file)
        if len(exports) == 1 and self._has(file, Kind.UNKNOWN, name := next(iter(exports))) and name in _NAMES:
            return Start("" if name == "default" else self._entry(file, name))
        return Start() if not exports and re.search(r"\b(exports?|throw)\b", text) else None

    def _in(self, path: str, *, or_unknown: bool = False) -> Start | None:
        """What there is to serve in the file that this path is, or is built from."""
        if not (file := self.scripts.source_of(path)):
            return None
        if not self.script("build") or (not path.endswith(PLAIN) and self.scripts.resolve(path)):
            path = self.scripts.resolve(path) or file
        elif not path.endswith(SUFFIXES):
            path += ".js"
        exports = {name: kind for name, kind in self.scripts.exports(file).items() if self._is_wanted(kind)}
        known = [name for name, kind in exports.items() if kind in _CALLABLE]
        listens = self.hints.style in (None, "app") and self.scripts.listens(file)
        if listens:  # Its other exports are the server's parts.
            known = [name for name in known if exports[name] is not Kind.HANDLER or name == "default"]
        elif or_unknown and exports.get("default") is Kind.UNKNOWN:
            known = ["default"]
        known = [name for name in _NAMES if name in known][:1] or known
        if len(known) > 1 and not listens:
            raise self.sources.several("apps or handlers", (self._entry(path, name) for name in known))
        if len(known) == 1:
            name, style = known[0], self.style(file, exports[known[0]])
            is_found_alone = self.sources.is_lone or (not style and path == self.default_script(or_first=True))
            return Start("" if name == "default" and is_found_alone else self._entry(path, name), style)
        if listens and self.scripts.listens_on_import(file):
            return Start("" if self.sources.is_lone else path, "app")
        if listens:
            return Start(style="app", command=shlex.join(["tsx" if path.endswith(TYPED) else "node", path]))
        return None

    def _entry(self, path: str, name: str) -> str:
        return path if name == "default" else f"{posixpath.splitext(path)[0]}.{name}"

    def _declared_main(self) -> str:
        exported = field(self.package, "exports")
        for keys in (["."], ["node", "import", "require", "default"], ["default"]):
            exported = next(filter(None, (field(exported, key) for key in keys)), exported)
        return joined(text_field(self.package, "main") or (exported if isinstance(exported, str) else ""))

    def _is_default(self, path: str, default: str | None) -> bool:
        return self.sources.is_lone or (default is not None and self.scripts.resolve(path) == default)

    def _has(self, file: str | None, kind: Kind, name: str = "default") -> bool:
        return file is not None and self.scripts.exports(file).get(name) is kind

    def _is_wanted(self, kind: Kind) -> bool:
        wanted = self.hints.style
        return wanted is None or wanted.removesuffix("-v1") == _STYLES.get(kind, "")
