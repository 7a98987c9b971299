"""The one type that a column carried into a Parquet file gets: exact for all its cells, and readable by Spark."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkridge.readers import cells, numerals
from sparkridge.readers.numerals import Marks
from sparkridge.readers.roles import choose_marks, find
from sparkridge.runtime.dataset import Dataset
from sparkridge.runtime.survey import survey

_WHOLE = r"0|-?[1-9]\d{0,17}"
# Postcodes, phone numbers and ids such as 12E3 would not come back from a double as they were written.
_INEXACT = r"\+.*|-?0\d.*|-?\d{16,}|\d+e\d+|-?[0.]*[1-9](\.?\d){17,}([eE].*)?|true|false"


class _Types(frozenset[Any]):
    """Those that all the cells so far allow."""

    def __add__(self, other: "_Types") -> "_Types":
        return _Types(self & other)


def _without_gaps(text: Any) -> Any:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(numerals.MISSING)), None, text)


def _allowed(marks: Marks, text: Any) -> _Types:
    text = _without_gaps(text).drop_null()
    allowed = {
        pa.string(): not len(text),  # Only gaps.
        pa.int64(): numerals.matches(text, _WHOLE).all(),
        pa.float64(): np.isfinite(cells.numbers(text, marks)).all() and not numerals.matches(text, _INEXACT).any(),
        pa.bool_(): numerals.matches(text, "true|false").all(),
    }
    return _Types(kind for kind, holds in allowed.items() if holds)


class _Seen(frozenset[Any]):
    """The types of a typed column's parts."""

    def __add__(self, other: "_Seen") -> "_Seen":
        return _Seen(self | other)

    def common(self) -> Any:
        with suppress(pa.ArrowException):
            schemas = [pa.schema({"": kind}) for kind in self - {pa.null()}]
            if schemas:
                return pa.unify_schemas(schemas, promote_options="permissive").types[0]
        return pa.string()


def _seen(values: Any) -> _Seen:
    if pa.types.is_timestamp(values.type):  # Spark reads no nanoseconds.
        with suppress(pa.ArrowInvalid):
            values = values.cast(pa.timestamp("us", values.type.tz))
    return _Seen([values.type])


def _measure(texts: dict[str, Marks], name: str, values: Any) -> _Types | _Seen:
    values = cells.plain(values)
    return _allowed(texts[name], values) if name in texts else _seen(values)


def _converted(kind: Any, marks: Marks | None, values: Any) -> Any:
    if marks is None or kind == pa.string():
        return values.cast(kind)
    text = _without_gaps(values)
    return numerals.read_numbers(text, marks) if kind == pa.float64() else pc.ascii_lower(text).cast(kind)


def converters(dataset: Dataset) -> dict[str, Any]:
    """For each carried column, a function from its cells to those of its type. This takes a pass over them."""
    table, layout = dataset.table, dataset.layout
    if not layout.carry:
        return {}
    columns = [find(table, name) for name in layout.carry]
    told = layout.marks.decimal if layout.marks.basis == "told" else None
    texts = {c.name: choose_marks(table, [c], None, told) for c in columns if table.separator and c.origin != "folder"}
    found = survey(dataset, layout.carry, partial(_measure, texts))
    order = pa.string(), pa.int64(), pa.float64(), pa.bool_()
    kinds = {
        name: types.common() if isinstance(types, _Seen) else next((k for k in order if k in types), pa.string())
        for name, types in found.items()
    }
    return {name: partial(_converted, kind, texts.get(name)) for name, kind in kinds.items()}
