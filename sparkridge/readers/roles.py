"""Decide which columns are the label, the weight and the features, when fitting and when scoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import has_magic

from sparkridge.errors import SparkRidgeError, require
from sparkridge.numerics.block import MAX_WIDTH
from sparkridge.readers.table import FEATURES, LABEL, Column, Layout, Table

Name = str | int
ALL_TEXT = ":text"


def listed(names: Sequence[str], most: int = 30) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def by_name(table: Table, name: str) -> Column | None:
    """The column of that name, in any letter case as long as only one fits."""
    for spell in (str, str.casefold):
        found = [column for column in table.columns if spell(column.name) == spell(name)]
        if len(found) == 1:
            return found[0]
    return None


def absent(table: Table, what: str) -> SparkRidgeError:
    names = [column.name for column in table.columns]
    have = f"Its columns are {listed(names)}" if table.named else f"It has no header, and columns 0 to {len(names) - 1}"
    return SparkRidgeError(f"{table.name} has {what}. {have}")


def find(table: Table, key: Name) -> Column:
    """A column by its name, or else by its position."""
    if isinstance(key, str) and (column := by_name(table, key)):
        return column
    try:
        return table.columns[int(key)]
    except (ValueError, IndexError):
        raise absent(table, f"no column {key!r}") from None


def select(table: Table, keys: Sequence[Name]) -> list[str]:
    """The names picked by names, positions, patterns such as C*, and ALL_TEXT."""
    picked = []
    for key in keys:
        if key == ALL_TEXT:
            picked += [column.name for column in table.columns if column.kind == "text"]
            continue
        is_pattern = isinstance(key, str) and not by_name(table, key)
        matches = [column.name for column in table.columns if is_pattern and fnmatchcase(column.name, str(key))]
        picked += matches or [find(table, key).name]
    return list(dict.fromkeys(picked))


@dataclass(frozen=True)
class Roles:
    """What the user said about the columns."""

    label: Name | None = None
    weight: Name | None = None
    drop: Sequence[Name] = ()
    categorical: Sequence[Name] = ()
    hash_bits: int = 18
    missing: str = "error"
    binary: bool = False

    def __call__(self, table: Table) -> Layout:
        label = by_name(table, LABEL) if self.label is None else find(table, self.label)
        if label is None:
            raise absent(table, "no column called label, so say which one to predict with --label NAME or POSITION")
        weight = None if self.weight is None else find(table, self.weight)
        require(label != weight, f"column {label.name!r} can't be both the label and the weight")
        for role, column in (("label", label), ("weight", weight)):
            if column and column.kind in ("text", "vector"):
                held = column.example or f"{table.name}, column {column.name!r} holds vectors"
                raise SparkRidgeError(f"{held}, but the {role} must be a number")
        for key in (*self.drop, *self.categorical):
            is_pattern = isinstance(key, str) and (key == ALL_TEXT or has_magic(key))
            require(is_pattern or find(table, key) != label, f"column {key!r} of {table.name} is the label")
        taken = {label.name, weight and weight.name, *select(table, self.drop)}
        categorical = tuple(name for name in select(table, self.categorical) if name not in taken)
        taken.update(categorical)
        features = [column for column in table.columns if column.name not in taken]
        # As in Spark ML, a vector called features stands for all the numeric input.
        features = [column for column in features if (column.name, column.kind) == (FEATURES, "vector")] or features
        _check_features(table, features, categorical)
        names = label.name, weight.name if weight else None
        return Layout(
            tuple(features), *names, categorical, categorical, self.hash_bits, missing=self.missing, binary=self.binary
        )


def _check_features(table: Table, features: Sequence[Column], categorical: Sequence[str]) -> None:
    require(features or categorical, f"{table.name} has no feature columns")
    if text := [column for column in features if column.kind == "text"]:
        others = f" The text columns are {listed([column.name for column in text])}." if text[1:] else ""
        raise SparkRidgeError(
            f"{text[0].example}, which is not a number.{others} Leave it out with --drop, or hash it with --categorical"
        )
    for column in features:
        require(
            column.kind != "index",
            f"{table.name}: column {column.name} has no name in the header, like a saved row index. "
            f"Leave it out with --drop {column.name}, or name it",
        )
    check_width(sum(column.width or 0 for column in features), table.name)


def require_columns(layout: Layout, names: Sequence[str], file: str) -> None:
    lacking = sorted(set(layout.names) - set(names))
    require(not lacking, f"{file} lacks the columns {listed(lacking)}, which the first file has")


def check_width(width: int, name: str) -> None:
    require(width <= MAX_WIDTH, f"{name} has {width:,} features; the limit is {MAX_WIDTH:,}")
