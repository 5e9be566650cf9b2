"""The names of the built-in environments, and which image names stand for them."""

LANGUAGES = ("python", "node", "bash", "ruby", "php", "go")
SYMBOLIC_PREFIX = "builtin:"
PYTHON_VERSIONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
# The built-ins for one version of Python, by the names of their Environments, which can have no dot.
VARIANTS = {f"python-{version.replace('.', '-')}": f"python-{version}" for version in PYTHON_VERSIONS}
# A node answers here with the release of each Python built-in that it has. A cluster's install lists them.
PYTHONS_PATH, PYTHONS_KEY = "/pythons", "pythons"

_STOCK_REPOSITORIES = ("fission/", "docker.io/fission/", "index.docker.io/fission/", "ghcr.io/fission/")
_STOCK_LANGUAGES = {"binary": "bash", "nodejs": "node", "python-fastapi": "python"} | {name: name for name in LANGUAGES}


def language_of(environment: str) -> str | None:
    """By the name of a built-in Environment, such as `node` or `python-3-12`."""
    return environment if environment in LANGUAGES else "python" if environment in VARIANTS else None


def symbolic_image(name: str) -> str:
    """What an Environment names to get this install's own image, such as `python` or `python-builder`."""
    return SYMBOLIC_PREFIX + name


def builtin_for(image: str, *, stock: bool) -> str | None:
    """The built-in (`python`, `python-builder`...) that an image stands for. `stock` takes Fission's names too."""
    if image.startswith(SYMBOLIC_PREFIX):
        name = image.removeprefix(SYMBOLIC_PREFIX)
        return name if name.removesuffix("-builder") in (*LANGUAGES, *VARIANTS.values()) else None
    repository = image.partition("@")[0].partition(":")[0]
    folder, _, name = repository.rpartition("/")
    if not stock or (folder and f"{folder}/" not in _STOCK_REPOSITORIES):
        return None
    for marker, suffix in (("-env", ""), ("-builder", "-builder")):
        language, found, _variant = name.partition(marker)
        if found and language in _STOCK_LANGUAGES:
            return _STOCK_LANGUAGES[language] + suffix
    return None
