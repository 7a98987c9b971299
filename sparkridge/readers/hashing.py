"""Hash categorical columns to indicators. Saved models depend on every detail of this."""

import zlib
from decimal import Context, Decimal
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkridge.errors import SparkRidgeError, require
from sparkridge.numerics.subsets import scramble
from sparkridge.readers.cells import plain
from sparkridge.readers.numerals import MISSING
from sparkridge.readers.table import Layout, Table

# An exponent needs its sign, so that a hexadecimal id such as 68e10000 stays text.
NUMERAL = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]\d{1,3})?$"
PLAIN_INTEGER = r"^(0|-?[1-9]\d*)$"
# Leaves the date, and the time unless it is midnight: units and libraries differ in the zeros that they print.
TIMESTAMP = r"^(\d{4}-\d\d-\d\d)( 00:00:00|( \d\d:\d\d:\d\d))(\.0+)?(Z|\+00:?00)?$"
WORDS = dict.fromkeys(MISSING, "") | {"true": "1", "false": "0"}


def buckets(array: Any, name: str, bits: int, decimal_comma: bool) -> Any:
    require(not pa.types.is_nested(array.type), f"column {name!r} holds {array.type}, which can't be categorical")
    encoded = pc.dictionary_encode(plain(array), null_encoding="encode")
    return _hashed(_canonical(encoded.dictionary, name, decimal_comma), name, bits).take(encoded.indices.to_numpy())


def _hashed(spellings: list[bytes], name: str, bits: int) -> Any:
    checksums = np.fromiter(map(zlib.crc32, spellings), np.uint64, len(spellings))
    return (scramble(checksums, zlib.crc32(name.encode())) >> np.uint64(64 - bits)).astype(np.int32)


def bucket_names(table: Table, layout: Layout) -> dict[int, str]:
    """A category for each bucket that the table's first rows fall in, as column=value."""
    names: dict[int, str] = {}
    for chunk in islice(chain.from_iterable(split.chunks(layout) for split in table.splits), 1):
        for name in layout.hashed:
            spellings = _canonical(plain(chunk.columns[name][:5000]).unique(), name, layout.marks.decimal != ".")
            found = _hashed(spellings, name, layout.hash_bits).tolist()
            names = {i: f"{name}={text.decode()[:40]}" for i, text in zip(found, spellings, strict=True)} | names
    return names


def _canonical(values: Any, name: str, decimal_comma: bool) -> list[bytes]:
    """One spelling for each category, whatever format and library it has been through."""
    try:
        text = pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")
    except pa.ArrowException:
        raise SparkRidgeError(f"column {name!r} holds {values.type}, which can't be categorical") from None
    word = pc.index_in(pc.ascii_lower(text), value_set=pa.array(list(WORDS)))
    text = pc.coalesce(pa.array(list(WORDS.values())).take(word), text)
    text = pc.replace_substring_regex(text, TIMESTAMP, r"\1\3")
    if decimal_comma:
        text = pc.replace_substring_regex(text, r"^([+-]?\d+),(\d+)$", r"\1.\2")
    spellings = text.cast(pa.binary()).to_pylist()
    odd_numerals = pc.and_not(pc.match_substring_regex(text, NUMERAL), pc.match_substring_regex(text, PLAIN_INTEGER))
    for i in pc.indices_nonzero(odd_numerals).to_pylist():
        number = Decimal(spellings[i].decode()).normalize(Context(prec=len(spellings[i])))
        spellings[i] = format(number or Decimal(0), "f").encode()
    return spellings
