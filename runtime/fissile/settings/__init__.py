"""What an install tells its services: one struct per concern, each passed as JSON in a variable of its own.

A pod gets only the structs that its roles read, so a changed setting restarts only those pods.
"""

import os
from typing import ClassVar, Self

import msgspec

from fissile.base.errors import UserError


class Settings(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, rename="camel"
):
    variable: ClassVar[str]

    @classmethod
    def load(cls) -> Self:
        try:
            return msgspec.json.decode(os.environ.get(cls.variable) or "{}", type=cls)
        except msgspec.DecodeError as error:
            raise UserError(f"{cls.variable} is not valid: {error}. Correct it or unset it.") from None

    def as_variable(self) -> tuple[str, str]:
        return self.variable, msgspec.json.encode(self, order="sorted").decode()
