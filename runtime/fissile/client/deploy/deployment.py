"""One deploy of a Source, as `deploy`, `dev` and the pytest fixture make it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import convert, structs

from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.api import Api, view
from fissile.client.deploy import (
    applied,
    envfile,
    envsecrets,
    fdk,
    fields,
    guarding,
    guesses,
    origins,
    releasing,
    steps,
)
from fissile.client.deploy.config import Config, SecretKey, of_template
from fissile.client.deploy.fields import Fields
from fissile.client.deploy.projects import Choices
from fissile.client.deploy.sources import Source
from fissile.client.deploy.triggers import Triggers
from fissile.model.fn import stored
from fissile.model.fn.objects import RANGES
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER, SECRET, TIME_TRIGGER, Kind
from fissile.model.resources.httptrigger import HTTPTriggerSpec
from fissile.model.resources.revision import digest
from fissile.model.schema.fields import Json


class Deployed(NamedTuple):
    triggers: list[tuple[Kind[Any], str]]  # to wait for
    routes: list[HTTPTriggerSpec]  # the main one first
    schedule: str


@dataclass
class Deployment:
    """Making one reads and checks. `write` then changes the target."""

    api: Api
    namespace: str
    name: str
    function: Json | None  # as it is before
    source: Source
    report: steps.Report
    warn: steps.Report
    # Settings until the next deploy, as `dev` gives them. Its env file counts only where no other is declared.
    overlay: Config = Config()  # noqa: RUF009
    afresh: bool = False  # whether earlier choices and variables go, as between tests

    def __post_init__(self) -> None:
        self._last = applied.read(self.function) or applied.Applied()
        if self.function and self._last.is_app is None:
            self._last = structs.replace(self._last, is_app=view(FUNCTION, self.function).spec.preserves_host)
        self._triggers = Triggers(
            self.api, self.namespace, self.name, self.function, self.source.origin, bool(self._last.is_app)
        )
        self._secret: Json | None = None
        file, given, overlay, replaces_env = self._with_env_file()
        self._overlay = fields.of_config(overlay)
        earlier = guesses.read_live(self.api, None if self.afresh else self.function)
        self._merge(file, given, earlier.choices, replaces_env)
        self.resolved = self._resolve(earlier)
        # Which of a template's functions this is, and so its settings, is known only now.
        file = file.over(of_template(self.resolved.project))
        route, declared, kept = self._merge(file, given, earlier.choices, replaces_env)
        if kept:
            self._say_kept(kept)
        self._timer = self._triggers.plan_timer(self._changes)
        self._route = None
        if not self.source.func_file:
            self._route = self._triggers.plan_route(route, self.resolved.project.is_app, self._changes, declared)
        for key in (
            guarding.left_on(route["spec"], self._changes) if route and self._route and self._route.wanted else ()
        ):
            self.warn(
                f'The route keeps its {key}, though that is no longer declared. To remove it, set {key} = "none".'
            )

    def write(self, wait: Callable[[], object]) -> Deployed:
        """`wait` returns once the Function serves. Until then, the version before it keeps its route and schedule."""
        self._triggers.mark_own_route()
        is_guarded_now = self._route is not None and self._triggers.guard_first(self._route)
        if self.function:
            releasing.set_canary_first(self.api, self.function, self._changes[releasing.CANARY])
        with self._storing_secret():
            waited, routes = self._write_function()
        if self.function is None:
            deployed = self._write_triggers(waited, routes)
            wait()
            return deployed
        self._record(None)
        try:
            wait()
        except BaseException:
            if any(change and change.alters for change in (self._route, self._timer)):
                guarded = " The route has its new auth already." * is_guarded_now
                self.warn(f"The route and the schedule stay as they were, until a deploy succeeds.{guarded}")
            raise
        return self._write_triggers(waited, routes)

    def _merge(
        self, file: Config, given: Config, earlier: Choices, replaces_env: bool
    ) -> tuple[Json | None, Fields, list[str]]:
        """Works out the changes. Gives the route that they are about, what is declared, and the keys that give way."""
        if self.afresh:
            file = given.over(file)
            is_unrouted = file.route is None and not (file.prefix or self.source.func_file or self._triggers.routes)
            given = file._replace(route=True) if is_unrouted else file
        self._file, flags, declared = map(fields.of_config, (file, given, given.over(file)))
        route = None if self.source.func_file else self._triggers.route(flags, self._file)

        live = fields.of_function(self.function["spec"]) if self.function else {}
        undone = applied.without_overlay(self.function, live)
        live |= undone | fields.of_choices(earlier) | _of_triggers(route, self._triggers.timer)
        changes, kept = applied.merge(self._file, self._last, live, self._fingerprint)
        if replaces_env:
            changes |= {key: self._file.get(key) for key, value in live.items() if self._is_from_env_file(value)}
        if described := self.source.func_file:  # what a variable had hidden
            under = fields.of_config(Config(variables=described.app.config | described.fn.config))
            changes |= {key: under[key] for key, value in changes.items() if value is None and key in under}
        self._outranked = {key for key in self._file if key in flags or key not in declared or key not in changes}
        self._changes = undone | {key: value for key, value in changes.items() if key not in self._outranked} | flags
        # Unlike other flags, --canary is about one deploy.
        self._changes[releasing.CANARY] = None if self.overlay.canary is False else declared.get(releasing.CANARY)
        return route, declared, [key for key in kept if key in declared and key not in self._changes]

    def _write_triggers(self, waited: list[tuple[Kind[Any], str]], routes: list[HTTPTriggerSpec]) -> Deployed:
        route = None
        if self._route and (route := self._route.write(self.api)):
            waited, routes = [(HTTP_TRIGGER, route["metadata"]["name"])], [view(HTTP_TRIGGER, route).spec]
        elif self._route:
            self._say_other_routes()
        if (timer := self._timer.write(self.api)) and "schedule" in self._changes:
            waited.append((TIME_TRIGGER, self.name))
        self._record(_of_triggers(route, timer))
        return Deployed(waited, routes, timer["spec"]["cron"] if timer else "")

    def _write_function(self) -> tuple[list[tuple[Kind[Any], str]], list[HTTPTriggerSpec]]:
        """Gives the triggers and the paths that a func.yaml has."""
        api, project = self.api, self.resolved.project
        private = [self.source.path / one for one in self._last.env_files]
        if not self.source.func_file:
            steps.put_function(api, self.namespace, self.name, project, self._edit, self.report, private)
            return [], []
        fn = self.source.func_file.with_code(project)
        made = fdk.deploy(
            api, self.namespace, fn, self._edit, self.report, keep_variables=not self.afresh, private=private
        )
        routes = [convert(manifests.route(self.name, path), HTTPTriggerSpec) for path in made.paths]
        return [(HTTP_TRIGGER, name) for name in made.routes], routes

    def _with_env_file(self) -> tuple[Config, Config, Config, bool]:
        """The file's, the given and the overlay's settings, of which one gets the env file's variables.

        The last is whether these replace those of an earlier env file.
        """
        file, given, overlay = self.source.project_file.config, self.source.given, self.overlay
        stated = digest(self._inside(file.env_file) or Path(file.env_file).name) if file.env_file else ""
        if given.env_file is not None:
            is_outranked = not given.env_file or Path(given.env_file).resolve() != Path(file.env_file or "").resolve()
        else:
            is_outranked = stated == self._last.outranked_env_file and not self.afresh
        inside = filter(None, (self._inside(one.env_file) for one in (file, given)))
        env_files = sorted({*self._last.env_files, *inside})
        self._last = structs.replace(self._last, env_files=env_files, outranked_env_file=stated * is_outranked)
        if self.source.func_file and overlay.timeout:
            overlay = overlay._replace(timeout=min(overlay.timeout, RANGES["timeout"][1]))

        if given.env_file is not None:
            read = self._read_env(given.env_file)
            return file if is_outranked else read.over(file), given.over(read), overlay, True
        if file.env_file and not is_outranked:
            return self._read_env(file.env_file).over(file), given, overlay, True
        if file.env_file:
            self._say_kept(["env_file"])
        elif overlay.env_file:
            unasked = self._read_env(overlay.env_file, but=given.variables.__contains__)
            self.report(f"Using the variables of {overlay.env_file}")
            overlay = overlay.over(unasked)
        elif (unused := envfile.beside(self.source.path)).is_file() and not self.afresh:
            self.report(f"{unused} is not used. `--env-file {unused}` puts its present values into a Secret.")
        return file, given, overlay, False

    def _read_env(self, path: Path | str, but: Callable[[str], bool] = lambda name: False) -> Config:
        read = envfile.read(Path(path), self.warn) if path else {}
        if not (values := {name: value for name, value in read.items() if not but(name)}):
            return Config()
        self._secret = envsecrets.draft(self.api, self.namespace, self.name, values)
        return Config(variables={name: SecretKey(self._secret["metadata"]["name"], name) for name in values})

    def _inside(self, file: Path | str | None) -> str:
        """Its path in the project, if it is there."""
        if file and self.source.path.is_dir():
            with suppress(ValueError):
                return Path(file).resolve().relative_to(self.source.path.resolve()).as_posix()
        return ""

    def _is_from_env_file(self, value: object) -> bool:
        return envsecrets.is_of(self.name, fields.secret_of(value))

    def _fingerprint(self, value: object) -> str:
        """One new value renames the Secret for all variables, which is no edit of the others."""
        return "env_file" if self._is_from_env_file(value) else digest(value)

    def _resolve(self, earlier: guesses.DeployedFunction) -> guesses.ResolvedChoices:
        given = Choices(*map(self._changes.get, fields.CHOICES))
        pairs = zip(fields.CHOICES, earlier.choices, strict=True)
        kept: list[Any] = [None if self._changes.get(key, "") is None else value for key, value in pairs]
        earlier = earlier._replace(choices=Choices(*kept))
        if described := self.source.func_file:
            return guesses.resolve_fn(self.api, self.namespace, self.source.path, given, earlier, described.entrypoint)
        return guesses.resolve(self.api, self.namespace, self.source.path, given, earlier)

    def _edit(self, raw: Json) -> None:
        spec = raw["spec"]
        if self.afresh:  # those from Fn's objects, such as a func.yaml's config, stay
            staying = (raw["metadata"].get("annotations") or {}).get(stored.VARIABLES, "").split()
            gone = (fields.VARIABLE + one["name"] for one in spec.get("env") or () if one["name"] not in staying)
            fields.write_function(spec, self.namespace, dict.fromkeys(gone))
        # A new Function is edited twice, and the first overlay must not pass for its own settings.
        undone = {} if self.function else applied.without_overlay(raw, fields.of_function(spec))
        fields.write_function(spec, self.namespace, undone | self._changes)
        overlay = fields.of_project(self.resolved.project, spec) | self._overlay  # so the next deploy decides anew
        applied.write_overlay(raw, fields.of_function(spec), overlay)
        fields.write_function(spec, self.namespace, overlay)
        origins.record(raw, self.source.origin)
        guesses.record(raw, self.resolved.guessed)
        applied.write(raw, self._last)

    def _record(self, triggers: Fields | None) -> None:
        """After what it records, so that a deploy that is cut short is made again. None keeps the triggers' record."""
        project = self.resolved.project

        def edit(raw: Json) -> None:
            live = fields.of_function(raw["spec"])
            live |= applied.without_overlay(raw, live) | fields.of_choices(project.choices) | (triggers or {})
            record = applied.recorded(self._file, live, self._outranked, self._fingerprint)
            if triggers is None:
                record = {key: one for key, one in record.items() if key not in fields.TRIGGERS}
                record |= {key: one for key, one in self._last.fields.items() if key in fields.TRIGGERS}
            is_app = self._last.is_app if triggers is None else project.is_app
            applied.write(raw, structs.replace(self._last, fields=record, is_app=is_app))

        function = self.api.update(FUNCTION, self.namespace, self.name, edit)
        envsecrets.collect(self.api, function, self._secret["metadata"]["name"] if self._secret else "")

    @contextmanager
    def _storing_secret(self) -> Iterator[None]:
        """A new one does not outlive a deploy that fails before the Function has it."""
        if self._secret is None or "uid" in self._secret["metadata"]:
            yield
            return
        name = self.api.create(SECRET, self._secret)["metadata"]["name"]
        try:
            yield
        except BaseException:
            with suppress(UserError):
                if name not in envsecrets.users(self.api, self.namespace):
                    self.api.delete(SECRET, self.namespace, name)
            raise

    def _say_kept(self, keys: list[str]) -> None:
        file = self.source.project_file.path or "the template"
        self.report(f"Not as in {file}, but as a flag or another command last set it: {', '.join(keys)}")

    def _say_other_routes(self) -> None:
        removed = self._route and self._route.live and self.name
        if others := [name for name in self._triggers.routes if name != removed]:
            hint = "`fissile route delete` removes one."
            self.warn(f"Routes that `deploy` did not make still lead to {self.name!r}: {', '.join(others)}. {hint}")


def _of_triggers(route: Json | None, timer: Json | None) -> Fields:
    return fields.of_route(route and route["spec"]) | {"schedule": timer and timer["spec"]["cron"]}
