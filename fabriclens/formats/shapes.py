"""Hold a JSON document to the shape that its reader relies on. What the reader raises after that is a bug."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import AliasChoices, AliasPath, ConfigDict, Field, TypeAdapter, ValidationError, model_validator
from pydantic_core import from_json

from fabriclens.model.errors import BadInputError
from fabriclens.model.shape import Shape

T = TypeVar("T")
# Within 64 bits, so that no sum or product of them overflows a float.
Whole = Annotated[int, Field(ge=-(2**63), lt=2**64)]
Real = Annotated[float, Field(ge=-(2**63), lt=2**64, allow_inf_nan=False)]


class JsonObject(Shape):
    """Programs differ by version, so an unknown key is ignored, and a null is as good as no key."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: object) -> object:
        if not isinstance(value, dict):
            raise ValueError("Input should be an object")
        if None in value.values():
            return {key: inner for key, inner in value.items() if inner is not None}
        return value


def load_json(text: str | bytes) -> Any:
    """Unlike orjson, this takes the NaN that Python writes for a loss, and no nesting too deep to walk."""
    try:
        return from_json(text)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise BadInputError("its JSON is nested too deeply for any format that is read") from None
        raise BadInputError(f"not valid JSON, or cut short: {error}") from None


def at(*paths: str) -> Any:
    """The field is at the first of these that exists. Each reads like "time.start" or "group.0"."""
    steps = ([int(key) if key.isdecimal() else key for key in path.split(".")] for path in paths)
    return Field(validation_alias=AliasChoices(*(AliasPath(str(first), *rest) for first, *rest in steps)))


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def checked(shape: type[T], value: object, what: str, *place: str | int) -> T:
    """`what` names the format, and `place` is where the value lies in its document."""
    try:
        result: T = _adapter(shape).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, (*place, *first["loc"]))) or "its top level"
        expected = first["msg"].removeprefix("Value error, ")
        raise BadInputError(f"not in the shape of {what}, at {where}: {expected}") from None
    return result


def fitting(shape: type[T], rows: Sequence[object]) -> tuple[list[T], int]:
    """An odd row costs no other. Also returns how many were odd."""
    kept = []
    for row in rows:
        with suppress(BadInputError):
            kept.append(checked(shape, row, "a row"))
    return kept, len(rows) - len(kept)
