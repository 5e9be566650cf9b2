"""The names of the built-in environments, and which image names stand for them."""

LANGUAGES = ("python", "node", "bash", "ruby", "php", "go")
SYMBOLIC_PREFIX = "builtin:"

_STOCK_REPOSITORIES = ("fission/", "docker.io/fission/", "index.docker.io/fission/", "ghcr.io/fission/")
_STOCK_LANGUAGES = {"binary": "bash", "nodejs": "node", "python-fastapi": "python"} | {name: name for name in LANGUAGES}


def symbolic_image(name: str) -> str:
    """What an Environment names to get this install's own image, such as `python` or `python-builder`."""
    return SYMBOLIC_PREFIX + name


def builtin_for(image: str, *, stock: bool) -> str | None:
    """The built-in (`python`, `python-builder`...) that an image stands for. `stock` takes Fission's names too."""
    if image.startswith(SYMBOLIC_PREFIX):
        name = image.removeprefix(SYMBOLIC_PREFIX)
        return name if name.removesuffix("-builder") in LANGUAGES else None
    repository = image.partition("@")[0].partition(":")[0]
    folder, _, name = repository.rpartition("/")
    if not stock or (folder and f"{folder}/" not in _STOCK_REPOSITORIES):
        return None
    for marker, suffix in (("-env", ""), ("-builder", "-builder")):
        language, found, _variant = name.partition(marker)
        if found and language in _STOCK_LANGUAGES:
            return _STOCK_LANGUAGES[language] + suffix
    return None
