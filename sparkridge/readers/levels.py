"""A category's levels: how a cell is spelled as one, and which of a model's levels a new cell is."""

import re
import unicodedata
import zlib
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkridge.errors import SparkRidgeError, option
from sparkridge.numerics.subsets import Indices
from sparkridge.readers import numerals
from sparkridge.readers.arrays import contiguous

MISSING_LEVEL = "(missing)"
MAX_LEVELS = 100_000
_NUMBER = re.compile(numerals.NUMBER, re.ASCII)
_COMMA_NUMBER = re.compile(r"(?![+-]?[1-9]\d{0,2},\d{3}$)[+-]?\d+,\d+")


def spelled(array: Any, name: str) -> tuple[Any, Any]:
    """For each cell an index into an array of levels, in which a level may stand twice."""
    array = contiguous(array)
    try:
        encoded = array if pa.types.is_dictionary(array.type) else pc.dictionary_encode(array)
        text = _as_text(encoded.dictionary)
    except pa.ArrowException:
        raise SparkRidgeError(
            f"column {name!r} holds {array.type}, which is neither numbers nor levels. "
            f"Leave it out with {option('drop', [name])}"
        ) from None
    if (accented := pc.invert(pc.string_is_ascii(text))).true_count:
        composed = [unicodedata.normalize("NFC", level) for level in text.filter(accented).to_pylist()]
        text = pc.replace_with_mask(text, accented, pa.array(composed))
    levels = pa.concat_arrays([pc.if_else(pc.equal(text, ""), MISSING_LEVEL, text), pa.array([MISSING_LEVEL])])
    indices = encoded.indices.cast(pa.int32()).fill_null(len(text)) if encoded.null_count else encoded.indices
    return np.from_dlpack(indices), levels


def _as_text(values: Any) -> Any:
    """Typed values get one spelling, whatever their unit, zone or precision."""
    if pa.types.is_timestamp(values.type):
        instants = values.cast(pa.timestamp(values.type.unit, values.type.tz and "UTC")).cast(pa.string())
        seconds = pc.replace_substring_regex(instants, r"(\.\d*[1-9])0*(Z?)$|\.0*(Z?)$", r"\1\2\3")
        values = pc.replace_substring_regex(seconds, " 00:00:00$", "")
    elif pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, pc.add(values, pa.scalar(0, values.type)))  # -0.0 is 0.
    return pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")


def value_of(level: str) -> Any:
    """What a level stands for, so that 7.0 and 007 are equal, and so are two spellings of an instant."""
    text = level.replace(",", ".") if _COMMA_NUMBER.fullmatch(level) else level.casefold()
    if _NUMBER.fullmatch(text := {"true": "1", "false": "0"}.get(text, text)):
        with suppress(InvalidOperation), np.errstate(over="ignore"):
            single = np.float32(number := Decimal(text))
            is_widened = float(single) == float(number) and not float(number).is_integer() and np.isfinite(single)
            return Decimal(str(single)) if is_widened else number
    if re.match(r"\d{4}-\d\d-\d\d", level):
        with suppress(ValueError):
            instant = datetime.fromisoformat(level)
            return instant if instant.tzinfo else instant.replace(tzinfo=UTC)
    return text


def sorted_levels(levels: Any) -> tuple[str, ...]:
    """Sorted as text, or by value if they are all numbers."""
    present = sorted(level for level in levels if level != MISSING_LEVEL)
    if all(_NUMBER.fullmatch(level) or _COMMA_NUMBER.fullmatch(level) for level in present):
        by_value = sorted(present, key=lambda level: float(level.replace(",", ".")))
        return (*[MISSING_LEVEL] * (len(present) < len(levels)), *by_value)
    return tuple(sorted(levels))


@dataclass
class LevelCounts:
    """The rows of each level. Past MAX_LEVELS, only of one level in 2^thinning, chosen by its checksum."""

    counts: Counter[str] = field(default_factory=Counter)
    rows: int = 0
    thinning: int = 0

    @classmethod
    def of(cls, indices: Indices, levels: Any) -> "LevelCounts":
        rows = np.bincount(indices, minlength=len(levels))
        seen, counts = np.flatnonzero(rows), Counter[str]()
        for level, count in zip(levels.take(seen).to_pylist(), rows[seen].tolist(), strict=True):
            counts[level] += count
        return cls() + cls(counts, len(indices))

    def __add__(self, other: "LevelCounts") -> "LevelCounts":
        """In place, so that a short term costs little."""
        if other.thinning > self.thinning:
            self._thin(other.thinning)
        self.counts.update(other.counts if other.thinning == self.thinning else self._sampled(other.counts))
        self.rows += other.rows
        while len(self.counts) > MAX_LEVELS:
            self._thin(self.thinning + 1)
        return self

    def _sampled(self, counts: Counter[str]) -> Counter[str]:
        return Counter({level: n for level, n in counts.items() if not zlib.crc32(level.encode()) % 2**self.thinning})

    def _thin(self, thinning: int) -> None:
        self.thinning = thinning
        self.counts = self._sampled(self.counts)


@dataclass(frozen=True, eq=False)
class Category:
    """A column as it was in training. Without `levels`, it is hashed."""

    name: str
    levels: tuple[str, ...] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Category, (self.name, self.levels)

    @cached_property
    def _spellings(self) -> Any:
        return pa.array(self.levels, pa.string())

    @cached_property
    def _by_value(self) -> dict[Any, int]:
        found = defaultdict(list)
        for code, level in enumerate(self.levels or ()):
            found[value_of(level)].append(code)
        return {value: codes[0] for value, codes in found.items() if len(codes) == 1}

    def codes(self, spellings: Any) -> Indices:
        """The level with each spelling, or else the only one with its value, or else -1."""
        codes: Any = np.from_dlpack(pc.index_in(spellings, self._spellings).fill_null(-1)).copy()
        others = np.flatnonzero(codes < 0)
        for i, level in zip(others, spellings.take(others).to_pylist(), strict=True):
            if level != MISSING_LEVEL:
                codes[i] = self._by_value.get(value_of(level), -1)
        return codes

    def code(self, value: Any) -> int:
        """Of a level as a user gives it."""
        indices, spellings = spelled(pa.array([str(value)]), self.name)
        return int(self.codes(spellings)[indices[0]])

    def case_twins(self) -> list[list[str]]:
        found = defaultdict(list)
        for level in self.levels or ():
            found[level.casefold()].append(level)
        return [levels for levels in found.values() if levels[1:]]
