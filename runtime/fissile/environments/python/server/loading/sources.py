"""Which files are a function's own, and not those of the libraries that are installed beside them."""

import functools
from collections.abc import Iterator
from pathlib import Path

from .importing import installed_names


class Sources:
    def __init__(self, code: Path) -> None:
        self._code = code

    def __contains__(self, file: Path) -> bool:
        if file == self._code or not file.is_relative_to(self._code):
            return file == self._code
        return file.relative_to(self._code).parts[0].partition(".")[0] not in self._installed

    def __iter__(self) -> Iterator[Path]:
        if not self._code.is_dir():
            yield self._code
            return
        for top in filter(self.__contains__, self._code.iterdir()):
            yield from [top] if top.suffix == ".py" else top.rglob("*.py")

    @functools.cached_property
    def _installed(self) -> set[str]:
        return installed_names(self._code)
