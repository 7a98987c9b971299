"""Find the levels of the training data's categories, and the two classes of its label."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sparkridge.errors import SparkRidgeError, option, require
from sparkridge.options import Options
from sparkridge.readers import numerals
from sparkridge.readers.levels import MISSING_LEVEL, Category, LevelCounts, sorted_levels, value_of
from sparkridge.readers.roles import find, select
from sparkridge.readers.table import Layout, listed
from sparkridge.runtime.dataset import Dataset
from sparkridge.runtime.survey import count_levels

FEW_LEVELS = 20
_DIGITS = r"[+\-\x{2212}]?\s?\.?\d([\d.,'\s\x{a0}\x{202f}]*\d)?(e[+-]?\d+)?"
_MONEY = r"\p{Sc}|[a-z]{1,2}\$|usd|eur|gbp|chf|jpy|cad|aud|inr|cny|kr\.?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?\s?([ap]m)?\s?(z|utc|[+-]\d\d(:?\d\d)?)?"
_ORDINAL = r"\d\d?(st|nd|rd|th|\.)?"
# Looser than readers/instants.py, which reads a date: here it is enough that a cell looks like one.
_NAMED_DAY = rf"({_ORDINAL}[ /-]?)?{_MONTH}[ ,/-]*({_ORDINAL}[ ,/-]+)?\d{{2,4}}"
_DAY = rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d{{4}}-\d\d|{_NAMED_DAY}"
# What a column that isn't meant as a category holds instead.
_NOT_LEVELS = {
    "dates": rf"([a-z]{{3,9}},? )?({_DAY})([t ,]+{_TIME})?|{_TIME}",
    "numbers or amounts": rf"[(+\-]?({_MONEY})?\s?{_DIGITS}\s?({_MONEY}|%)?[)\-]?",
}
_WITH_UNIT = rf"({_MONEY})?\s?{_DIGITS}\s?[^\d\s]{{1,10}}\d?"  # A few such as "36 months" are levels.


def with_levels(dataset: Dataset, options: Options) -> Layout:
    """One pass counts the levels of all categories. The labels are counted too, unless they can be guessed."""
    table, layout, label = dataset.table, dataset.layout, find(dataset.table, dataset.layout.label or "")
    require(
        options.positive is None or layout.loss.two_classes, f"{option('positive')} needs {option('loss', 'logistic')}"
    )
    asked = {*select(table, options.categorical), *(column.name for column in table.columns if column.coded)}
    counted = [name for name in layout.categorical if options.hash_bits is None or name not in asked]
    has_classes = layout.loss.two_classes and (
        not layout.guessed or label.kind == "text" or options.positive is not None
    )
    counts = count_levels(dataset, counted + [label.name] * has_classes)

    doubtful = {name: why for name in counted if name not in asked and (why := _why_not_a_category(counts[name]))}
    if names := list(doubtful):
        raise SparkRidgeError(
            f"{table.name}: {'; '.join(f'column {name!r} {why}' for name, why in list(doubtful.items())[:8])}. "
            f"Leave {'them' if names[1:] else 'it'} out with {option('drop', names)}, "
            f"or give each level a coefficient with {option('categorical', names)}"
        )
    named = {name for name in counted if options.hash_bits is None and not counts[name].thinning}
    categories = tuple(
        Category(name, sorted_levels(counts[name].counts) if name in named else None) for name in layout.categorical
    )
    classes = _classes(counts[label.name], label.name, table.name, options) if has_classes else None
    return replace(layout, categories=categories, classes=classes)


def _why_not_a_category(found: LevelCounts) -> str | None:
    counts = Counter({level: rows for level, rows in found.counts.items() if level != MISSING_LEVEL})
    levels, rows, is_many = (
        pa.array(list(counts), pa.string()),
        np.fromiter(counts.values(), int),
        len(counts) > FEW_LEVELS,
    )
    present = ~numerals.are_gaps(levels)
    for kind, pattern in (_NOT_LEVELS | ({"amounts": _WITH_UNIT} if is_many else {})).items():
        matching = numerals.matches(levels, pattern)
        if 2 * rows[matching].sum() > rows[present].sum():
            # The cell to mend, in a column of numbers, is one that isn't a number.
            examples = [*levels.filter(numerals.are_words(levels))[:1], *levels.filter(matching)[:1]]
            return f"holds {examples[0].as_py()[:40]!r}, and mostly {kind}"
    if is_many and 2 * int((rows == 1).sum()) * 2**found.thinning > found.rows:
        return f"has a value of its own in most rows, such as {levels[0].as_py()[:40]!r}"
    return None


def _classes(found: LevelCounts, label: str, table: str, options: Options) -> Category | None:
    """None for labels that need no names: 0 and 1, -1 and 1, or false and true."""
    by_value = {value_of(level): level for level in sorted_levels(found.counts)[::-1] if level != MISSING_LEVEL}
    levels = sorted_levels(list(by_value.values()))
    words = [
        level
        for level, is_gap in zip(levels, numerals.are_gaps(pa.array(levels, pa.string())), strict=True)
        if not is_gap
    ]
    # "None" is a class beside one other word, and a gap beside two.
    levels = levels if len(levels) == 2 and words and not numerals.are_numerals(pa.array(words)).any() else tuple(words)
    require(levels[1:], f"{table} has only one class in column {label!r}; logistic loss needs two")
    require(
        not levels[2:],
        f"{table}, column {label!r} has the labels {listed([repr(level[:40]) for level in levels], 5)}; "
        "logistic loss needs two classes",
    )
    if options.positive is None:
        levels = tuple(sorted(levels, key=_rank))
        return None if [value_of(level) for level in levels] in ([0, 1], [-1, 1]) else Category(label, levels)
    code = Category(label, levels).code(options.positive)
    require(code >= 0, f"{option('positive', options.positive)} is neither of the labels {listed(levels)}")
    return Category(label, levels if code else levels[::-1])


def _rank(level: str) -> tuple[bool, object]:
    """Letter case has no say in which class is the later."""
    value = value_of(level)
    return isinstance(value, str), value


def references(dataset: Dataset, options: Options) -> dict[int, int]:
    """For each category that has one named, the code of its reference level."""
    chosen = {}
    for key, level in (options.reference or {}).items():
        name, layout = find(dataset.table, key).name, dataset.layout
        require(
            name in layout.categorical and name not in layout.hashed,
            f"{option('reference')}: {name!r} has no named levels",
        )
        category = layout.categories[number := layout.categorical.index(name)]
        chosen[number] = category.code(level)
        require(
            chosen[number] >= 0,
            f"{option('reference')}: {name!r} has no level {level!r}, but {listed(category.levels or ())}",
        )
    return chosen
