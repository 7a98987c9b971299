"""Find the columns that a model was trained on in other data, by name, or by position where there are no names."""

from dataclasses import replace

from sparkridge.errors import option, require
from sparkridge.options import Applying
from sparkridge.readers.roles import absent, choose_marks, find, select
from sparkridge.readers.table import FEATURES, LABEL, Column, Layout, Table, listed


def match_columns(table: Table, trained: Layout, unnamed_columns: int | None, options: Applying) -> Layout:
    """`unnamed_columns` is how many columns the training data had, if it had no header."""
    label = None if options.label is None else find(table, options.label).name
    can_fill = options.missing != "mean" or trained.missing == "mean"
    require(can_fill, f"the model has no means to fill gaps with; fit it with {option('missing', 'mean')}")
    weight, carry = None, select(table, options.keep)
    is_by_position = not table.named and len(table.own_columns) != unnamed_columns
    if trained.offset and (is_by_position or not table.get(trained.offset)):
        raise absent(table, f"no column {trained.offset!r}, the model's {'exposure' if trained.exposure else 'offset'}")
    offset = _optional(table, trained.offset)
    if is_by_position:
        features, categorical = _by_position(table, trained, {label, *carry}, unnamed_columns is not None)
    elif [column.name for column in trained.features] == [FEATURES] and not table.get(FEATURES):
        label = label or _optional(table, trained.label)  # The model's input was one nameless vector.
        features, categorical = _by_position(table, trained, {label, offset, *carry}, unnamed_columns is not None)
    elif _is_assembled(table, trained):
        features, categorical = [find(table, FEATURES)], []
        label = label or _optional(table, trained.label) or _optional(table, LABEL)
        weight = _optional(table, trained.weight)
    else:
        features = [_required(table, column.name) for column in trained.features]
        categorical = [_required(table, name).name for name in trained.categorical]
        label, weight = label or _optional(table, trained.label), _optional(table, trained.weight)

    for column, own in zip(features, trained.features, strict=False):
        is_reordered = column.names != own.names and sorted(column.names) == sorted(own.names)
        require(
            not is_reordered,
            f"{table.name}: {column.name} holds {listed(column.names)}, but the model has {listed(own.names)}",
        )
    has_indices = any(column.width is None for column in features)
    features = [column if column.width else column._replace(width=trained.width) for column in features]
    width = sum(column.width or 0 for column in features)
    require(width == trained.width, f"{table.name} has {width:,} features, but the model has {trained.width:,}")
    # A mark goes with its separator: 1.500 means what it did in training only in the same kind of file.
    is_alike = table.separator == trained.separator or (table.separator and len(table.own_columns) == 1)
    remembered = trained.marks.decimal if is_alike and trained.marks.basis != "usual" else None
    numbers = [*features, *(find(table, name) for name in (label, weight, offset) if name)]
    index_base = trained.index_base if options.index_base is None else options.index_base
    return replace(
        trained,
        features=tuple(features),
        label=label,
        weight=weight if label else None,
        offset=offset,
        key=None,
        categorical=tuple(categorical),
        carry=tuple(carry),
        missing=options.missing or trained.missing,
        scoring=True,
        applied=True,
        marks=choose_marks(table, numbers, options.decimal, remembered),
        index_base=index_base if has_indices else None,
        open_ended=trained.index_base is not None,
        guessed=False,
        expected=None,
    )


def _is_assembled(table: Table, trained: Layout) -> bool:
    """Whether a vector called features stands in for columns that the table lacks."""
    has_vector = any((column.name, column.kind) == (FEATURES, "vector") for column in table.columns)
    if not has_vector or trained.categorical:
        return False
    return not any(table.get(column.name) for column in trained.features if column.name != FEATURES)


def _by_position(
    table: Table, trained: Layout, taken: set[str | None], by_number: bool
) -> tuple[list[Column], list[str]]:
    """Data without names fits only if it holds the model's inputs and nothing else, apart from partition columns."""
    inputs = [column.name for column in trained.features] + list(trained.categorical)
    own = [column for column in table.own_columns if column.name not in taken]
    in_folders = [column for column in table.columns if column.origin == "folder" and column.name not in taken]
    by_name = {column.name: column for column in in_folders if column.name in inputs}
    if not by_name and not trained.categorical:
        return own + in_folders * (sum(column.width or 0 for column in own) < (trained.width or 0)), []
    numbered = [name for name in inputs if name not in by_name]
    if len(own) != len(numbered) or (trained.categorical and not by_number):
        raise absent(table, f"no names to match with the model's inputs, {listed(inputs)}")
    found = by_name | dict(zip(sorted(numbered, key=int) if by_number else numbered, own, strict=True))
    return [found[column.name] for column in trained.features], [found[name].name for name in trained.categorical]


def _required(table: Table, name: str) -> Column:
    if column := table.get(name):
        return column
    raise absent(table, f"no column {name!r}, which the model needs")


def _optional(table: Table, name: str | None) -> str | None:
    column = table.get(name) if name else None
    return column.name if column else None
