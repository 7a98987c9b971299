"""How a cell becomes a point in time: a number as it is, and a date or timestamp as seconds since 1970."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkridge.readers import cells
from sparkridge.readers.numerals import Marks, matches

ORDERS = ("month", "day", "year")  # Which may come first in 01/02/03.
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH, _DAY = rf"(?P<name>{'|'.join(_MONTHS)})[a-z]*\.?", r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DATES = [
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)(?:[-/.](?P<day>\d\d?))?",
    rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}",
    rf"(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/]{_YEAR}",
    rf"{_DAY}[ -]?{_MONTH}[ ,-]*{_YEAR}",
    rf"{_MONTH}[ -]*(?:{_DAY}[ ,]+)?(?P<year>\d{{4}})",
]
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
_ZONE = r"(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def instants(array: Any, marks: Marks) -> Any:
    """A row for each of ORDERS. A cell that can't be read that way is NaN."""
    array = cells.plain(array)
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(array.type):
        return np.tile(cells.numbers(array.cast(pa.int64())) / _PER_SECOND[array.type.unit], (len(ORDERS), 1))
    if cells.is_number(array.type):
        return np.tile(cells.numbers(array).astype(float), (len(ORDERS), 1))
    encoded = pc.dictionary_encode(cells.as_text(array).fill_null(""))
    return _from_text(encoded.dictionary, marks)[:, np.from_dlpack(encoded.indices)]


def _from_text(text: Any, marks: Marks) -> Any:
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:  # ISO dates need no patterns.
            return instants(pc.if_else(pc.equal(text, ""), None, text).cast(kind), marks)
        except pa.ArrowInvalid:
            continue
    # 01.2024 and 06012024 are dates in disguise, which would sort wrongly as numbers.
    found = np.tile(
        np.where(matches(text, r"0\d+[.,]\d{4}|0\d{5}(\d\d)?"), np.nan, cells.numbers(text, marks)), (len(ORDERS), 1)
    )
    text = pc.ascii_lower(pc.utf8_trim_whitespace(text))
    for date in _DATES:
        if len(rows := np.flatnonzero(np.isnan(found).all(axis=0))):
            parts = pc.extract_regex(text.take(rows), rf"^{_WEEKDAY}{date}(?:[t ,]+{_CLOCK} ?{_ZONE})?$")
            found[:, rows] = _from_parts(dict(zip(parts.type.names, parts.flatten(), strict=True)))
    return found


def _from_parts(parts: dict[str, Any]) -> Any:
    def number(name: str, absent: float = 0) -> Any:
        return np.nan_to_num(cells.numbers(parts[name]), nan=absent) if name in parts else absent

    def holds(name: str, word: str) -> Any:
        return cells.numbers(pc.equal(parts[name], word)) == 1

    year, month, day = number("year"), number("month", 1), number("day", 1)
    if "name" in parts:
        month = np.nan_to_num(cells.numbers(pc.index_in(parts["name"], pa.array(_MONTHS)))) + 1
    if "first" in parts:
        first, second, is_padded = number("first"), number("second"), matches(parts["first"], r"\d\d")
        year, month, day = np.stack([[year, year, first], [first, second, second], [second, first, year * is_padded]])
    year = year + np.select([year < 69, year < 100], [2000, 1900])  # As POSIX reads two digits.
    months = ((year - 1970) * 12 + month - 1).astype(int).astype("datetime64[M]")
    first, following = (
        start.astype("datetime64[D]").astype(int) for start in (months, months + np.timedelta64(1, "M"))
    )
    is_real = np.isfinite(cells.numbers(parts["year"])) & (month >= 1) & (month <= 12) & (day >= 1)
    is_real &= (number("hour") <= 24) & (number("minute") < 60) & (number("seconds") < 61)
    hour = np.where(holds("half", ""), number("hour"), number("hour") % 12 + 12 * holds("half", "pm"))
    zone = (60 * number("zone_hour") + number("zone_minute")) * np.where(holds("sign", "-"), -1, 1)
    seconds = 86400 * (first + day - 1) + 60 * (60 * hour + number("minute") - zone) + number("seconds")
    return np.where(is_real & (day <= following - first), seconds, np.nan)
