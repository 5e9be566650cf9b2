"""A Django project, by the settings that its manage.py names."""

import posixpath
import re
import shlex
from typing import NamedTuple

from fissile.client.deploy.detection.python_modules import Modules, folders_above
from fissile.client.deploy.detection.sources import MAX_FOLLOWED_FILES, Start, joined

_SETTINGS_MODULE = re.compile(r"""DJANGO_SETTINGS_MODULE["'\]\s]{1,80}[,=]\s{0,80}["']([\w.]+)["']""")
_MODULE = re.compile(r"""["'](\w+\.[\w.]+)["']""")
_HOSTS = re.compile(
    r"""^ALLOWED_HOSTS *= *[\[(]((?:\s*["'][^"'\n]*["']\s*(?:,|(?=[\])])))*)\s*[\])] *$""", re.MULTILINE
)
_OF_A_LAPTOP = frozenset(
    {"", "localhost", ".localhost", "127.0.0.1", "0.0.0.0", "[::1]", "::1"}
)  # the server adds its own hosts to these
_SQLITE = re.compile(r"^[^#\n]*(backends\.sqlite3|sqlite:///)", re.MULTILINE)
_SERVER = re.compile(r"^[^#\n]*(postg|mysql|oracle|mssql|database_url|db_engine|\.db(_url)?\()", re.MULTILINE | re.I)


class Site(NamedTuple):
    root: str  # the folder of manage.py
    settings: str  # the file
    text: str  # of the settings, and then of those that they import


def sites(modules: Modules) -> list[Site]:
    """Those that are nearest to the top."""
    found = []
    for file in modules.sources.search("manage.py"):
        root, name = posixpath.split(file)
        if name != "manage.py" or "DJANGO_SETTINGS_MODULE" not in (text := modules.sources.code(file) or ""):
            continue
        # Where it chooses among several, the last is what holds with no variable set.
        named = _SETTINGS_MODULE.findall(text) or _MODULE.findall(text)[::-1]
        files = (modules.file_of(one, [root, joined(root, "src")]) for one in named)
        if settings := next(filter(None, files), None):
            found.append(Site(root, settings, _with_imported(modules, settings)))
    return [site for site in found if _depth(site.root) == _depth(found[0].root)]


def application(modules: Modules, site: Site) -> tuple[str, str] | None:
    """Its file and its name. WebSockets need the ASGI one, which a project declares only if it uses it."""
    for setting in ("ASGI_APPLICATION", "WSGI_APPLICATION"):
        named = re.search(rf"""^{setting}\s*=\s*["']([\w.]+)\.(\w+)["']""", site.text, re.MULTILINE)
        if named and (file := modules.file_of(named[1], [site.root, joined(site.root, "src")])):
            return file, named[2]
    beside = (joined(folder, name) for folder in folders_above(site.settings)[::-1] for name in ("wsgi.py", "asgi.py"))
    return next(((file, "application") for file in beside if file in modules.sources), None)


def notes(modules: Modules) -> tuple[str, ...]:
    return tuple(
        f"{site.settings} names a SQLite database. What is written to it lasts only as long as a worker,"
        f" and each worker has its own{'' if _SERVER.search(site.text) else ', so by default it gets one at most'}."
        " Use a database server for data that must stay."
        for site in sites(modules)[:1]
        if _SQLITE.search(site.text)
    )


def with_static_files(modules: Modules, start: Start) -> Start:
    """Heroku runs `collectstatic` before a Procfile's processes, so a project that serves those files leaves it out."""
    is_done = "collectstatic" in start.command or any(n.endswith("/staticfiles.json") for n in modules.sources.files)
    for site in sites(modules)[:1]:
        settings = re.sub("#.*", "", site.text)
        # With a remote storage, it would write to the user's bucket.
        is_local = "STATIC_ROOT" in settings and "storages.backends" not in settings
        if is_local and not is_done and re.search("whitenoise|ManifestStaticFilesStorage", settings):
            collect = f"python {shlex.quote(joined(site.root, 'manage.py'))} collectstatic --noinput -v 0"
            note = "`collectstatic` runs each time that a worker starts."
            return start._replace(command=f"{collect} || exit; {start.command}", notes=(*start.notes, note))
    return start


def has_only_sqlite(modules: Modules) -> bool:
    return any(_SQLITE.search(site.text) and not _SERVER.search(site.text) for site in sites(modules)[:1])


def allowed_hosts(modules: Modules) -> tuple[str, ...]:
    """Where the settings have one literal list of them. Otherwise none."""
    text = re.sub("#.*", "", "".join(site.text for site in sites(modules)[:1]))
    if text.count("ALLOWED_HOSTS") != 1 or not (listed := _HOSTS.search(text)):
        return ()
    hosts = tuple(re.findall(r"""["']([^"']*)["']""", listed[1].lower()))
    return () if "*" in hosts or _OF_A_LAPTOP.issuperset(hosts) else hosts


def _depth(folder: str) -> int:
    return folder.count("/") + bool(folder)


def _with_imported(modules: Modules, file: str) -> str:
    files = [file]
    for one in files:  # It grows.
        found = (modules.imported_file(one, star) for star in modules[one].stars)
        files += [other for other in found if other and other not in files][: MAX_FOLLOWED_FILES - len(files)]
    return "\n".join(modules[one].text for one in files)
