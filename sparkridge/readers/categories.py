"""Hash categorical columns to indicators. Saved models depend on every detail of this."""

import zlib
from collections.abc import Sequence
from decimal import Context, Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkridge.errors import SparkRidgeError
from sparkridge.numerics.block import Matrix, csr
from sparkridge.numerics.rows import scramble

# An exponent needs its sign, so that a hexadecimal id such as 68e10000 stays text.
NUMERAL = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]\d{1,3})?$"
PLAIN_INTEGER = r"^(0|-?[1-9]\d*)$"


def hash_categories(columns: Sequence[Any], names: Sequence[str], bits: int, decimal_comma: bool) -> Matrix:
    buckets = np.stack([_buckets(*pair, bits, decimal_comma) for pair in zip(columns, names, strict=True)], axis=1)
    buckets.sort(axis=1)
    matrix = csr(np.ones(buckets.size), buckets.ravel(), np.arange(0, buckets.size + 1, len(names)), 2**bits)
    matrix.sum_duplicates()
    return matrix


def _buckets(array: Any, name: str, bits: int, decimal_comma: bool) -> Any:
    if pa.types.is_nested(array.type):
        raise SparkRidgeError(f"column {name!r} holds {array.type}, which can't be categorical")
    encoded = pc.dictionary_encode(array, null_encoding="encode")
    spellings = _canonical(encoded.dictionary, decimal_comma)
    checksums = np.fromiter(map(zlib.crc32, spellings), np.uint64, len(spellings))
    buckets = scramble(checksums, zlib.crc32(name.encode())) >> np.uint64(64 - bits)
    return buckets.astype(np.int32).take(encoded.indices.to_numpy())


def _canonical(values: Any, decimal_comma: bool) -> list[bytes]:
    """One spelling for each category, so that 7, 7.0 and "007" agree, as do true and TRUE, and null and ""."""
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    text = pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")
    if decimal_comma:
        text = pc.replace_substring_regex(text, r"^([+-]?\d+),(\d+)$", r"\1.\2")
    spellings = text.cast(pa.binary()).to_numpy(zero_copy_only=False).tolist()
    odd_numerals = pc.and_not(pc.match_substring_regex(text, NUMERAL), pc.match_substring_regex(text, PLAIN_INTEGER))
    for i in pc.indices_nonzero(odd_numerals).to_pylist():
        number = Decimal(spellings[i].decode()).normalize(Context(prec=len(spellings[i])))
        spellings[i] = format(number or Decimal(0), "f").encode()
    for i in pc.indices_nonzero(pc.is_in(text, value_set=pa.array(["True", "TRUE", "False", "FALSE"]))).to_pylist():
        spellings[i] = spellings[i].lower()
    return spellings
