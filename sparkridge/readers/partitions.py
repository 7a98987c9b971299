"""Columns in folder names, as in year=2024/part-0.parquet, typed as Spark types them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from sparkridge.readers.numerals import NUMBER

GAP = "__HIVE_DEFAULT_PARTITION__"
# The first type that takes all of a column's values, if they are spelled for it.
_TYPES = (
    (r"[+-]?\d+", (pa.int32(), pa.int64(), pa.decimal128(38))),
    (rf"{NUMBER}|[+-]?(NaN|Infinity)", (pa.float64(),)),
    (r"\d{4}-\d\d-\d\d", (pa.date32(),)),
    (r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?)?", (pa.timestamp("us"),)),
)


def partition_values(paths: Sequence[str]) -> list[dict[str, Any]]:
    """For each file, from its path below the table's folder: an Arrow scalar for each partition column."""
    folders = [path.rpartition("/")[0] for path in paths]
    spelled = {folder: dict(re.findall(r"/([^/=]+)=([^/]*)", folder)) for folder in folders}
    keys = dict.fromkeys(key for values in spelled.values() for key in values)
    columns = {unquote(key): _typed([values.get(key, GAP) for values in spelled.values()]) for key in keys}
    typed = {folder: {key: column[i] for key, column in columns.items()} for i, folder in enumerate(spelled)}
    return [typed[folder] for folder in folders]


def _typed(spellings: list[str]) -> Any:
    values = [None if spelling in (GAP, "") else unquote(spelling) for spelling in spellings]
    for pattern, kinds in _TYPES:
        for kind in kinds if all(re.fullmatch(pattern, value) for value in filter(None, values)) else ():
            with suppress(pa.ArrowInvalid):
                return pa.array([value and value.removeprefix("+") for value in values], pa.string()).cast(kind)
    return pa.array(values, pa.string())
