"""Arrow columns to numbers. A cell that is missing or unreadable becomes NaN."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkridge.errors import SparkRidgeError
from sparkridge.numerics.block import Matrix, csr
from sparkridge.readers.table import Column

MISSING = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none")
NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
VECTOR_FIELDS = ["type", "size", "indices", "values"]  # How Spark ML stores a vector.


def plain(array: Any) -> Any:
    """One contiguous array, without a dictionary, and with text as plain strings."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    return array.cast(pa.string()) if array.type in (pa.large_string(), pa.string_view()) else array


def _is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _is_number(kind: Any) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null
    return any(test(kind) for test in tests)


def is_vector(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return [field.name for field in kind] == VECTOR_FIELDS
    return _is_list(kind) and _is_number(kind.value_type)


def describe(
    name: str, sample: Any, locate: Callable[[int], str], decimal_comma: bool = False, typed: bool = True
) -> Column:
    """What a column holds, judged by its first rows. If those are empty, a `typed` format's word is taken."""
    sample = plain(sample)
    if is_vector(sample.type):
        sizes, _, _, dense = _vector_parts(sample.drop_null())
        if not len(sizes):
            raise SparkRidgeError(f"{locate(0)}, column {name!r}: the first rows hold no vector")
        return Column(name, "vector", int(sizes[0]), sparse=not dense.all())
    if _is_number(sample.type):
        return Column(name)
    cells, readable = sample.to_pylist(), np.zeros(len(sample), bool)
    if sample.type == pa.string():
        readable = ~np.isnan(numbers(sample, decimal_comma))
    words = [row for row, cell in enumerate(cells) if not readable[row] and str(cell).strip().lower() not in MISSING]
    if typed and not words and not readable.any():
        return Column(name, "text", example=f"{locate(0)}, column {name!r} holds {sample.type}")
    if len(words) <= readable.sum():
        return Column(name)
    return Column(name, "text", example=f"{locate(words[0])}, column {name!r} holds {str(cells[words[0]])[:40]!r}")


def numbers(array: Any, decimal_comma: bool = False) -> Any:
    if _is_number(array.type):
        floats = array if array.type in (pa.float64(), pa.float32()) else array.cast(pa.float64(), safe=False)
        if floats.null_count == len(floats):
            return np.full(len(floats), np.nan)
        # to_numpy imports pandas, which would be a tenth of a worker's start.
        return floats.to_numpy(zero_copy_only=False) if floats.null_count else np.from_dlpack(floats)
    if array.type != pa.string():
        return np.full(len(array), np.nan)
    text = pc.utf8_trim_whitespace(array)
    if decimal_comma:  # A point is then a thousands separator or a slip, and must not be read as a decimal point.
        text = pc.replace_substring(pc.replace_substring(text, ".", "x"), ",", ".")
    is_number = pc.match_substring_regex(text, f"^{NUMBER}$")
    values = pc.if_else(is_number, text, None).cast(pa.float64())
    if values.null_count:
        truth = pc.index_in(pc.ascii_lower(text), value_set=pa.array(["false", "true"]))
        values = pc.coalesce(values, truth.cast(pa.float64()))
    return numbers(values)


def _vector_parts(array: Any) -> tuple[Any, Any, Any, Any]:
    """Each row's size, the lists of indices and of values, and which rows are dense. A null row has size -1."""
    if pa.types.is_struct(array.type):
        kinds, sizes, indices, values = array.flatten()
        dense = numbers(kinds) != 0
        return np.where(dense, _lengths(values), np.nan_to_num(numbers(sizes))).astype(int), indices, values, dense
    return _lengths(array), None, array, np.ones(len(array), bool)


def _lengths(lists: Any) -> Any:
    return np.nan_to_num(numbers(pc.list_value_length(lists)), nan=-1).astype(int)


def check_sizes(sizes: Any, column: Column, locate: Callable[[int], str]) -> None:
    for row in np.flatnonzero((sizes != column.width) & (sizes >= 0))[:1]:
        raise SparkRidgeError(f"{locate(row)}, column {column.name!r}: {sizes[row]} features instead of {column.width}")


def vectors(array: Any, column: Column, locate: Callable[[int], str]) -> Matrix:
    """A matrix from lists or Spark ML vectors. It is sparse if any row is."""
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
    if absent.any():
        gaps = np.full(absent.sum(), np.nan)
        return matrix + csr(gaps, np.zeros(len(gaps)), np.append(0, np.cumsum(absent)), width)
    return matrix
