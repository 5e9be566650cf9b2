"""What a handler's type hints say of its arguments and its result, through pydantic."""

import collections.abc as abc
import contextlib
import inspect
import json
import sys
import types
import typing
import warnings
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from ..errors import LoadError
from .parameters import has_required, named, resolved

Json = dict[str, Any]

_STREAMS = (abc.Iterable, abc.Iterator, abc.Generator, abc.AsyncIterable, abc.AsyncIterator, abc.AsyncGenerator)
_UNSTRUCTURED = (Any, object, type(None), str, bytes)


class Hints:
    """Raises LoadError for a parameter that JSON cannot supply."""

    def __init__(self, handler: Callable[..., Any], pydantic: Any) -> None:
        if not hasattr(pydantic, "TypeAdapter"):
            raise LoadError("a handler with type hints needs pydantic 2; upgrade the project's own")
        self._pydantic, self._handler = pydantic, handler
        self.invalid: type[Exception] = pydantic.ValidationError
        self.has_required = has_required(handler)
        self.yields = _yields(handler)
        self.collects = self.wraps = self.has_progress = self.is_tuple = False
        self.output_schema: Json = {}
        self._result = pydantic.TypeAdapter(Any)
        with _any_typed_dict(pydantic), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as of a default that is not JSON, which is left out
            self._fields = {f"field_{index}": one for index, one in enumerate(named(handler)) if self._fits(one)}
            self._arguments = self._model(self._fields)
            self.input_schema = self._schema(pydantic.TypeAdapter(self._arguments), "validation")
            # A result that has no schema is still sent.
            with contextlib.suppress(Exception):
                self._take_result(resolved(self._handler, inspect.signature(handler).return_annotation))
        if self._fields:
            self.input_schema["additionalProperties"] = False
        self.input_schema.pop("title", None)

    @property
    def has_arguments(self) -> bool:
        return bool(self._fields)

    def bind(self, given: bytes | Json) -> tuple[list[Any], Json]:
        """From JSON text or from a query. Raises `invalid`."""
        model = self._arguments
        values = model.model_validate_json(given) if isinstance(given, bytes) else model.model_validate(given)
        positional, by_name = [], {}
        for field, parameter in self._fields.items():
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(getattr(values, field))
            # pydantic copies a default, which may be a cache that the handler keeps.
            elif field in values.model_fields_set or type(parameter.default).__name__ == "FieldInfo":
                by_name[parameter.name] = getattr(values, field)
        return positional, by_name

    def takes_list(self, name: str) -> bool:
        schema = self.input_schema.get("properties", {}).get(name, {})
        return any(one.get("type") == "array" for one in schema.get("anyOf", [schema]))

    def to_json(self, result: object) -> Any:
        """Raises `invalid` if it is not of the hinted type."""
        return json.loads(self._result.dump_json(self._result.validate_python(result), by_alias=True))

    def _fits(self, parameter: inspect.Parameter) -> bool:
        """One with a default may be of any type, and then keeps that default."""
        is_optional = parameter.default is not parameter.empty
        if is_optional and parameter.name.startswith("_"):
            return False
        try:
            self._model({"field": parameter}).model_json_schema()
        except Exception as error:
            if is_optional and parameter.kind is not parameter.POSITIONAL_ONLY:
                return False
            cause = str(error) if isinstance(error, NameError) else "JSON cannot supply its type"
            advice = "use types such as str, int, list, Literal, a dataclass, a TypedDict or a pydantic model"
            raise LoadError(f"the parameter `{parameter}` cannot be an argument: {cause}; {advice}") from None
        return True

    def _model(self, fields: dict[str, inspect.Parameter]) -> Any:
        """The fields have names of ours, as a parameter's may be one that pydantic reserves."""
        pydantic, definitions = self._pydantic, {}
        for field, one in fields.items():
            hint = Annotated[resolved(self._handler, one.annotation), pydantic.Field(alias=one.name)]  # type: ignore[valid-type]
            definitions[field] = hint, ... if one.default is one.empty else one.default
        return pydantic.create_model("Arguments", __module__=self._handler.__module__, **definitions)

    def _take_result(self, hint: Any) -> None:
        if self.yields:
            hint = self._result_of_stream(hint)
        # Flask reads a tuple as a body with its status.
        is_tuple = any((typing.get_origin(one) or one) is tuple for one in _members(hint))
        if hint in _UNSTRUCTURED or bytes in _members(hint) or (is_tuple and not self.has_required):
            return
        self.is_tuple = is_tuple
        adapter = self._pydantic.TypeAdapter(hint)
        schema = self._schema(adapter, "serialization")
        if schema.get("type") != "object":  # MCP's structured results are objects
            shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"result": schema}, "required": ["result"], **shared}
            self.wraps = True
        self._result, self.output_schema = adapter, schema

    def _result_of_stream(self, hint: Any) -> Any:
        if typing.get_origin(hint) not in _STREAMS:
            return Any
        yielded, _, returned = (*typing.get_args(hint), None, None)[:3]
        results = [one for one in _members(yielded) if getattr(one, "__name__", "") != "Progress"]
        self.has_progress = len(results) < len(_members(yielded))
        if returned not in (None, type(None)):
            return returned
        if not self.has_progress and self.has_required:
            self.collects = True
            return list[yielded]  # type: ignore[valid-type]
        return typing.Union[tuple(results)] if results and self.has_progress else Any  # noqa: UP007

    def _schema(self, adapter: Any, mode: str) -> Json:
        class Untitled(self._pydantic.json_schema.GenerateJsonSchema):  # type: ignore[misc,name-defined]
            def field_title_should_be_set(self, _schema: object) -> bool:
                return False  # it would repeat the name

        schema: Json = adapter.json_schema(mode=mode, schema_generator=Untitled)
        if "$ref" in schema:  # a type that refers to itself
            schema = schema["$defs"][schema.pop("$ref").rpartition("/")[2]] | schema
        # An infinite default or bound is not JSON.
        return _finite(schema)  # type: ignore[no-any-return]


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        kept = ((key, one) for key, one in value.items() if not (isinstance(one, float) and one - one != 0))
        return {key: _finite(one) for key, one in kept}
    return [_finite(one) for one in value] if isinstance(value, list) else value


def _members(hint: Any) -> tuple[Any, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def _yields(handler: Callable[..., Any]) -> bool:
    code = inspect.unwrap(handler)
    return inspect.isgeneratorfunction(code) or inspect.isasyncgenfunction(code)


@contextlib.contextmanager
def _any_typed_dict(pydantic: Any) -> Iterator[None]:
    """Before Python 3.12 pydantic refuses `typing.TypedDict`, as it could not see a base's pydantic settings."""
    generator: Any = sys.modules.get(f"{pydantic.TypeAdapter.__module__.rpartition('.')[0]}._internal._generate_schema")
    if getattr(generator, "_SUPPORTS_TYPEDDICT", True):
        yield
        return
    generator._SUPPORTS_TYPEDDICT = True
    try:
        yield
    finally:
        generator._SUPPORTS_TYPEDDICT = False
