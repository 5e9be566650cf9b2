"""What a specialize request says about the function to load."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import LoadError


@dataclass(frozen=True, slots=True)
class Spec:
    code: Path
    filename: str  # A lone file's name on its author's machine.
    entry_point: str
    style: str
    metadata: dict[str, str]
    variables: dict[str, str]
    slots: int
    timeout: float
    memory: int
    is_tool: bool = False  # an MCP tool, whose handler the reply describes

    @classmethod
    def parse(cls, body: dict[str, Any]) -> "Spec":
        return cls(
            code=Path(body.get("filepath") or f"{os.environ.get('USERFUNCVOL', '/userfunc')}/user").absolute(),
            filename=Path(body.get("filename") or "").name,
            entry_point="" if body.get("envVersion") == 1 else body.get("functionName") or "",
            style=body.get("style") or "",
            metadata=body.get("FunctionMetadata") or {},
            variables=body.get("variables") or {},
            slots=body.get("slots") or 0,
            timeout=body.get("timeout") or 0,
            memory=body.get("memory") or 0,
            is_tool=bool(body.get("tool")),
        )

    @property
    def uid(self) -> str:
        return self.metadata.get("uid", "")

    @property
    def folder(self) -> Path:
        return self.code if self.code.is_dir() else self.code.parent

    @property
    def working_folder(self) -> Path:
        """The code's folder, or the one in it that an entry point such as `site/shop.wsgi:application` starts with."""
        inner = self.entry_point.partition("(")[0].rpartition("/")[0] if self.code.is_dir() else ""
        folder = Path(os.path.normpath(self.folder / inner))
        if inner and not (folder.is_relative_to(self.code) and folder.is_dir()):
            raise LoadError(f"the package has no folder {inner!r}; set --entry to MODULE:NAME or FOLDER/MODULE:NAME")
        return folder

    @property
    def shown_path(self) -> Path:
        """The code's path in tracebacks."""
        if not self.filename or self.code.is_dir():
            return self.code
        return (self.code if self.has_neighbours else self.code.parent) / self.filename

    @property
    def has_neighbours(self) -> bool:
        """Whether it is a lone file in the folder that holds all the code of a shared worker."""
        return self.code.name == self.uid and not self.code.is_dir()

    @property
    def is_shared(self) -> bool:
        """Only a shared worker keeps code under its function's UID."""
        return self.uid in self.code.parts
