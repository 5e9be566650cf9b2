"""A PHP project: a site with a document root, a script, or a handler."""

import re

from fissile.base.errors import UserError
from fissile.client.deploy.detection.sources import Hints, Sources, Start, joined
from fissile.model.resources.function import Style

_FRONT_CONTROLLERS = tuple(f"{root}/index.php" for root in ("public", "web", "public_html", "www", "htdocs"))
_HANDLER = re.compile(r"\bfunction\s+handler\s*\(", re.IGNORECASE)
_HEROKU = re.compile(r"(?:\S*/)?heroku-php-(?:apache2|nginx)((?: +-\w +\S+)*)(?: +(\S+))?")


def find(sources: Sources, hints: Hints) -> Start:
    scripts = [name for name in sources.top_names if name.endswith(".php")]
    default = scripts[0] if len(scripts) == 1 else "index.php"
    if sources.is_lone or _HANDLER.search(sources.code(default) or ""):
        return Start()
    # A site's other files are served, so a script that is deployed as a handler never becomes one unasked.
    if default in sources and hints.earlier and hints.earlier[:3] == ("", "", ""):
        return Start()
    if front := next((name for name in _FRONT_CONTROLLERS if name in sources), None):
        return Start(front, "app")
    if default in sources:
        return Start(style="app" if default == "index.php" else "")
    raise sources.nothing_to_serve("no index.php", "FILE", sources.search(".php"))


def style_of(sources: Sources, entrypoint: str) -> Style:
    return "app" if entrypoint in _FRONT_CONTROLLERS and not _HANDLER.search(sources.code(entrypoint) or "") else ""


def of_command(sources: Sources, command: str) -> Start | None:
    """Heroku's commands for Apache and nginx name a document root, which the PHP environment serves itself."""
    if not (match := _HEROKU.fullmatch(command)):
        return None
    if (front := joined(match[2] or "", "index.php")) not in sources:
        raise UserError(f"{sources.manifest('Procfile')}: its document root has no {front}.", "Give --entry FILE.")
    unused = (f"The Procfile's `{match[1].strip()}` is not used, as no Apache or nginx runs.",)
    return Start(front, "app", notes=unused if match[1] else ())
