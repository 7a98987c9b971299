"""What every format provides, and the roles that its columns play."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple, Protocol

from sparkridge.errors import SparkRidgeError, require
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.losses import LOSSES, Loss
from sparkridge.options import HASH_BITS, Options
from sparkridge.readers.levels import Category
from sparkridge.readers.numerals import Marks

LABEL, FEATURES, PREDICTION = "label", "features", "prediction"
SPLIT_BYTES = 2**25
SAMPLE_ROWS = 200


class Doubt(SparkRidgeError):
    """A cell has contradicted a guess from the first rows, so all cells must be counted."""


class Column(NamedTuple):
    """`kind` is what the cells hold, whatever role the column gets. An empty column can serve as numbers or as text."""

    name: str
    kind: Literal["number", "text", "vector", "empty"] = "number"
    width: int | None = 1  # None until a LIBSVM file has been read through.
    sparse: bool = False
    example: str = ""  # For text: a cell, and where it is.
    coded: bool = False  # Its type says that it is a category.
    names: tuple[str, ...] = ()  # Of a vector's entries, if Spark knows them.
    sure: bool = True  # False if the first rows don't settle the kind.
    commas: int = 0  # How many more of the first cells have a decimal comma than a decimal point.
    # A partition's folder names, a saved pandas index, or a place in the header that has no name.
    origin: Literal["file", "folder", "index", "unnamed"] = "file"


class Key(NamedTuple):
    """The column that decides which rows are held out."""

    name: str
    role: Literal["group", "time"]
    order: int = 0  # Of the numbers in a date such as 01/02/03, as an index into instants.ORDERS.


@dataclass(frozen=True)
class Layout:
    """Which columns are read, as what, and what happens to a bad cell."""

    features: tuple[Column, ...] = ()
    label: str | None = None
    weight: str | None = None
    categorical: tuple[str, ...] = ()
    categories: tuple[Category, ...] = ()  # For each of those.
    hash_bits: int = HASH_BITS
    carry: tuple[str, ...] = ()
    missing: str = Options.missing
    loss: Loss = LOSSES[Options.loss]  # It says which labels are allowed.
    offset: str | None = None
    exposure: bool = False  # The offset is that column's logarithm.
    key: Key | None = None
    classes: Category | None = None  # The negative and the positive label, unless they are 0 or -1, and 1.
    applied: bool = False  # This is not the training data, so each category has one more code, for an unseen level.
    scoring: bool = False  # Keeps every row: a gap stays NaN.
    marks: Marks = Marks()  # noqa: RUF009
    separator: str | None = None
    index_base: int | None = None
    open_ended: bool = False  # Higher LIBSVM indices were all zero in training, and are ignored.
    guessed: bool = False  # The kinds come from the first rows, so a word among numbers raises a Doubt.
    expected: frozenset[str] | None = None  # The folded names of all that a part may hold. None allows any.

    @property
    def width(self) -> int | None:
        widths = [column.width for column in self.features]
        return None if None in widths else sum(filter(None, widths))

    def design_width(self, feature_map: FeatureMap) -> int:
        """The number of coefficients."""
        return feature_map.width(self.width or 0) + self.indicators

    @property
    def hashed(self) -> list[str]:
        return [category.name for category in self.categories if category.levels is None]

    @property
    def level_starts(self) -> list[int]:
        """Where each category's levels start among the indicators, and then where the hash buckets do."""
        return [0, *accumulate(len(category.levels or ()) for category in self.categories)]

    @property
    def indicators(self) -> int:
        return self.level_starts[-1] + (2**self.hash_bits if self.hashed else 0)

    def column_at(self, index: int) -> tuple[Column, int]:
        """The column behind a numeric feature, and the feature's index in it, counted as the input counts."""
        for column in self.features:
            if column.width is None or index < column.width:
                break
            index -= column.width
        return column, index + (self.index_base or 0)

    @property
    def sparse(self) -> bool:
        return bool(self.hashed) or any(column.sparse for column in self.features)

    @property
    def as_written(self) -> list[str]:
        """The columns that aren't read as numbers."""
        return [*self.categorical, *self.carry, *([self.key.name] if self.key else [])]

    @property
    def names(self) -> list[str]:
        numbers = [*(column.name for column in self.features), *filter(None, (self.label, self.weight, self.offset))]
        return list(dict.fromkeys(numbers + self.as_written))


class Chunk(NamedTuple):
    """Some rows as their format holds them: Arrow arrays, NumPy arrays or sparse matrices, by column name."""

    columns: Mapping[str, Any]
    rows: int
    locate: Callable[[int], str]  # From a row of the chunk to its place in the input.
    cut_file: str | None = None  # The rows' file, if other splits hold the rest of it.


class Split(Protocol):
    """A piece of the input, cut by the input's size alone and never by the number of cores."""

    @property
    def size(self) -> int: ...

    @property
    def rows(self) -> int | None:
        """None unless it is known without reading."""

    def count_rows(self) -> int: ...

    def chunks(self, layout: Layout) -> Iterator[Chunk]: ...


@dataclass(frozen=True)
class Table:
    name: str
    columns: Sequence[Column]
    splits: Sequence[Split] = ()
    named: bool = True  # False when the names are only positions.
    separator: str | None = None  # Of delimited text.
    packed: bool = False  # Compressed, so that a split's size tells little of its rows.

    def __post_init__(self) -> None:
        require_distinct((column.name for column in self.columns), self.name)

    @cached_property
    def _by_name(self) -> Callable[[str], str | None]:
        return name_matcher([column.name for column in self.columns])

    @cached_property
    def _columns(self) -> dict[str | None, Column]:
        return {column.name: column for column in self.columns}

    def get(self, name: str) -> Column | None:
        return self._columns.get(self._by_name(name))

    @property
    def own_columns(self) -> list[Column]:
        """Those that positions count."""
        return [column for column in self.columns if column.origin in ("file", "unnamed")]


def split_count(size: int) -> int:
    """How many equal splits so many bytes are cut into. An even number keeps two cores busy to the end."""
    return 1 if size <= SPLIT_BYTES // 4 else 2 * -(-size // (2 * SPLIT_BYTES))


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def name_matcher(names: Sequence[str]) -> Callable[[str], str | None]:
    """Finds a name as it is spelled, or else in any letter case as long as only one fits."""
    exact, times = set(names), Counter(map(folded, names))
    loose = {folded(name): name for name in names if times[folded(name)] == 1}
    return lambda name: name if name in exact else loose.get(folded(name))


def require_distinct(names: Iterable[str], owner: str) -> None:
    for name, times in Counter(names).items():
        require(times == 1, f"{owner} repeats the name {name!r}")


def listed(names: Sequence[str], most: int = 30) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def from_row(name: str, first: int) -> Callable[[int], str]:
    return lambda row: f"{name}, row {first + row + 1}"
