"""Installs a manifest's dependencies into a folder.

A lock file is checked and exported by its own tool. uv installs the export, so that the build's index stands in for
PyPI whatever addresses the lock file holds, and the lock's hashes are verified.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from . import manifests, versions
from . import tools as running
from .files import BuildError, read_text, read_toml, table, tables, top_files
from .manifests import Manifest, normalized
from .tools import Tools

_EXACT_PYTHON = re.compile(rb"""(?m)^((?:requires-)?python\s*=\s*["'])=*\s*(3\.\d+)(?:\.\d+)?(?=["'])""")


def install(manifest: Manifest, source: Path, target: Path, tools: Tools) -> None:
    if manifest.kind == "uv":
        _install_uv(source, target, tools)
    elif manifest.kind == "poetry":
        _install_poetry(manifest, source, target, tools)
    elif manifest.kind == "pipenv":
        _install_pipenv(manifest, source, target, tools)
    else:
        with any_patch_release(source):
            tools.install(source, target, *(("-e", ".") if manifest.kind == "package" else ("-r", manifest.file)))
        _keep_pkg_resources(manifest, source, target, tools)
    if manifest.export:
        _install_rest(manifest.export, source, target, tools)


def _keep_pkg_resources(manifest: Manifest, source: Path, target: Path, tools: Tools) -> None:
    """Older libraries, such as Gunicorn 20, ask for any setuptools to get this module. Its newest lack it."""
    is_missing = (target / "setuptools").is_dir() and not (target / "pkg_resources").exists()
    if is_missing and not re.search(r"(?im)^\s*setuptools\s*[=<>~]", read_text(manifest.file)):
        with suppress(BuildError):  # A private index may have no such release.
            tools.install(source, target, "--no-deps", "setuptools<81", quiet=True)


def _install_rest(export: Path, source: Path, target: Path, tools: Tools) -> None:
    """An export may have been made with an extra or a group. What the lock installed keeps its version."""

    def installed() -> set[str]:
        return {normalized(path.name.partition("-")[0]) for path in target.glob("*.dist-info")}

    lines, before = _lines("\n".join(manifests.requirement_lines(export))), installed()
    own = normalized(str(table(read_toml(top_files(source).get("pyproject.toml")), "project").get("name")))
    if rest := [line for line in lines if manifests.requirement_name(line) not in ("", own, *before)]:
        options = [line for line in lines if re.match(r"-f|--(?!editable|constraint)", line)]
        (listed := source / ".fissile-requirements.txt").write_text("\n".join([*options, *rest]), encoding="utf-8")
        tools.install(source, target, "-r", listed)
        if added := sorted(installed() - before):
            print(f"{export.name} adds {', '.join(added)}")


@contextmanager
def any_patch_release(folder: Path) -> Iterator[None]:
    """uv holds a project to an exact `requires-python`, where a deploy takes any release of that minor version."""
    files = [file for name in ("pyproject.toml", "uv.lock") if (file := folder / name).is_file()]
    saved = {file: content for file in files if _EXACT_PYTHON.search(content := file.read_bytes())}
    try:
        for file, content in saved.items():
            file.write_bytes(_without_patch(content))
        yield
    finally:
        for file, content in saved.items():
            file.write_bytes(content)


def _without_patch(content: bytes) -> bytes:
    return _EXACT_PYTHON.sub(rb"\1==\2.*", content)


def _install_uv(source: Path, target: Path, tools: Tools) -> None:
    export = target.with_name("export.txt")
    command = ["export", "--quiet", "--locked", "--no-dev", "--all-packages", "--no-emit-project"]
    command += ["--python", tools.python, "--output-file", str(export), *_options_of_lock(source)]
    # With another index than its own, uv would find every lock stale. Only dynamic metadata needs an index here.
    own_indexes = dict.fromkeys(running.INDEX_VARIABLES) | {"UV_NO_SYSTEM_CONFIG": "1"}
    with any_patch_release(source):
        failed = running.run(source, *command, "--offline", variables=own_indexes, quiet=True).returncode
        if failed and running.run(source, *command).returncode:
            raise BuildError("uv.lock does not match pyproject.toml, or uv cannot read it: run `uv lock`")
        for options, lines in _by_index(source, _lines(read_text(export))).items():
            _install_export(lines, source, target, tools, options)


def _options_of_lock(source: Path) -> Iterator[str]:
    """They may be from its author's own uv.toml, and with any others uv finds the lock stale."""
    options = table(read_toml(source / "uv.lock"), "options")
    if limit := options.get("exclude-newer-span") or options.get("exclude-newer"):
        yield f"--exclude-newer={limit}"
    for name, limit in table(options, "exclude-newer-package").items():
        yield f"--exclude-newer-package={name}={limit.get('span') if isinstance(limit, dict) else limit or 'false'}"
    for key in ("resolution-mode", "prerelease-mode", "fork-strategy"):
        if key in options:
            yield f"--{key.removesuffix('-mode')}={options[key]}"


def _by_index(source: Path, lines: list[str]) -> dict[tuple[str, ...], list[str]]:
    """An export does not say which packages are from an index that the project names. The keys are uv's options."""
    settings = table(read_toml(source / "pyproject.toml"), "tool", "uv")
    named = {str(one.get("url")).rstrip("/"): one for one in tables(settings, "index") if one.get("explicit")}
    options: dict[str, tuple[str, ...]] = {}
    for package in tables(read_toml(source / "uv.lock"), "package"):
        url = str(table(package, "source").get("registry")).rstrip("/")
        if url in named and url != running.public_index():
            pin = f"{normalized(str(package.get('name')))}=={package.get('version')}"
            options[pin] = ("--no-config", "--index", f"{named[url].get('name')}={url}")
    groups: dict[tuple[str, ...], list[str]] = {}
    for line in lines:
        groups.setdefault(options.get(line.split()[0], ()), []).append(line)
    return groups


def _install_poetry(manifest: Manifest, source: Path, target: Path, tools: Tools) -> None:
    variables = {"POETRY_NO_INTERACTION": "1", "POETRY_KEYRING_ENABLED": "false", "POETRY_VIRTUALENVS_CREATE": "false"}

    def poetry(*arguments: str) -> str:
        return tools.manager(source, "poetry", *arguments, variables=variables)

    _as_plain_text(source, "pyproject.toml", "poetry.lock")
    if manifest.file.name.lower() != "poetry.lock":
        (source / "pyproject.toml").write_bytes(_without_patch((source / "pyproject.toml").read_bytes()))
        if index := running.default_index():
            poetry("source", "add", "fissile-build", index)
        poetry("lock")
    export = target.with_name("export.txt")
    poetry("export", "--only=main", "--with-credentials", f"--output={export}")
    # Each exported line has the project's own Python range as its marker.
    exact = [one.exact for one in versions.declared(top_files(source)) if one.exact and one.file == "pyproject.toml"]
    options = [f"--python-version={release}" for release in exact[:1]]
    _install_export(_lines(read_text(export)), source, target, tools, options)


def _install_pipenv(manifest: Manifest, source: Path, target: Path, tools: Tools) -> None:
    variables = {"PIPENV_NOSPIN": "1", "PIPENV_DONT_LOAD_ENV": "1", "PIPENV_IGNORE_VIRTUALENVS": "1"}
    variables |= {"PIPENV_PIPFILE": str(source / "Pipfile"), "WORKON_HOME": str(target.with_name("virtualenvs"))}
    variables |= {"PIPENV_VENV_IN_PROJECT": "0"}

    def pipenv(*arguments: str, mirror: str = "") -> str:
        # Pipenv would take pip's index for a source of the Pipfile, which is part of the lock's hash.
        indexes = {"PIP_INDEX_URL": None, "PIPENV_PYPI_MIRROR": mirror or None}
        return tools.manager(source, "pipenv", *arguments, variables={**variables, **indexes})

    _as_plain_text(source, "Pipfile", "Pipfile.lock")
    if manifest.file.name.lower() == "pipfile.lock":
        pipenv("verify")
    else:
        pipenv("lock", "--python", tools.python, mirror=running.default_index())
    with any_patch_release(source):
        _install_export(_lines(pipenv("requirements", "--hash")), source, target, tools)


def _as_plain_text(source: Path, *names: str) -> None:
    """These tools take neither a byte order mark nor a name in another case."""
    files = top_files(source)
    for name in names:
        if file := files.get(name.lower()):
            (source / name).write_text(read_text(file), encoding="utf-8")


def _lines(export: str) -> list[str]:
    """The project's indexes come before the build's, which takes the place of PyPI."""
    lines = []
    for line in map(str.strip, export.replace("\\\n", " ").splitlines()):
        if index := re.fullmatch(r"(?:-i|--(?:extra-)?index-url)\s+(\S+)", line):
            lines += [] if index[1].rstrip("/") == running.public_index() else [f"--extra-index-url {index[1]}"]
        elif line and not line.startswith("#"):
            lines.append(line)
    return lines


def _install_export(lines: list[str], source: Path, target: Path, tools: Tools, options: Sequence[str] = ()) -> None:
    if not any(not line.startswith("--") for line in lines):
        return
    listed = target.with_name("locked.txt")
    listed.write_text("\n".join(lines), encoding="utf-8")
    # Any index may have a locked release, as its hash is checked.
    tools.install(source, target, "--no-deps", "--index-strategy=unsafe-first-match", *options, "-r", listed)
