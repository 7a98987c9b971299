"""Find the columns that a model was trained on in other data."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparkridge.errors import require
from sparkridge.readers.roles import Name, absent, by_name, find, listed, select
from sparkridge.readers.table import FEATURES, LABEL, Column, Layout, Table


@dataclass(frozen=True)
class Matching:
    """Columns are matched by name, or by position where there are no names."""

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
        elif [column.name for column in trained.features] == [FEATURES] and not by_name(table, FEATURES):
            label = label or _optional(table, trained.label)  # The model's input was one nameless vector.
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
        return not any(by_name(table, column.name) for column in self.trained.features if column.name != FEATURES)

    def _by_position(self, table: Table, label: str | None) -> tuple[list[Column], list[str]]:
        """Data without names fits only if it holds the model's inputs and nothing else."""
        trained = self.trained
        columns = [column for column in table.columns if column.name not in {label, *select(table, self.carry)}]
        if not trained.categorical:
            return columns, []
        inputs = [column.name for column in trained.features] + list(trained.categorical)
        if self.unnamed_columns is None or len(columns) != len(inputs):
            raise absent(table, f"no names to match with the model's inputs, {listed(inputs)}")
        found = dict(zip(sorted(inputs, key=int), columns, strict=True))
        return [found[column.name] for column in trained.features], [found[name].name for name in trained.categorical]

    @staticmethod
    def _required(table: Table, name: str) -> Column:
        if column := by_name(table, name):
            return column
        raise absent(table, f"no column {name!r}, which the model needs")


def _optional(table: Table, name: str | None) -> str | None:
    column = by_name(table, name) if name else None
    return column.name if column else None
