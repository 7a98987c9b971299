"""Decide which columns are the label, the weight and the features, when fitting and when scoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from sparkridge.errors import SparkRidgeError, require
from sparkridge.numerics.block import MAX_WIDTH
from sparkridge.readers.table import FEATURES, LABEL, Column, Layout, Table

Name = str | int
ALL_TEXT = ":text"


def listed(names: Sequence[str], most: int = 30) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _by_name(table: Table, name: str) -> Column | None:
    """The column of that name, in any letter case as long as only one fits."""
    for spell in (str, str.casefold):
        found = [column for column in table.columns if spell(column.name) == spell(name)]
        if len(found) == 1:
            return found[0]
    return None


def _absent(table: Table, what: str) -> SparkRidgeError:
    names = [column.name for column in table.columns]
    have = f"Its columns are {listed(names)}" if table.named else f"It has no header, and columns 0 to {len(names) - 1}"
    return SparkRidgeError(f"{table.name} has {what}. {have}")


def find(table: Table, key: Name) -> Column:
    """A column by its name, or else by its position."""
    if isinstance(key, str) and (column := _by_name(table, key)):
        return column
    try:
        return table.columns[int(key)]
    except (ValueError, IndexError):
        raise _absent(table, f"no column {key!r}") from None


def select(table: Table, keys: Sequence[Name]) -> list[str]:
    """The names picked by names, positions, patterns such as C*, and ALL_TEXT."""
    picked = []
    for key in keys:
        if key == ALL_TEXT:
            picked += [column.name for column in table.columns if column.kind == "text"]
            continue
        is_pattern = isinstance(key, str) and not _by_name(table, key)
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
        label = _by_name(table, LABEL) if self.label is None else find(table, self.label)
        if label is None:
            raise _absent(table, "no column called label, so say which one to predict with --label NAME or POSITION")
        weight = None if self.weight is None else find(table, self.weight)
        require(label != weight, f"column {label.name!r} can't be both the label and the weight")
        for role, column in (("label", label), ("weight", weight)):
            if column and column.kind in ("text", "vector"):
                held = column.example or f"{table.name}, column {column.name!r} holds vectors"
                raise SparkRidgeError(f"{held}, but the {role} must be a number")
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


def check_width(width: int, name: str) -> None:
    require(width <= MAX_WIDTH, f"{name} has {width:,} features; the limit is {MAX_WIDTH:,}")


@dataclass(frozen=True)
class Matching:
    """Find a trained layout's columns in other data: by name, or by position where there are no names."""

    trained: Layout
    unnamed_columns: int | None = None  # How many columns the training data had, if it had no header.
    carry: Sequence[Name] = ()
    missing: str | None = None
    label: Name | None = None

    def __call__(self, table: Table) -> Layout:
        trained = self.trained
        label = None if self.label is None else find(table, self.label).name
        weight = None
        if not table.named and len(table.columns) != self.unnamed_columns:
            features, categorical = self._by_position(table, label)
        elif self._is_assembled(table):
            features, categorical = [find(table, FEATURES)], []
            label = label or _optional(table, trained.label) or _optional(table, LABEL)
            weight = _optional(table, trained.weight)
        else:
            features = [self._required(table, column.name) for column in trained.features]
            categorical = [self._required(table, name).name for name in trained.categorical]
            label, weight = label or _optional(table, trained.label), _optional(table, trained.weight)
        features = [column if column.width else column._replace(width=trained.width) for column in features]
        width = sum(column.width or 0 for column in features)
        require(width == trained.width, f"{table.name} has {width:,} features, but the model has {trained.width:,}")
        return Layout(
            tuple(features),
            label,
            weight if label else None,
            tuple(categorical),
            trained.hashed_as,
            trained.hash_bits,
            carry=tuple(select(table, self.carry)),
            missing=self.missing or trained.missing,
            binary=trained.binary,
            scoring=True,
            index_base=trained.index_base,
        )

    def _is_assembled(self, table: Table) -> bool:
        """Whether a vector called features stands in for columns that the table lacks."""
        has_vector = any((column.name, column.kind) == (FEATURES, "vector") for column in table.columns)
        if not has_vector or self.trained.categorical:
            return False
        return not any(_by_name(table, column.name) for column in self.trained.features if column.name != FEATURES)

    def _by_position(self, table: Table, label: str | None) -> tuple[list[Column], list[str]]:
        """Data without names fits only if it holds the model's inputs and nothing else."""
        trained = self.trained
        columns = [column for column in table.columns if column.name != label]
        if not trained.categorical:
            return columns, []
        inputs = [column.name for column in trained.features] + list(trained.categorical)
        if self.unnamed_columns is None or len(columns) != len(inputs):
            raise _absent(table, f"no names to match with the model's inputs, {listed(inputs)}")
        found = dict(zip(sorted(inputs, key=int), columns, strict=True))
        return [found[column.name] for column in trained.features], [found[name].name for name in trained.categorical]

    @staticmethod
    def _required(table: Table, name: str) -> Column:
        if column := _by_name(table, name):
            return column
        raise _absent(table, f"no column {name!r}, which the model needs")


def _optional(table: Table, name: str | None) -> str | None:
    column = _by_name(table, name) if name else None
    return column.name if column else None
