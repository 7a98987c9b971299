"""How partial results from different workers combine."""

from dataclasses import fields
from typing import Any, Self


class Additive:
    """Gives a dataclass field-by-field addition."""

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]  # type: ignore[arg-type]
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in names))


def add_into(left: Any, right: Any) -> Any:
    """Add a dataclass of arrays to another in place, which saves a copy of each wide vector."""
    for name, values in vars(left).items():
        values += getattr(right, name)
    return left


def merge_dicts(left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
    return left | right | {key: left[key] + right[key] for key in left.keys() & right.keys()}


class Keyed(dict[Any, Any]):
    """A dict that adds key by key."""

    def __add__(self, other: "Keyed") -> "Keyed":
        return Keyed(merge_dicts(self, other))
