"""What every format provides, and the roles that its columns play."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from sparkridge.numerics.features import FeatureMap

LABEL, FEATURES, PREDICTION = "label", "features", "prediction"


class Column(NamedTuple):
    name: str
    kind: Literal["number", "text", "vector", "index"] = "number"  # An index has no name in its header.
    width: int | None = 1  # None until a LIBSVM file has been read through.
    sparse: bool = False
    example: str = ""  # For text: a cell, and where it is.


@dataclass(frozen=True)
class Layout:
    """Which columns are read, as what, and what happens to a bad cell."""

    features: tuple[Column, ...]
    label: str | None
    weight: str | None = None
    categorical: tuple[str, ...] = ()
    hashed_as: tuple[str, ...] = ()  # The categorical columns' names when the model was trained.
    hash_bits: int = 18
    carry: tuple[str, ...] = ()
    missing: str = "error"
    binary: bool = False
    scoring: bool = False  # Keeps every row: a gap stays NaN.
    index_base: int | None = None

    @property
    def width(self) -> int | None:
        widths = [column.width for column in self.features]
        return None if None in widths else sum(filter(None, widths))

    def design_width(self, feature_map: FeatureMap) -> int:
        """The number of coefficients."""
        return feature_map.width(self.width or 0) + (2**self.hash_bits if self.categorical else 0)

    def column_at(self, index: int) -> tuple[Column, int]:
        """The column behind a numeric feature, and the feature's index in it, counted as the input counts."""
        for column in self.features:
            if column.width is None or index < column.width:
                break
            index -= column.width
        return column, index + (self.index_base or 0)

    @property
    def sparse(self) -> bool:
        return bool(self.categorical) or any(column.sparse for column in self.features)

    @property
    def numeric_names(self) -> list[str]:
        return [column.name for column in self.features] + [name for name in (self.label, self.weight) if name]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.numeric_names, *self.categorical, *self.carry]))


class Chunk(NamedTuple):
    """Some rows as their format holds them: Arrow arrays, NumPy arrays or sparse matrices, by column name."""

    columns: Mapping[str, Any]
    rows: int
    locate: Callable[[int], str]  # From a row of the chunk to its place in the input.
    decimal_comma: bool = False


class Split(Protocol):
    """A piece of the input, cut by the input's size alone and never by the number of cores."""

    @property
    def size(self) -> int: ...

    def count_rows(self) -> int: ...

    def chunks(self, layout: Layout) -> Iterator[Chunk]: ...


SPLIT_BYTES = 2**25


class Table(NamedTuple):
    name: str
    columns: Sequence[Column]
    splits: Sequence[Split] = ()
    named: bool = True  # False when the names are only positions.


def from_row(name: str, first: int) -> Callable[[int], str]:
    return lambda row: f"{name}, row {first + row + 1}"
