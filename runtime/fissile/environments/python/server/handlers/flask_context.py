"""Lazy Flask contexts, which cost nothing until a handler uses them.

They are real contexts whose construction waits for the first attribute that anybody asks for. That leans on
Flask's private parts, so they serve only the Flask that this server came with, and only while nothing has hooked
into it. Everything else takes Flask's ordinary path.
"""

from collections.abc import Callable
from typing import Any

import flask
from flask.ctx import AppContext, RequestContext
from werkzeug.routing import Rule

from .wsgi import Environ

_app_variable: Any = getattr(flask.globals, "_cv_app", None)
_request_variable: Any = getattr(flask.globals, "_cv_request", None)
_ENTRY_POINTS = ("__call__", "wsgi_app", "full_dispatch_request")
_UNPATCHED = [getattr(flask.Flask, name) for name in _ENTRY_POINTS]
_SIGNALS = [value for value in vars(flask.signals).values() if hasattr(value, "receivers")]


def can_defer(app: flask.Flask) -> bool:
    hooks = (app.before_request_funcs, app.after_request_funcs, app.teardown_request_funcs)
    return (
        _request_variable is not None
        and type(app) is flask.Flask
        and [getattr(flask.Flask, name) for name in _ENTRY_POINTS] == _UNPATCHED
        and "wsgi_app" not in vars(app)
        and not any(hooks)
        and not app.debug
        and not app.teardown_appcontext_funcs
        and not any(signal.receivers for signal in _SIGNALS)
    )


class _DeferredAppContext(AppContext):
    def __init__(self, app: flask.Flask) -> None:
        self.app = app

    def __getattr__(self, name: str) -> Any:
        if "g" not in vars(self):
            super().__init__(self.app)
        return object.__getattribute__(self, name)


class DeferredContext(RequestContext):
    def __init__(self, app: flask.Flask, rules: list[Rule], make_environ: Callable[[], Environ]) -> None:
        self.app = app
        self._rules = rules
        self._make_environ = make_environ
        self._built = False

    def __getattr__(self, name: str) -> Any:
        if not self._built:
            self._build()
        if name == "url_adapter":  # It costs more than all the rest, and only `url_for` wants it.
            self.url_adapter = self.app.create_url_adapter(self.request)
        elif name == "_session":
            sessions = self.app.session_interface
            session = sessions.open_session(self.app, self.request)
            self._session = sessions.make_null_session(self.app) if session is None else session
        return object.__getattribute__(self, name)

    def _build(self) -> None:
        self.request = request = self.app.request_class(self._make_environ())
        request.json_module = self.app.json
        below_root, root = self._rules
        path = request.path[1:]
        request.url_rule, request.view_args = (below_root, {"path": path}) if path else (root, {})
        self.flashes = None
        self._after_request_functions = []
        self._cv_tokens = [self._tokens]  # A nested push and pop must not take itself for the last.
        self._built = True

    def copy(self) -> RequestContext:
        return RequestContext(self.app, self.request.environ, self.request, self._session)

    def begin(self) -> None:
        self._tokens: Any = (_request_variable.set(self), _app_variable.set(_DeferredAppContext(self.app)))

    def end(self) -> None:
        _request_variable.reset(self._tokens[0])
        _app_variable.reset(self._tokens[1])
        self._tokens = None
        if self._built:
            self._cv_tokens.clear()
            self.request.close()
            self.request.environ["werkzeug.request"] = None

    def leaves_reply_alone(self) -> bool:
        """Whether Flask would have nothing to add to the handler's result: no callback, no session cookie."""
        return not self._built or not (self._after_request_functions or self.app.secret_key)
