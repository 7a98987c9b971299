"""Decide which columns are the features, the categories, the label, and the others that have a role."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from glob import has_magic

from sparkridge.errors import SparkRidgeError, option, require
from sparkridge.numerics.block import MAX_WIDTH
from sparkridge.numerics.losses import loss_named
from sparkridge.options import ALL_TEXT, HASH_BITS, KEY_ROLES, ROLES, Name, Options
from sparkridge.readers.levels import Category
from sparkridge.readers.numerals import Marks
from sparkridge.readers.table import FEATURES, LABEL, Column, Doubt, Key, Layout, Table, folded, listed


def absent(table: Table, what: str) -> SparkRidgeError:
    names, count = [column.name for column in table.columns], len(table.own_columns)
    have = f"Its columns are {listed(names)}" if table.named else f"It has no header, and columns 0 to {count - 1}"
    return SparkRidgeError(f"{table.name} has {what}. {have}")


def find(table: Table, key: Name) -> Column:
    """A column by its name, or else by its position."""
    if isinstance(key, str) and (column := table.get(key)):
        return column
    try:
        return table.own_columns[int(key)]
    except (ValueError, IndexError):
        raise absent(table, f"no column {key!r}") from None


def _is_pattern(table: Table, key: Name) -> bool:
    return isinstance(key, str) and (key == ALL_TEXT or has_magic(key)) and not table.get(key)


def select(table: Table, keys: Sequence[Name]) -> list[str]:
    """The names picked by names, positions, patterns such as C*, and ALL_TEXT."""
    picked, columns = [], [column for column in table.columns if column.origin != "index"]
    for key in keys:
        if key == ALL_TEXT:
            picked += [column.name for column in columns if column.kind in ("text", "empty")]
            continue
        matches = [c.name for c in columns if fnmatchcase(c.name, str(key))] if _is_pattern(table, key) else []
        picked += matches or [find(table, key).name]
    return list(dict.fromkeys(picked))


def _targets(table: Table, options: Options) -> dict[str, Column]:
    """The columns that aren't inputs, by their role."""
    label = table.get(LABEL) if options.label is None else find(table, options.label)
    if label is None:
        raise absent(table, f"no column called label, so say which one to predict with {option('label', 'NAME')}")
    others = {role: find(table, key) for role in ROLES[1:] if (key := getattr(options, role)) is not None}
    for role, column in others.items():
        require(column != label, f"column {label.name!r} can't be both the label and the {role}")
    for key in (*options.drop, *options.categorical, *(options.features or ())):
        require(_is_pattern(table, key) or find(table, key) != label, f"column {key!r} of {table.name} is the label")
    return {"label": label} | others


def kinds_that_matter(table: Table, options: Options) -> list[Column]:
    """The columns whose role depends on whether they hold numbers: all in use, but for sure categories."""
    targets = _targets(table, options)
    inputs, named_categories = _inputs(table, options, targets)
    numbers = (column for role, column in targets.items() if role not in KEY_ROLES)
    return [*numbers, *(c for c in inputs if c.name not in named_categories and not c.coded)]


def assign_roles(table: Table, options: Options, guessed: bool = False) -> Layout:
    """With `guessed`, the columns' kinds come from the first rows, and a Doubt is raised if those don't tell.

    The categories have no levels yet.
    """
    targets, loss = _targets(table, options), loss_named(options.loss, options.power)
    inputs, numbers = _inputs(table, options, targets)[0], kinds_that_matter(table, options)
    if guessed and not all(column.sure for column in numbers):
        raise Doubt(f"the first rows of {table.name} don't tell numbers from text")
    for role, column in targets.items():
        takes_text = role in KEY_ROLES or (role == "label" and loss.two_classes)
        if column.kind == "vector" or (column.kind == "text" and not takes_text):
            held = column.example or f"{table.name}, column {column.name!r} holds vectors"
            advice = f". For two classes, use {option('loss', 'logistic')}" * (role == "label" and not takes_text)
            raise SparkRidgeError(f"{held}, but the {role} must be {'one value' if takes_text else 'a number'}{advice}")
    names = {role: column.name for role, column in targets.items()}
    keys = [Key(names[role], role) for role in KEY_ROLES if role in names and options.holds_out]

    asked = set(select(table, options.categorical))
    _check_inputs(table, inputs, asked)
    is_category = {c.name: c.name in asked or c.coded or c.kind == "text" for c in inputs}
    features, categorical = (
        [c for c in inputs if not is_category[c.name]],
        [c.name for c in inputs if is_category[c.name]],
    )
    check_width(sum(column.width or 0 for column in features), table.name)
    return Layout(
        tuple(
            Column(c.name, c.kind if c.kind == "vector" else "number", c.width, c.sparse, names=c.names)
            for c in features
        ),
        names["label"],
        names.get("weight"),
        tuple(categorical),
        tuple(map(Category, categorical)),
        options.hash_bits or HASH_BITS,
        missing=options.missing,
        loss=loss,
        offset=names.get("offset") or names.get("exposure"),
        exposure="exposure" in names,
        key=keys[0] if keys else None,
        marks=choose_marks(table, [column for column in numbers if not is_category.get(column.name)], options.decimal),
        separator=table.separator,
        index_base=options.index_base if any(column.width is None for column in features) else None,
        guessed=guessed,
        expected=None if options.features is not None else frozenset(folded(column.name) for column in table.columns),
    )


def _inputs(table: Table, options: Options, targets: dict[str, Column]) -> tuple[list[Column], set[str]]:
    """The features and categories, and which of them were named as categories."""
    named = select(table, [key for key in options.categorical if key != ALL_TEXT])
    if options.features is not None:
        names = select(table, options.features)
    elif (vector := table.get(FEATURES)) and (vector.name, vector.kind) == (FEATURES, "vector"):
        # As in Spark ML, a vector called features stands for all the numeric input.
        is_dropped = FEATURES in select(table, options.drop)
        names = _unasked(table) if is_dropped else [FEATURES, *select(table, options.categorical)]
    else:
        names = _unasked(table)
    asked = {*named, *(find(table, key).name for key in options.features or () if not _is_pattern(table, key))}
    for role in targets.keys() - {"label", "weight"}:
        require(targets[role].name not in asked, f"column {targets[role].name!r} can't be both an input and the {role}")
    taken = {*select(table, options.drop), *(column.name for column in targets.values())}
    return [find(table, name) for name in dict.fromkeys(names + named) if name not in taken], set(named)


def _unasked(table: Table) -> list[str]:
    """The columns that are inputs unless the user says otherwise."""
    return [column.name for column in table.columns if column.origin != "index"]


def choose_marks(table: Table, numbers: Sequence[Column], told: str | None, remembered: str | None = None) -> Marks:
    """Only columns that are read as numbers have a say, and the data overrules what a model remembers."""
    votes = sum(column.commas for column in numbers)
    seen = "," if votes > 0 else "." if votes < 0 else None
    if told or (remembered and seen in (None, remembered)):
        return Marks(told or remembered, "told")
    # Semicolons are there to leave the comma free, so no mark is usual beside them.
    return Marks(seen, "seen") if seen else Marks(None if table.separator == ";" else ".")


def _check_inputs(table: Table, inputs: Sequence[Column], categorical: set[str]) -> None:
    require(inputs, f"{table.name} has no feature columns")
    for column in inputs:
        require(
            column.origin != "unnamed" or column.name in categorical,
            f"{table.name}: column {column.name} has no name in the header, like a saved row index. "
            f"Leave it out with {option('drop', [column.name])}, or name it",
        )


def check_width(width: int, name: str) -> None:
    require(width <= MAX_WIDTH, f"{name} has {width:,} features; the limit is {MAX_WIDTH:,}")
