"""Serves the files that `collectstatic` would collect, and puts their URLs under each request's mount path."""

from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import LazySettings, settings
from django.contrib.staticfiles import finders
from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler, StaticFilesHandler
from django.contrib.staticfiles.storage import ManifestFilesMixin, staticfiles_storage
from django.core.exceptions import SuspiciousFileOperation
from django.core.files.storage import FileSystemStorage
from django.core.handlers.wsgi import get_path_info
from django.core.management import call_command
from django.http import Http404
from django.urls import get_script_prefix
from django.views import static

from ..handlers import forwarded


def adapt(application: Any, folder: Path, is_asgi: bool) -> Any:
    url = settings.STATIC_URL or ""
    is_local = apps.is_installed("django.contrib.staticfiles") and _is_on_this_site(url)
    is_local = is_local and isinstance(staticfiles_storage, FileSystemStorage)
    if not settings.FORCE_SCRIPT_NAME:
        _mount_urls()
    if not is_local:
        return application
    root = Path(settings.STATIC_ROOT).resolve() if settings.STATIC_ROOT else None
    is_collected = root is not None and root.is_dir() and any(not p.name.startswith(".") for p in root.iterdir())
    if is_collected and any("whitenoise" in name.lower() for name in settings.MIDDLEWARE):
        return application
    needs_manifest = isinstance(staticfiles_storage, ManifestFilesMixin) and not settings.DEBUG
    if needs_manifest and root and not is_collected and root.is_relative_to(folder.resolve()):
        call_command("collectstatic", interactive=False, verbosity=0)  # No page renders without the hashed names.
    files = _Files(url.removeprefix((settings.FORCE_SCRIPT_NAME or "").rstrip("/")), root, folder.resolve())
    return _for_asgi(application, files) if is_asgi else _for_wsgi(application, files)


def _is_on_this_site(url: str) -> bool:
    return url.startswith("/") and not url.startswith("//")


def _mounted(url: Any) -> Any:
    prefix = get_script_prefix()
    if not url or not _is_on_this_site(url) or (url.startswith(prefix) and url != prefix):
        return url
    return prefix + url[1:]


def _mounted_setting(url: Any) -> property:
    return property(lambda _: _mounted(url))


def _mount_urls() -> None:
    """Django caches these with the mount path of their first use, which is none during an import."""
    for name in ("STATIC_URL", "MEDIA_URL"):
        setattr(LazySettings, name, _mounted_setting(getattr(settings, name)))
    plain = FileSystemStorage.base_url.func
    FileSystemStorage.base_url = property(
        lambda storage: _mounted(vars(storage).get("base_url") or plain(storage)),
        lambda storage, url: vars(storage).update(base_url=url),
    )


class _Files:
    def __init__(self, url: str, root: Path | None, folder: Path) -> None:
        self._url, self._root, self._folder = url, root, folder

    def find(self, path: str) -> Path | None:
        """The file for a path below the mount path. Any other request is the project's."""
        name = path.removeprefix(self._url)
        parts = name.split("/")
        if name == path or "\\" in name or any(not part or part[0] == "." or part[-1] == "~" for part in parts):
            return None
        try:
            for found in filter(None, (finders.find(name), self._root and self._root / name)):
                file = Path(found)
                # A static folder that holds the project would give away its settings and its database.
                if file.is_file() and not self._holds_project(_static_folder(file, name)):
                    return file
        except (OSError, ValueError, SuspiciousFileOperation):
            pass
        return None

    def _holds_project(self, static_folder: Path) -> bool:
        marks = ["manage.py", "settings.py"] + ["__init__.py"] * (static_folder.name != "static")
        return self._folder.is_relative_to(static_folder.resolve()) or any((static_folder / m).exists() for m in marks)

    def serve(self, request: Any) -> Any:
        if (file := self.find(request.path_info)) is None:
            raise Http404
        return static.serve(request, file.name, document_root=file.parent)


def _static_folder(file: Path, name: str) -> Path:
    """An entry of STATICFILES_DIRS may give its files a prefix, which is no folder."""
    for prefix, folder in (entry for entry in settings.STATICFILES_DIRS if isinstance(entry, list | tuple)):
        if file.resolve() == Path(folder, name.removeprefix(f"{prefix}/")).resolve():
            return Path(folder)
    return file.parents[name.count("/")]


def _handler(kind: Any, application: Any, files: _Files) -> Any:
    """Django's own handler makes the response, and runs no middleware."""
    handler = kind(application)
    handler._should_handle, handler.serve = lambda path: True, files.serve
    return handler


def _for_wsgi(application: Any, files: _Files) -> Any:
    handler = _handler(StaticFilesHandler, application, files)

    def dispatch(environ: Any, start_response: Any) -> Any:
        is_static = environ["REQUEST_METHOD"] in ("GET", "HEAD") and files.find(get_path_info(environ))
        return (handler if is_static else application)(environ, start_response)

    return dispatch


def _for_asgi(application: Any, files: _Files) -> Any:
    handler = _handler(ASGIStaticFilesHandler, application, files)

    async def dispatch(scope: Any, receive: Any, send: Any) -> None:
        if scope.get("method") in ("GET", "HEAD"):
            whole = scope.copy()
            forwarded.complete_path(whole)
            path = whole["path"].removeprefix(whole["root_path"])
            if files.find(path):
                await handler(scope | {"path": path, "root_path": ""}, receive, send)
                return
        await application(scope, receive, send)

    return dispatch
