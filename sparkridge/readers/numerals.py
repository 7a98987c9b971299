"""How a cell of text becomes a number, and whether a column of such cells holds numbers at all."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sparkridge.numerics.merging import Additive
from sparkridge.readers.arrays import as_mask

MISSING = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none")
NULLS = [spelling for word in MISSING for spelling in {word, word.upper()}]
# Other ways in which programs and people say that there is no number.
_NO_NUMBER = r"[.\-\x{2013}\x{2014}]*|\\n|<na>|n\.a\.|nil|missing|unknown|[+-]?inf(inity)?|#[a-z/0 ]+[!?]"
GAP = "|".join([*map(re.escape, MISSING), _NO_NUMBER])
NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_EXPONENT = r"([eE][+-]?\d+)?"
_THOUSANDS_OR_DECIMALS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_SPACES = r" \x{a0}\x{202f}'"
_GROUPED = {mark: rf"[+-]?[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+([{mark}]\d*)?" for mark, other in (".,", ",.")}
_NUMERAL = "|".join([rf"[+-]?(\d+[.,]?\d*|[.,]\d+){_EXPONENT}", *_GROUPED.values(), "true|false"])

# More words than this, in number and as a share, make a column text. Fewer are taken for gaps.
STRAY_WORDS, STRAY_SHARE = 4, 0.1


class Marks(NamedTuple):
    """How numbers are spelled in text."""

    decimal: str | None = "."  # None: either, in a cell where it can't be separating thousands.
    basis: Literal["usual", "seen", "told"] = "usual"  # 1,500 is read as 1500 only if the mark was told.


def matches(text: Any, pattern: str) -> Any:
    return as_mask(pc.match_substring_regex(text, rf"(?i)^\s*({pattern})\s*$").fill_null(False))


def _tidied(text: Any) -> Any:
    return pc.replace_substring(pc.utf8_trim_whitespace(text), "\N{MINUS SIGN}", "-")


def are_numerals(text: Any) -> Any:
    """Under either decimal mark."""
    return matches(_tidied(text), _NUMERAL)


def are_gaps(text: Any) -> Any:
    return matches(pc.utf8_trim_whitespace(text).fill_null(""), GAP)


def are_words(text: Any) -> Any:
    return ~(are_numerals(text) | are_gaps(text))


def comma_votes(text: Any) -> Any:
    """1 for a cell that shows a decimal comma, -1 for a decimal point, and 0 if it could be either or has neither."""
    text = _tidied(text)
    clear = ~matches(text, _THOUSANDS_OR_DECIMALS)
    shows = {mark: matches(text, rf"[+-]?\d*[{mark}]\d+{_EXPONENT}|{_GROUPED[mark]}") for mark in ".,"}
    return clear * (shows[","].astype(int) - shows["."])


def read_numbers(text: Any, marks: Marks) -> Any:
    """An Arrow array of doubles, with a null for each cell that is not a number under these marks."""
    if marks.decimal == ".":
        with suppress(pa.ArrowInvalid):  # Plain numbers and gaps, at a tenth of the cost.
            return pc.if_else(pc.is_in(text, pa.array(NULLS)), None, text).cast(pa.float64())
    text = _tidied(text)
    if marks.decimal:
        # Unless the mark was told, only a cell that has it too shows that its other marks separate thousands.
        is_clear = marks.basis == "told" or matches(text, rf".*[{marks.decimal}]\d*")
        ungrouped = pc.replace_substring_regex(text, rf"[^\d{marks.decimal}+-]", "")
        text = pc.if_else(is_clear & matches(text, _GROUPED[marks.decimal]), ungrouped, text)
    if marks.decimal != ".":
        unreadable = matches(text, r".*\..*" if marks.decimal else _THOUSANDS_OR_DECIMALS)
        text = pc.replace_substring(pc.if_else(unreadable, None, text), ",", ".")
    values = pc.if_else(matches(text, NUMBER), text, None).cast(pa.float64())
    if not values.null_count:
        return values
    truth = pc.index_in(pc.ascii_lower(text), value_set=pa.array(["false", "true"]))
    return pc.coalesce(values, truth.cast(pa.float64()))


@dataclass
class Census(Additive):
    """The cells of a column that aren't gaps."""

    numbers: int = 0
    words: int = 0

    @property
    def kind(self) -> Any:
        many = self.words > max(STRAY_WORDS, STRAY_SHARE * (self.numbers + self.words))
        return "text" if many or self.words > self.numbers else "number" if self.numbers else "empty"

    @property
    def settles_a_sample(self) -> bool:
        return self.words > 4 * self.numbers or (self.numbers > 0 and not self.words)
