"""What an Arrow column holds, and its numbers. A cell that is missing or unreadable becomes NaN."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkridge.errors import SparkRidgeError, option, require
from sparkridge.numerics.design import Matrix, csr
from sparkridge.readers import numerals
from sparkridge.readers.arrays import contiguous
from sparkridge.readers.numerals import Marks
from sparkridge.readers.table import Column

VECTOR_FIELDS = ["type", "size", "indices", "values"]  # How Spark ML stores a vector.
MAX_FILLED_CELLS = 2**25  # In one block.
_TEXTS = (pa.string(), pa.null())


def plain(array: Any) -> Any:
    """One contiguous array, without a dictionary, and with text as plain strings."""
    array = contiguous(array)
    if pa.types.is_dictionary(array.type):
        array = plain(array.dictionary).take(array.indices)
    return array.cast(pa.string()) if array.type in (pa.large_string(), pa.string_view()) else array


def _is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_number(kind: Any) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null
    return any(test(kind) for test in tests)


def is_vector(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return [field.name for field in kind] == VECTOR_FIELDS
    return _is_list(kind) and is_number(kind.value_type)


def as_text(array: Any) -> Any:
    """A column that isn't numbers, as strings. A cell with no spelling of its own gets its type's name."""
    try:
        return array.cast(pa.string())
    except pa.ArrowException:
        return pc.if_else(array.is_valid(), str(array.type), None)


def describe(name: str, sample: Any, locate: Callable[[int], str]) -> Column:
    """What a column holds, judged by its first rows."""
    sample = plain(sample)
    if is_vector(sample.type):
        sizes, _, _, dense = _vector_parts(sample.drop_null())
        if not len(sizes):
            raise SparkRidgeError(f"{locate(0)}, column {name!r}: the first rows hold no vector")
        return Column(name, "vector", int(sizes[0]), sparse=not dense.all())
    if sample.type in _TEXTS:
        return describe_text([name], as_text(sample), locate)[0]
    if is_number(sample.type):
        return Column(name)
    return Column(name, "text", example=f"{locate(0)}, column {name!r} holds {sample.type}")


def describe_all(names: Sequence[str], samples: Sequence[Any], locate: Callable[[int], str]) -> list[Column]:
    """`describe` for each. The text columns go together, since compiling a pattern takes longer than matching it."""
    samples = list(map(plain, samples))
    texts = {i: as_text(sample) for i, sample in enumerate(samples) if sample.type in _TEXTS}
    found: dict[int, Column] = {}
    if texts:
        by_column = pa.concat_arrays(list(texts.values()))
        by_row = by_column.take(np.arange(len(by_column)).reshape(len(texts), -1).T.ravel())
        found = dict(zip(texts, describe_text([names[i] for i in texts], by_row, locate), strict=True))
    return [found.get(i) or describe(name, samples[i], locate) for i, name in enumerate(names)]


def describe_text(names: Sequence[str], text: Any, locate: Callable[[int], str]) -> list[Column]:
    """The same for several columns at once, whose cells are given row after row."""
    shape, columns = (len(text) // len(names), len(names)), []
    is_numeral, is_word = numerals.are_numerals(text).reshape(shape), numerals.are_words(text).reshape(shape)
    commas = numerals.comma_votes(text).reshape(shape).sum(axis=0)
    for i, name in enumerate(names):
        census = numerals.Census(int(is_numeral[:, i].sum()), int(is_word[:, i].sum()))
        row = int(is_word[:, i].argmax()) if census.words else None
        example = "" if row is None else f"{locate(row)}, column {name!r} holds {quoted(text[row * len(names) + i])}"
        columns.append(Column(name, census.kind, example=example, sure=census.settles_a_sample, commas=int(commas[i])))
    return columns


def quoted(cell: Any) -> str:
    return repr(str(cell.as_py()).strip()[:40])


def numbers(array: Any, marks: Marks = Marks()) -> Any:  # noqa: B008
    if not is_number(array.type):
        array = numerals.read_numbers(as_text(array), marks)
    floats = array if array.type in (pa.float64(), pa.float32()) else array.cast(pa.float64(), safe=False)
    if floats.null_count == len(floats):
        return np.full(len(floats), np.nan)
    # to_numpy imports pandas, which would be a tenth of a worker's start.
    return floats.to_numpy(zero_copy_only=False) if floats.null_count else np.from_dlpack(floats)


def _vector_parts(array: Any) -> tuple[Any, Any, Any, Any]:
    """Each row's size, the lists of indices and of values, and which rows are dense. A null row has size -1."""
    if pa.types.is_struct(array.type):
        kinds, sizes, indices, values = array.flatten()
        dense, lengths = _whole(kinds, 1) != 0, _lengths(values)
        return lengths if dense.all() else np.where(dense, lengths, _whole(sizes, 0)), indices, values, dense
    return _lengths(array), None, array, np.ones(len(array), bool)


def _lengths(lists: Any) -> Any:
    return _whole(pc.list_value_length(lists), -1)


def _whole(integers: Any, for_null: int) -> Any:
    return np.from_dlpack(integers.cast(pa.int64()).fill_null(for_null) if integers.null_count else integers)


def check_sizes(sizes: Any, column: Column, locate: Callable[[int], str]) -> None:
    for row in np.flatnonzero((sizes != column.width) & (sizes >= 0))[:1]:
        raise SparkRidgeError(f"{locate(row)}, column {column.name!r}: {sizes[row]} features instead of {column.width}")


def vectors(array: Any, column: Column, locate: Callable[[int], str], fills: bool) -> Matrix:
    """A matrix from lists or Spark ML vectors. It is sparse if any row is. With `fills`, each gap is marked."""
    if not is_vector(array.type):
        raise SparkRidgeError(f"{locate(0)}, column {column.name!r}: {array.type} instead of a vector")
    sizes, indices, lists, dense = _vector_parts(array)
    check_sizes(sizes, column, locate)
    values, absent, width = numbers(lists.flatten()), sizes < 0, column.width or 0
    if dense.all() and not absent.any():
        return values.reshape(len(array), width)
    if dense.all() and not column.sparse:
        matrix = np.full((len(array), width), np.nan)
        matrix[~absent] = values.reshape(-1, width)
        return matrix
    counts = _lengths(lists).clip(0)
    starts = np.append(0, np.cumsum(counts))
    columns = indices.flatten().to_numpy()
    if dense.any():
        given, columns = columns, np.arange(len(values)) - np.repeat(starts[:-1], counts)
        columns[np.repeat(~dense, counts)] = given
    if len(columns) and not 0 <= columns.min() <= columns.max() < width:
        raise SparkRidgeError(f"{locate(0)} or later, column {column.name!r}: an index is outside the vector")
    matrix = csr(values.astype(float, copy=False), columns, starts, width)
    if not absent.any():
        return matrix
    count, marks = int(absent.sum()), width if fills else 1  # Otherwise one mark is enough to refuse or drop the row.
    require(
        count * marks <= MAX_FILLED_CELLS,
        f"{locate(int(absent.argmax()))}, column {column.name!r}: too many vectors of {width:,} features are absent to "
        f"fill them all in. Use {option('missing', 'drop')}",
    )
    gaps = np.full(count * marks, np.nan), np.tile(np.arange(marks), count), marks * np.append(0, np.cumsum(absent))
    return matrix + csr(*gaps, width)
